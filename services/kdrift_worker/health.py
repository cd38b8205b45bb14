"""A container's health check: `python -m kdrift_worker.health` exits 0 only if a worker on this host is alive."""

import sys
from contextlib import closing

from kdrift_core.errors import KdriftError
from kdrift_store.db.database import Database
from kdrift_store.queue.workers import Heartbeat
from kdrift_store.settings import Settings


def problem() -> str | None:
    """Why no worker on this host is healthy, or None if one is."""
    try:
        settings = Settings.load()
        with closing(Database(settings.database_url)) as database:
            heartbeat = Heartbeat(database, settings.lease_seconds)
            if heartbeat.host_is_alive():
                return None
    except KdriftError as error:
        return str(error)
    return f"No worker on {heartbeat.host} has answered for {settings.lease_seconds:g} seconds. Check its log."


if __name__ == "__main__":
    sys.exit(problem())
