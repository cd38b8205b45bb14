"""How a busy worker divides its time, so that no run waits for ever behind requests or behind other runs."""

import time
from collections.abc import Callable

from kdrift_store.queue import leases
from kdrift_store.store import Store

ORDER_SECONDS = 30.0
ROTATION_SECONDS = 10.0


class FairScheduler:
    """Claims in the queue's order for a while, then from each waiting run in rotation for a shorter while.

    Each while holds at least one job, however long that takes.
    """

    def __init__(self, store: Store, worker: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._store, self._worker, self._clock = store, worker, clock
        self._last_run = ""
        self._rotating = False
        self._until: float | None = None

    def claim(self) -> leases.Claim | None:
        """The next job, if one is ready."""
        now = self._clock()
        if self._until is not None and now >= self._until:
            self._rotating, self._until = not self._rotating, None
        if self._until is None:
            self._until = now + (ROTATION_SECONDS if self._rotating else ORDER_SECONDS)
        claim = leases.claim(self._store, self._worker, after=self._last_run if self._rotating else None)
        if claim is None:
            # Nobody is waiting, so whatever comes next is served in order.
            self._rotating, self._until = False, None
        elif self._rotating:
            self._last_run = claim.job.run_id
        return claim

    def pass_over(self, run_id: str) -> None:
        """Turn to the other runs, since this one's job cannot go on for now."""
        self._last_run, self._rotating, self._until = run_id, True, None
