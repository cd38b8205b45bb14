"""What every worker does besides computing: it shows that it is alive, mends the queue, and frees storage."""

import logging
import math
import threading
import time

from kdrift_store.errors import UnavailableError
from kdrift_store.queue import leases
from kdrift_store.queue.workers import Heartbeat
from kdrift_store.store import Store
from kdrift_store.upkeep.garbage import collect
from kdrift_worker.runner import Runner

RECONCILE_SECONDS = 2.0
COLLECT_SECONDS = 3600.0
FIRST_COLLECT_SECONDS = 120.0
"""Soon, or a server that never runs for an hour would never collect."""

log = logging.getLogger(__name__)


class Reconciler:
    """Call `step` every `interval` seconds."""

    def __init__(self, store: Store, runner: Runner, presence: Heartbeat) -> None:
        self._store, self._runner, self._presence = store, runner, presence
        self.interval = min(RECONCILE_SECONDS, store.settings.lease_seconds / 8)
        self._last_beat = self._in_touch_since = -math.inf
        self._collect_at = time.monotonic() + FIRST_COLLECT_SECONDS

    def step(self) -> None:
        """Beat, requeue the jobs of dead workers, and start on jobs whose wake-up the broker lost."""
        if time.monotonic() >= self._collect_at:
            self._collect_at = math.inf
            # It lists the whole blob store, which must not delay a beat.
            threading.Thread(target=self._collect, name="collect", daemon=True).start()
        try:
            if self._beat() and (expired := leases.expire_leases(self._store)):
                log.warning("Took back %d job(s) from workers that stopped answering.", expired)
            if self._runner.idle and leases.has_ready_jobs(self._store):
                threading.Thread(target=self._runner.drain, name="drain", daemon=True).start()
        except UnavailableError as error:
            self._last_beat = -math.inf
            log.error("%s", error)

    def _collect(self) -> None:
        try:
            if (freed := collect(self._store)).objects:
                log.info("Collected %d object(s) of %d bytes that no run needs.", freed.objects.total(), freed.bytes)
        except UnavailableError as error:
            log.error("%s", error)
        finally:
            self._collect_at = time.monotonic() + COLLECT_SECONDS

    def _beat(self) -> bool:
        """Says whether the database has taken this worker's writes for a whole lease without a gap.

        Until then, a lease may have run out only because nobody could renew it, and its job is not to blame.
        """
        self._presence.beat(self._runner.device())
        now, lease = time.monotonic(), self._store.settings.lease_seconds
        if now - self._last_beat > lease / 2:
            self._in_touch_since = now
        self._last_beat = now
        return now - self._in_touch_since >= lease
