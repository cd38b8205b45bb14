"""The Python client of the HTTP API, and the stored logins that it uses."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kdrift_core.client.api import Client

__all__ = ["Client"]


# `Client` is imported on first use, since it loads NumPy. Commands that only read a login start faster without it.
def __getattr__(name: str) -> Any:
    if name != "Client":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.api").Client
