"""The readiness check: whether the database, the blob store and the broker answer, and have free space."""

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
"""A probe that has hung for this long is abandoned, and the next caller starts a new one."""


class Probes:
    """Probes the three dependencies in parallel. Concurrent callers share a probe that is still running."""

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
        """Start the probes, and return their futures by name. A probe may hang for minutes, so wait with a timeout."""
        for name, check in self._checks.items():
            started, answer = self._latest.get(name, (0, None))
            if answer is None or answer.done() or time.monotonic() - started > _ABANDON_SECONDS:
                answer = Future()
                self._latest[name] = (time.monotonic(), answer)
                # A thread pool would wait for a hanging probe when the process exits. A daemon thread does not.
                threading.Thread(target=_probe, args=(check, answer), daemon=True).start()
        return {name: answer for name, (_, answer) in self._latest.items()}


def _probe(check: Callable[[], DiskSpace | None], answer: Future[State]) -> None:
    try:
        space = check()
    except Exception:
        answer.set_result("down")
    else:
        answer.set_result("full" if space and space.free < space.reserve else "ok")
