"""The process that computes. It loads torch once, keeps recent runs open, and never touches the database."""

import errno
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import lru_cache
from multiprocessing.connection import Connection

from kdrift_core.base.logs import log_as_json
from kdrift_core.errors import KdriftError, UsageError
from kdrift_core.planning.planner import Planner
from kdrift_core.results import NOT_APPLICABLE, Result, dump_result
from kdrift_store.blobs.checked_reads import stored_manifest, stored_result
from kdrift_store.blobs.storage import open_storage
from kdrift_store.errors import NotFoundError, UnavailableError
from kdrift_store.settings import Settings
from kdrift_worker.device import open_device
from kdrift_worker.local_blobs import LocalBlobs
from kdrift_worker.messages import Order, Report

OPEN_RUNS = 4
PROGRESS_SECONDS = 0.25
_DISK_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.ESTALE, errno.ENOTDIR}
log = logging.getLogger(__name__)


class _LostResultError(KdriftError):
    """A need has succeeded, but its result is not in the blob store. The message is its key."""


def serve(pipe: Connection, settings: Settings) -> None:
    """Answer orders until the pipe closes."""
    # Imported here so that the process dies with its parent also during the seconds that torch takes to load.
    from kdrift_core.engine import compute
    from kdrift_core.run.reader import Run

    try:
        device, device_name = open_device()
    except UsageError as error:
        _say(pipe, Report(kind="unfit", text=str(error)))
        return
    storage = open_storage(settings)
    blobs = LocalBlobs(storage.blobs, settings.cache_dir, settings.cache_bytes)

    @lru_cache(maxsize=OPEN_RUNS)
    def load(revision: str) -> tuple[Run, Planner]:
        manifest = stored_manifest(storage.manifests, revision)
        return Run(manifest, blobs.locate), Planner(manifest)

    def fetch(key: str) -> Result:
        try:
            return stored_result(storage.results, key)
        except NotFoundError:
            raise _LostResultError(key) from None

    def fulfil(order: Order) -> Report:
        started = time.monotonic()
        job = order.job
        run, planner = load(order.revision)
        request = planner.request(job.analysis, job.task, job.stage, job.params)
        if planner.key(request) != job.key:
            raise KdriftError(
                "Another release of KnowledgeDrift planned this job. "
                "Run the same release on the API and the workers, and request the analysis again."
            )
        result = compute(run, request, lambda need: fetch(planner.key(need)), _reporter(pipe), device)
        storage.results.put(job.key, dump_result(result))
        return Report(kind="stored", seconds=time.monotonic() - started, text=result.get(NOT_APPLICABLE))

    _say(pipe, Report(kind="ready", text=device_name))
    while True:
        try:
            order = Order.model_validate_json(pipe.recv_bytes())
        except (EOFError, ConnectionResetError):
            return
        try:
            report = fulfil(order)
        except Exception as error:
            report = _explain(error, order)
        _say(pipe, report)


def _explain(error: Exception, order: Order) -> Report:
    if isinstance(error, _LostResultError):
        return Report(kind="held up", text="The blob store lost a result that it needs.", missing=str(error))
    if isinstance(error, KdriftError):
        return Report(kind="held up" if isinstance(error, UnavailableError) else "refused", text=str(error))
    if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
        return Report(kind="held up", text=f"A worker's disk does not work ({error.strerror}). Check its space.")
    log.error("Job %s broke.", order.job.id, exc_info=error)
    text = f"{type(error).__name__}: {error} (The worker's log holds the traceback.)"
    # A file may vanish under a job, as when another worker evicts it from a shared cache.
    return Report(kind="lost" if isinstance(error, OSError) else "broke", text=text)


def _say(pipe: Connection, report: Report) -> None:
    pipe.send_bytes(report.model_dump_json().encode())


def _reporter(pipe: Connection) -> Callable[[float], None]:
    last = time.monotonic()

    def report(fraction: float) -> None:
        nonlocal last
        if time.monotonic() - last >= PROGRESS_SECONDS:
            last = time.monotonic()
            _say(pipe, Report(kind="progress", progress=min(1, max(0, fraction))))

    return report


def _exit_with_parent() -> None:
    # The parent holds the other end of standard input and never writes to it, so this read ends when it dies.
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    log_as_json("worker")
    serve(Connection(int(sys.argv[1])), Settings.load())
