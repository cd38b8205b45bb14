"""Limits the memory of the child process, so that one job cannot exhaust its machine.

`setrlimit` is not suitable: it limits address space, and CUDA and memory-mapped blobs reserve far more than they use.
"""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from kdrift_store.settings import Settings

WATCH_SECONDS = 0.05


def memory_limit(settings: Settings) -> int:
    """How many bytes the child may hold."""
    return settings.job_memory_bytes or psutil.virtual_memory().total // 2


class MemoryGuard:
    """Kills a process that holds more than `limit` bytes. It watches from a thread, until the process ends."""

    def __init__(self, process: "subprocess.Popen[bytes]", limit: int) -> None:
        self.tripped = False
        """True once the guard has killed the process."""
        self._process = process
        self._limit = limit
        if sys.platform == "linux":
            # If the machine or the container still runs out of memory, make the kernel kill the child first.
            with suppress(OSError):
                Path(f"/proc/{process.pid}/oom_score_adj").write_text("1000")
        threading.Thread(target=self._watch, args=[psutil.Process(process.pid)], name="memory", daemon=True).start()

    def _watch(self, watched: psutil.Process) -> None:
        with suppress(psutil.NoSuchProcess):
            while self._process.returncode is None:
                memory = watched.memory_info()
                # Mapped libraries and blobs do not count, as the kernel can drop them. Only Linux reports `shared`.
                if memory.rss - getattr(memory, "shared", 0) > self._limit:
                    self.tripped = True
                    self._process.kill()
                    return
                time.sleep(WATCH_SECONDS)
