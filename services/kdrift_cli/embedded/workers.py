"""Supervises the workers of `kdrift up`. Each is a child process, which is started again if it dies."""

import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from kdrift_cli import worker_process
from kdrift_cli.output import say
from kdrift_core.base.processes import module_command

GRACE_SECONDS = 10
"""How long a worker may take to stop before it is killed."""
MAX_PAUSE_SECONDS = 30


@contextmanager
def running_workers(count: int, environment: Mapping[str, str], log: Path) -> Iterator[None]:
    """Keep `count` workers alive while the block runs. The file `log` is emptied, and then gets their output."""
    log.write_bytes(b"")
    stop = threading.Event()
    supervisors = [threading.Thread(target=_keep_alive, args=(environment, log, stop)) for _ in range(count)]
    try:
        for supervisor in supervisors:
            supervisor.start()
        yield
    finally:
        stop.set()
        for supervisor in supervisors:
            if supervisor.is_alive():
                supervisor.join()


def _keep_alive(environment: Mapping[str, str], log: Path, stop: threading.Event) -> None:
    """Run one worker until `stop` is set. Each time it dies, wait twice as long before starting it again."""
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
    """Run a worker until it dies or `stop` is set, and return its exit status."""
    # A new session keeps the terminal's Ctrl-C from reaching the worker, so that only this function stops it.
    with (
        log.open("ab") as output,
        subprocess.Popen(
            module_command(worker_process.__name__),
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
