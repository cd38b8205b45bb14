"""Whether each thing that a service depends on answers."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from sqlalchemy import select

from kdrift_store.store import Store

_ABANDON_SECONDS = 15


class Probes:
    """Asks the database, the blob store and the broker side by side. Callers share a probe that is under way."""

    def __init__(self, store: Store) -> None:
        def ping() -> None:
            with store.database.read() as connection:
                connection.execute(select(1))

        self._checks = {"database": ping, "blob store": store.storage.blobs.prepare, "broker": store.broker.check}
        self._latest: dict[str, tuple[float, Future[bool]]] = {}

    def start(self) -> dict[str, Future[bool]]:
        """Whether each works. One that hangs may take minutes to say, so wait with a time-out."""
        for name, check in self._checks.items():
            started, answer = self._latest.get(name, (0, None))
            if answer is None or answer.done() or time.monotonic() - started > _ABANDON_SECONDS:
                self._latest[name] = time.monotonic(), (answer := Future())
                # Not in a pool, which would wait for it when the process ends.
                threading.Thread(target=_probe, args=(check, answer), daemon=True).start()
        return {name: answer for name, (_, answer) in self._latest.items()}


def _probe(check: Callable[[], None], answer: Future[bool]) -> None:
    try:
        check()
    except Exception:
        answer.set_result(False)
    else:
        answer.set_result(True)
