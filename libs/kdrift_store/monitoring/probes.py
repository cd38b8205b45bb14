"""Whether each thing that a service depends on answers, and has room."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Literal

from sqlalchemy import select

from kdrift_store.disk_space import DiskSpace
from kdrift_store.store import Store

State = Literal["ok", "down", "full"]
_ABANDON_SECONDS = 15


class Probes:
    """Asks the database, the blob store and the broker side by side. Callers share a probe that is under way."""

    def __init__(self, store: Store) -> None:
        def ask_database() -> DiskSpace | None:
            with store.database.read() as connection:
                connection.execute(select(1))
            return store.database.space()

        def ask_blob_store() -> DiskSpace | None:
            store.storage.blobs.prepare()
            return store.storage.blobs.space()

        self._checks: dict[str, Callable[[], DiskSpace | None]] = {
            "database": ask_database,
            "blob store": ask_blob_store,
            "broker": store.broker.check,
        }
        self._latest: dict[str, tuple[float, Future[State]]] = {}

    def start(self) -> dict[str, Future[State]]:
        """The state of each. One that hangs may take minutes to say, so wait with a time-out."""
        for name, check in self._checks.items():
            started, answer = self._latest.get(name, (0, None))
            if answer is None or answer.done() or time.monotonic() - started > _ABANDON_SECONDS:
                self._latest[name] = time.monotonic(), (answer := Future())
                # Not in a pool, which would wait for it when the process ends.
                threading.Thread(target=_probe, args=(check, answer), daemon=True).start()
        return {name: answer for name, (_, answer) in self._latest.items()}


def _probe(check: Callable[[], DiskSpace | None], answer: Future[State]) -> None:
    try:
        space = check()
    except Exception:
        answer.set_result("down")
    else:
        answer.set_result("full" if space and space.free < space.reserve else "ok")
