"""Starts, replaces and talks to the child process that computes a worker's jobs."""

import os
import signal
import subprocess
from contextlib import suppress
from multiprocessing import Pipe

from kdrift_core.base.processes import module_command
from kdrift_store.settings import Settings
from kdrift_worker.memory_guard import MemoryGuard, memory_limit
from kdrift_worker.messages import Order, Report

# The child is a new interpreter, since CUDA does not survive a fork. It does not import from the working directory.
COMMAND = tuple(module_command("kdrift_worker.child"))
TUNING = {
    # OpenMP threads busy-wait by default, which is very slow as soon as two workers share the cores.
    "OMP_WAIT_POLICY": "PASSIVE",
    # By default, glibc returns each batch's memory to the kernel, and the next batch pays for the page faults.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_TOP_PAD_": str(2**26),
    # By default, torch computes some matrix products on a GPU with Triton, which needs a C compiler at run time.
    "TORCH_DISABLE_NATIVE_JIT": "1",
}
"""Defaults for the child's environment."""


class Supervisor:
    """Keeps one child running between jobs, so that torch is loaded only once. Replaces the child on demand."""

    def __init__(self, settings: Settings, command: tuple[str, ...] = COMMAND) -> None:
        self._command = command
        self._environment = TUNING | os.environ | settings.environment()
        self._memory_limit = memory_limit(settings)
        self.device: str | None = None
        """The child's device. `receive` sets it when the child reports that it is ready."""
        self.unfit: str | None = None
        """Why this worker cannot compute. `receive` sets it if the child reports that its GPU is not usable."""
        self._start()

    def send(self, order: Order) -> None:
        """Start a job. A child that died while idle is replaced first, and the job loses no attempt."""
        if self._process.poll() is not None:
            self.replace()
        self._jobs_sent += 1
        # If the child dies just now, the next `receive` reports that.
        with suppress(ConnectionError):
            self._pipe.send_bytes(order.model_dump_json().encode())

    def receive(self, timeout: float) -> Report | None:
        """The child's next report, or None after `timeout`. A child that has died is reported as such, and replaced."""
        if not self._pipe.poll(timeout):
            return None
        try:
            report = Report.model_validate_json(self._pipe.recv_bytes())
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            report = self._out_of_memory_report() if self._guard.tripped else _crash_report(self._process.returncode)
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
        self._pipe, child_end = Pipe()
        with child_end:
            self._process = subprocess.Popen(
                [*self._command, str(child_end.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[child_end.fileno()],
                env=self._environment,
                # Ctrl-C must reach only the parent, which then queues the job again.
                start_new_session=True,
            )
        self._guard = MemoryGuard(self._process, self._memory_limit)
        self._jobs_sent = 0

    def _out_of_memory_report(self) -> Report:
        text = (
            f"It needs more than the {self._memory_limit / 2**30:.3g} GiB of memory that a job may use. Check the "
            "sizes in the network, record with a smaller batch, or raise KDRIFT_JOB_MEMORY_BYTES on the workers."
        )
        # Memory left by earlier jobs may be the cause, so the job fails at once only if it was this child's first.
        return Report(kind="refused" if self._jobs_sent == 1 else "lost", text=text)


def _crash_report(code: int | None) -> Report:
    if code == -signal.SIGKILL:
        text = "The analysis was killed, most likely for lack of memory. Give the worker more, and retry."
    else:
        how = signal.strsignal(-code) if code and code < 0 else f"exit status {code}"
        text = f"The analysis crashed ({how}). The worker's log may hold the cause."
    return Report(kind="lost", text=text)
