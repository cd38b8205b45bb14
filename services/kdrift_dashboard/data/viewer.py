"""The signed-in user on whose behalf the dashboard reads from the API."""

from dataclasses import dataclass

from kdrift_core.client import Client
from kdrift_core.protocol.schemas import Identity


@dataclass(frozen=True)
class Viewer:
    """The person who is browsing, whatever their role, and an API client that holds their token or session."""

    user: Identity
    client: Client
