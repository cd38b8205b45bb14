"""Protecting objects from garbage collection for a while.

A pin is a row that protects one object until it expires. A pause protects all objects. It is stored as a pin whose
name starts with `PAUSE` or `REGISTERING`.
"""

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
"""How long a pin lasts, and so how long an upload may take."""
PAUSE = "pause-"
"""The prefix of a pause that stops every garbage collection."""
REGISTERING = "registering-"
"""The prefix of a pause that stops only `kdrift admin collect --now`, which ignores the pins on single objects."""
_PAUSE_SECONDS = 3600
_RENEW_PAUSE_SECONDS = 60


def pin(store: Store, hashes: Iterable[str], seconds: float = PIN_SECONDS) -> None:
    """Protect these objects from garbage collection for `seconds`.

    Call this outside any transaction, and before checking that the objects exist. Otherwise an object could be
    deleted between the check and the pin.
    """
    # Rows are locked in sorted order, so that two uploads of the same blobs cannot deadlock.
    rows = [{"sha256": sha256} for sha256 in sorted(set(hashes))]
    if not rows:
        return
    with store.database.write() as connection:
        new = upsert(connection, pins).values(until=store.database.now + seconds)
        statement = new.on_conflict_do_update(index_elements=["sha256"], set_={"until": new.excluded.until})
        connection.execute(statement, rows)


@contextmanager
def paused(store: Store, prefix: str = PAUSE) -> Iterator[Callable[[], None]]:
    """Pause garbage collection while the block runs.

    The pause expires by itself in case this process dies. A long block must often call the yielded function, which
    renews the pause.
    """
    name = prefix + secrets.token_hex(8)
    renew_at = 0.0

    def renew() -> None:
        nonlocal renew_at
        if time.monotonic() >= renew_at:
            pin(store, [name], _PAUSE_SECONDS)
            renew_at = time.monotonic() + _RENEW_PAUSE_SECONDS

    renew()
    try:
        yield renew
    finally:
        with suppress(UnavailableError), store.database.write() as connection:
            connection.execute(delete(pins).where(pins.c.sha256 == name))
