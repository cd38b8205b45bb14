"""Keeping collection away from some objects, or from all, for a while."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import delete

from kdrift_store.db.statements import upsert
from kdrift_store.db.tables import pins
from kdrift_store.errors import UnavailableError
from kdrift_store.store import Store

PIN_SECONDS = 6 * 3600
"""How long an upload may take."""
PAUSE = "pause-"
REGISTERING = "registering-"
"""A pause for only those collections that disregard pins."""
_PAUSE_SECONDS = 3600


def pin(store: Store, hashes: Iterable[str], seconds: float = PIN_SECONDS) -> None:
    """Spare these objects for a while. Call it outside any transaction, and before looking whether they exist."""
    # Sorted, so that two uploads of the same blobs cannot deadlock.
    if rows := [{"sha256": sha256} for sha256 in sorted(set(hashes))]:
        with store.database.write() as connection:
            new = upsert(connection, pins).values(until=store.database.now + seconds)
            connection.execute(
                new.on_conflict_do_update(index_elements=["sha256"], set_={"until": new.excluded.until}), rows
            )


@contextmanager
def paused(store: Store, kind: str = PAUSE) -> Iterator[Callable[[], None]]:
    """Nothing is collected while the block runs. It calls what it is given often: a dead process's pause lapses."""
    name, due = kind + secrets.token_hex(8), 0.0

    def renew() -> None:
        nonlocal due
        if time.monotonic() >= due:
            pin(store, [name], _PAUSE_SECONDS)
            due = time.monotonic() + 60

    renew()
    try:
        yield renew
    finally:
        with suppress(UnavailableError), store.database.write() as connection:
            connection.execute(delete(pins).where(pins.c.sha256 == name))
