"""How a busy worker divides its time, so that neither users' requests nor other runs can starve a run."""

import time
from collections.abc import Callable

from kdrift_store.queue import leases
from kdrift_store.store import Store

ORDER_SECONDS = 30.0
ROTATION_SECONDS = 10.0


class FairScheduler:
    """Alternates between two time slices: claiming jobs in the queue's order, and round-robin over the waiting runs.

    The slices last `ORDER_SECONDS` and `ROTATION_SECONDS`. A slice starts with its first claim, and jobs are never
    interrupted. So each slice gets at least one job, even if jobs take longer than a slice.
    """

    def __init__(self, store: Store, worker: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._store = store
        self._worker = worker
        self._clock = clock
        self._last_run = ""
        self._rotating = False
        self._slice_end: float | None = None

    def claim(self) -> leases.Claim | None:
        """Claim the next job, or return None if no job is ready."""
        now = self._clock()
        if self._slice_end is not None and now >= self._slice_end:
            self._start_slice(rotating=not self._rotating)
        if self._slice_end is None:
            self._slice_end = now + (ROTATION_SECONDS if self._rotating else ORDER_SECONDS)
        after = self._last_run if self._rotating else None
        claim = leases.claim(self._store, self._worker, after=after)
        if claim is None:
            # No run is waiting, so the next job to arrive is served in the queue's order.
            self._start_slice(rotating=False)
        elif self._rotating:
            self._last_run = claim.job.run_id
        return claim

    def pass_over(self, run_id: str) -> None:
        """Switch to round-robin, starting after this run, because its job cannot be computed at the moment."""
        self._last_run = run_id
        self._start_slice(rotating=True)

    def _start_slice(self, *, rotating: bool) -> None:
        self._rotating = rotating
        self._slice_end = None  # The next claim sets the slice's end.
