"""The heartbeats of workers. A worker counts as alive if its last heartbeat is more recent than one lease period."""

import secrets
import socket
from dataclasses import dataclass, field
from functools import lru_cache

from sqlalchemy import Connection, Executable, bindparam, delete, select, update

from kdrift_core.protocol.schemas import Worker
from kdrift_store.db.database import Database
from kdrift_store.db.statements import insert_if_absent
from kdrift_store.db.tables import workers

PURGE_LEASES = 10
"""A worker's row is deleted after this many lease periods without a heartbeat."""


@dataclass(frozen=True)
class Heartbeat:
    """Maintains one worker's row. It takes a `Database`, not a `Store`, so that the health check imports little."""

    database: Database
    lease_seconds: float
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    host: str = field(default_factory=socket.gethostname)

    def beat(self, device: str | None) -> None:
        """Record that this worker is alive, creating its row if needed, and delete the rows of long-dead workers."""
        now = self.database.now
        dead = select(workers.c.id).where(workers.c.seen_at < now - PURGE_LEASES * self.lease_seconds)
        with self.database.write() as connection:
            insert_if_absent(connection, workers, id=self.id, host=self.host, started_at=now, seen_at=now)
            connection.execute(update(workers).where(workers.c.id == self.id).values(seen_at=now, device=device))
            # Skip locked rows, so that a worker that froze during its own heartbeat does not block this one.
            connection.execute(delete(workers).where(workers.c.id.in_(dead.with_for_update(skip_locked=True))))

    def leave(self) -> None:
        """Remove this worker's row."""
        with self.database.write() as connection:
            connection.execute(delete(workers).where(workers.c.id == self.id))

    def host_is_alive(self) -> bool:
        """Whether some worker on this host is alive."""
        with self.database.read() as connection:
            return self.host in {worker.host for worker in live_workers(self.database, connection, self.lease_seconds)}


def live_workers(database: Database, connection: Connection, lease_seconds: float) -> list[Worker]:
    """The workers that are alive, sorted by host."""
    rows = connection.execute(_live_workers_query(database), {"lease": lease_seconds}).mappings()
    return [Worker(**row) for row in rows]


@lru_cache(maxsize=1)
def _live_workers_query(database: Database) -> Executable:
    alive = workers.c.seen_at > database.now - bindparam("lease")
    return select(workers).where(alive).order_by(workers.c.host, workers.c.started_at)
