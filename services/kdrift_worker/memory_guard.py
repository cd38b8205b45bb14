"""Keeps the child's appetite from harming anything else on its machine.

The kernel's limits will not do: they count address space, of which CUDA and mapped blobs reserve far more than is used.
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
        self._process, self._limit = process, limit
        if sys.platform == "linux":
            # Should the machine or the container run out all the same, the kernel kills this process first.
            with suppress(OSError):
                Path(f"/proc/{process.pid}/oom_score_adj").write_text("1000")
        threading.Thread(target=self._watch, args=[psutil.Process(process.pid)], name="memory", daemon=True).start()

    def _watch(self, watched: psutil.Process) -> None:
        with suppress(psutil.NoSuchProcess):
            while self._process.returncode is None:
                memory = watched.memory_info()
                # The kernel can drop pages of libraries and blobs, so they do not count. Only Linux tells them apart.
                if memory.rss - getattr(memory, "shared", 0) > self._limit:
                    self.tripped = True
                    self._process.kill()
                    return
                time.sleep(WATCH_SECONDS)
