"""A worker process: Celery's consumer in one thread, the reconciler in the main one."""

import logging
import os
import signal
import threading
import time
from contextlib import suppress

from celery.worker import state

from kdrift_core.errors import KdriftError
from kdrift_store.broker import WAKE_TASK
from kdrift_store.errors import UnavailableError
from kdrift_store.queue.workers import Heartbeat
from kdrift_store.settings import Settings
from kdrift_store.store import Store
from kdrift_worker.device import wanted_device
from kdrift_worker.reconciler import Reconciler
from kdrift_worker.runner import POLL_SECONDS, Runner
from kdrift_worker.supervisor import Supervisor


def run_worker(settings: Settings) -> None:
    """Compute jobs until SIGTERM or SIGINT, then hand the running one back and end the process. Main thread only."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))
    needs_gpu = wanted_device() == "cuda"
    with Store(settings) as store:
        child = Supervisor(settings)
        if needs_gpu:
            _await_gpu(child, signals)
        presence = Heartbeat(store.database, settings.lease_seconds)
        runner = Runner(store, child, presence.id)
        reconciler = Reconciler(store, runner, presence)
        try:
            consumer, due = _start_consumer(store, runner), 0.0
            while not signals:
                if child.unfit:
                    raise KdriftError(child.unfit)
                if not consumer.is_alive():
                    raise KdriftError("Celery's consumer stopped. The log holds the cause.")
                if time.monotonic() >= due:
                    reconciler.step()
                    due = time.monotonic() + reconciler.interval
                time.sleep(POLL_SECONDS)
        finally:
            runner.stop()
            state.should_stop = 0
            with suppress(UnavailableError):
                presence.leave()
        # Kombu's exit hook would use the connection that the consumer thread is still reading, and can hang.
        # All it does is put back wake-ups, which the reconciler makes up for.
        os._exit(0)


def _await_gpu(child: Supervisor, signals: list[int]) -> None:
    """Until its GPU has worked, a worker takes no job and does not show as alive."""
    while child.device is None and not signals:
        if report := child.receive(POLL_SECONDS):
            child.close()
            raise KdriftError(report.text)


def _start_consumer(store: Store, runner: Runner) -> threading.Thread:
    app = store.broker.celery
    # Celery's pool looks tasks up in the default application.
    app.set_default()
    # These two would log every wake-up, and a wake-up says nothing.
    for name in ("celery.worker.strategy", "celery.app.trace"):
        logging.getLogger(name).setLevel(logging.WARNING)

    @app.task(name=WAKE_TASK, shared=False)
    def wake() -> None:
        runner.drain()

    # The controller alone: Celery's command would also take over the signals, the log and the terminal.
    controller = app.WorkController(
        pool_cls="solo", concurrency=1, without_gossip=True, without_mingle=True, without_heartbeat=True
    )
    # Celery takes seconds to notice a stop, and by then holds nothing worth waiting for.
    consumer = threading.Thread(target=controller.start, name="celery", daemon=True)
    consumer.start()
    return consumer
