"""The worker's entry point. Celery's consumer runs in one thread, and the reconciler in the main thread."""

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
    """Compute jobs until SIGTERM or SIGINT. Then queue the running job again, and exit the process.

    Call this from the main thread, since it installs signal handlers.
    """
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))
    needs_gpu = wanted_device() == "cuda"
    with Store(settings) as store:
        child = Supervisor(settings)
        if needs_gpu:
            _await_gpu(child, signals)
        heartbeat = Heartbeat(store.database, settings.lease_seconds)
        runner = Runner(store, child, heartbeat.id)
        reconciler = Reconciler(store, runner, heartbeat)
        try:
            consumer = _start_consumer(store, runner)
            next_step_at = 0.0
            while not signals:
                if child.unfit:
                    raise KdriftError(child.unfit)
                if not consumer.is_alive():
                    raise KdriftError("Celery's consumer stopped. The log holds the cause.")
                if time.monotonic() >= next_step_at:
                    reconciler.step()
                    next_step_at = time.monotonic() + reconciler.interval
                time.sleep(POLL_SECONDS)
        finally:
            runner.stop()
            state.should_stop = 0  # This tells Celery's consumer to stop. The value is its exit status.
            with suppress(UnavailableError):
                heartbeat.leave()
        # Skip the exit hooks. Kombu's can hang, since it uses the connection that the consumer thread still reads.
        # That hook only puts back unacknowledged wake-up messages, and the reconciler finds jobs without them.
        os._exit(0)


def _await_gpu(child: Supervisor, signals: list[int]) -> None:
    """Wait until the child has computed on its GPU. Until then the worker takes no job and sends no heartbeat."""
    while child.device is None and not signals:
        if report := child.receive(POLL_SECONDS):
            child.close()
            raise KdriftError(report.text)


def _start_consumer(store: Store, runner: Runner) -> threading.Thread:
    app = store.broker.celery
    # Celery's pool looks tasks up in the default application.
    app.set_default()
    # These loggers would write a line for every wake-up message, which carries no information.
    for name in ("celery.worker.strategy", "celery.app.trace"):
        logging.getLogger(name).setLevel(logging.WARNING)

    @app.task(name=WAKE_TASK, shared=False)
    def wake() -> None:
        runner.drain()

    # Start only the controller, because Celery's `worker` command would take over signals, logging and the terminal.
    controller = app.WorkController(
        pool_cls="solo", concurrency=1, without_gossip=True, without_mingle=True, without_heartbeat=True
    )
    # The thread is a daemon, since Celery takes seconds to notice a stop and has nothing to finish by then.
    consumer = threading.Thread(target=controller.start, name="celery", daemon=True)
    consumer.start()
    return consumer
