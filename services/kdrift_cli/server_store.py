"""The database and storage of the server on this machine, for the `admin` commands."""

import os
from typing import TYPE_CHECKING

from kdrift_core.errors import UsageError

if TYPE_CHECKING:
    from kdrift_store.store import Store


def open_store() -> "Store":
    """The server that the KDRIFT_* variables name, or else that of `kdrift up`."""
    from kdrift_core.login import home, stored_login
    from kdrift_store.settings import Settings
    from kdrift_store.store import Store

    if os.environ.get("KDRIFT_DATABASE_URL"):
        return Store(Settings.load())
    if stored_login(embedded=True) is None:
        raise UsageError(
            f"`kdrift up` has never run on {home()}, and KDRIFT_DATABASE_URL is not set. "
            "For a team server, run: docker compose exec api kdrift admin ..."
        )
    return Store(Settings.embedded(home()))
