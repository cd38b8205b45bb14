"""The workers of `kdrift up`: child processes that come back when they die, and end with their parent."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from kdrift_cli.output import say
from kdrift_core.base.processes import module_command

GRACE_SECONDS = 10
MAX_PAUSE_SECONDS = 30


@contextmanager
def running_workers(count: int, environment: Mapping[str, str], log: Path) -> Iterator[None]:
    """Keep `count` workers alive. Their output replaces the file `log`."""
    log.write_bytes(b"")
    stop = threading.Event()
    keepers = [threading.Thread(target=_keep_alive, args=(environment, log, stop)) for _ in range(count)]
    try:
        for keeper in keepers:
            keeper.start()
        yield
    finally:
        stop.set()
        for keeper in filter(threading.Thread.is_alive, keepers):
            keeper.join()


def _keep_alive(environment: Mapping[str, str], log: Path, stop: threading.Event) -> None:
    pause = 1
    while True:
        status = _run_once(environment, log, stop)
        if stop.is_set():
            return
        say(f"A worker stopped with status {status}, and starts again in {pause} s. Its log is {log}")
        if stop.wait(pause):
            return
        pause = min(2 * pause, MAX_PAUSE_SECONDS)


def _run_once(environment: Mapping[str, str], log: Path, stop: threading.Event) -> int:
    # -P keeps a user's own dash.py or random.py in the working folder from being imported.
    # In a session of its own the worker misses the terminal's Ctrl-C, and is stopped from here alone.
    with (
        log.open("ab") as output,
        subprocess.Popen(
            module_command(__name__),
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as worker,
    ):
        while worker.poll() is None and not stop.wait(0.2):
            pass
        worker.terminate()
        with suppress(subprocess.TimeoutExpired):
            worker.wait(GRACE_SECONDS)
        worker.kill()
        return worker.wait()


def _end_with_parent() -> None:
    # The parent never writes, so this returns when the parent is gone, however it ended.
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    from kdrift_cli.commands.serve import worker

    # A shell may set CUDA_VISIBLE_DEVICES for other programs, and `kdrift up` has to work there without a GPU too.
    os.environ.setdefault("KDRIFT_DEVICE", "auto")
    threading.Thread(target=_end_with_parent, daemon=True).start()
    worker()
