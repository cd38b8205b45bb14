"""What monitoring asks: whether each dependency answers, and how the queue stands."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from sqlalchemy import func, select, union_all

from kdrift_store.leases import READY
from kdrift_store.queue import get_queue
from kdrift_store.store import Store
from kdrift_store.tables import jobs, needs, runs

_ABANDON_SECONDS = 15


@dataclass(frozen=True)
class Vitals:
    """The server in a few numbers."""

    runs: int
    workers: int
    jobs: dict[str, int]
    oldest_ready_seconds: float


def vitals(store: Store) -> Vitals:
    """A job is taken to be ready since the last of: its run's upload, its request, its attempt, its needs' ends."""
    need = jobs.alias("need")
    moments = union_all(
        select(jobs.c.id, runs.c.updated_at.label("at")).join_from(jobs, runs).where(READY),
        *(select(jobs.c.id, column).where(READY) for column in (jobs.c.requested_at, jobs.c.started_at)),
        select(jobs.c.id, need.c.started_at + func.coalesce(need.c.seconds, 0))
        .join_from(jobs, needs, needs.c.job_id == jobs.c.id)
        .join(need, need.c.id == needs.c.need_id)
        .where(READY),
    ).subquery()
    since = select(func.max(moments.c.at).label("at")).group_by(moments.c.id).subquery()
    queue = get_queue(store)
    with store.database.read() as connection:
        return Vitals(
            jobs=queue.jobs.model_dump(),
            runs=connection.execute(select(func.count()).select_from(runs)).scalar_one(),
            workers=len(queue.workers),
            oldest_ready_seconds=max(0, connection.scalar(select(store.database.now - func.min(since.c.at))) or 0),
        )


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
