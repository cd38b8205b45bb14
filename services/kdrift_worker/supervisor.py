"""The parent's handle on the process that computes."""

import os
import signal
import subprocess
from contextlib import suppress
from multiprocessing import Pipe

from kdrift_core.base.processes import module_command
from kdrift_store.settings import Settings
from kdrift_worker.memory_guard import MemoryGuard, memory_limit
from kdrift_worker.messages import Order, Report

# A new interpreter, since CUDA cannot fork. `-P` keeps the working directory off its import path.
COMMAND = tuple(module_command("kdrift_worker.child"))
TUNING = {
    # Threads that spin while they wait crawl as soon as two workers share the cores.
    "OMP_WAIT_POLICY": "PASSIVE",
    # glibc would hand each batch's memory back to the kernel, and fault it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_TOP_PAD_": str(2**26),
    # Torch would send some products on a GPU to Triton, which needs a C compiler at run time.
    "TORCH_DISABLE_NATIVE_JIT": "1",
}
"""Defaults for the child's environment."""


class Supervisor:
    """Keeps one warm child, and replaces it on demand."""

    def __init__(self, settings: Settings, command: tuple[str, ...] = COMMAND) -> None:
        self._command, self._environment = command, TUNING | os.environ | settings.environment()
        self._memory_limit = memory_limit(settings)
        self.device: str | None = None
        """What the child computes on, once `receive` has heard it."""
        self.unfit: str | None = None
        """Why a child found that this worker cannot compute, once `receive` has heard it."""
        self._start()

    def send(self, order: Order) -> None:
        """Start a job. A child that died while idle is replaced first, at no cost to the job."""
        if self._process.poll() is not None:
            self.replace()
        self._orders += 1
        # If it dies now, `receive` says so.
        with suppress(ConnectionError):
            self._pipe.send_bytes(order.model_dump_json().encode())

    def receive(self, timeout: float) -> Report | None:
        """The child's next report, if one comes in time. Its death is reported as `lost`."""
        if not self._pipe.poll(timeout):
            return None
        try:
            report = Report.model_validate_json(self._pipe.recv_bytes())
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            report = self._outgrown() if self._guard.tripped else _death(self._process.returncode)
            self.replace()
        if report.kind == "ready":
            self.device = report.text
            return None
        if report.kind == "unfit":
            self.unfit = report.text
            return Report(kind="held up", text=report.text)
        return report

    def replace(self) -> None:
        """Kill the child, whatever it is doing, and start another."""
        self.close()
        self._start()

    def close(self) -> None:
        """Kill the child."""
        with self._process, self._pipe:
            self._process.kill()

    def _start(self) -> None:
        self._pipe, far_end = Pipe()
        with far_end:
            self._process = subprocess.Popen(
                [*self._command, str(far_end.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[far_end.fileno()],
                env=self._environment,
                # Ctrl-C is for the parent, which hands the job back.
                start_new_session=True,
            )
        self._guard, self._orders = MemoryGuard(self._process, self._memory_limit), 0

    def _outgrown(self) -> Report:
        text = (
            f"It needs more than the {self._memory_limit / 2**30:.3g} GiB of memory that a job may use. Check the "
            "sizes in the network, record with a smaller batch, or raise KDRIFT_JOB_MEMORY_BYTES on the workers."
        )
        # What earlier jobs left behind may be to blame, so only a new child's verdict is final.
        return Report(kind="refused" if self._orders == 1 else "lost", text=text)


def _death(code: int | None) -> Report:
    if code == -signal.SIGKILL:
        text = "The analysis was killed, most likely for lack of memory. Give the worker more, and retry."
    else:
        how = signal.strsignal(-code) if code and code < 0 else f"exit status {code}"
        text = f"The analysis crashed ({how}). The worker's log may hold the cause."
    return Report(kind="lost", text=text)
