"""Times several implementations fairly: in one process, taking turns, with the same inputs and threads."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

CPU = torch.device("cpu")
Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Contender:
    """One way to compute a result. A slow one may compute only a `share` of the result, and its time is scaled up."""

    name: str
    run: Callable[[], Any]
    share: float = 1.0


@dataclass(frozen=True)
class Race:
    """Contenders that compute the same result. The first is ours, and `agrees(ours, theirs)` checks each other one."""

    title: str
    contenders: list[Contender]
    agrees: Callable[[Any, Any], bool]


@dataclass(frozen=True)
class RaceRow:
    """One contender's measurements. `ratio` is its time divided by ours."""

    subject: str
    race: str
    contender: str
    seconds: float
    ratio: float
    peak_mb: float
    share: float


def timed(function: Callable[[], Any]) -> float:
    """How many seconds one call takes, including the GPU work that it starts."""
    _synchronize()
    start = time.perf_counter()
    function()
    _synchronize()
    return time.perf_counter() - start


def peak_bytes(function: Callable[[], Any], device: torch.device = CPU) -> tuple[Any, float]:
    """Call a function, and return its output and how far the peak memory rose above that before the call."""
    before = _reset_peak(device)
    return function(), _peak(device) - before


def fastest(run: Callable[[Choice], Any], choices: Iterable[Choice]) -> Choice:
    """The choice, such as a batch size, with which `run` is fastest. The search ends when memory runs out."""
    seconds = {}
    for choice in choices:
        try:
            run(choice)  # Warm up.
            seconds[choice] = timed(partial(run, choice))
        except torch.OutOfMemoryError:
            break
    return min(seconds, key=lambda choice: seconds[choice])


def run_race(subject: str, race: Race, repeats: int, device: torch.device) -> list[RaceRow]:
    """Run each contender once to check its output and measure its memory. Then take the median of `repeats` timings."""
    peaks = []
    ours = None
    for contender in race.contenders:
        output, peak = peak_bytes(contender.run, device)
        peaks.append(peak)
        if ours is None:
            ours = output
        elif not race.agrees(ours, output):
            raise AssertionError(f"{race.title} on {subject}: {contender.name} gives another result than ours.")
    turns = [[timed(contender.run) / contender.share for contender in race.contenders] for _ in range(repeats)]
    medians = [statistics.median(times) for times in zip(*turns, strict=True)]
    return [
        RaceRow(subject, race.title, contender.name, seconds, seconds / medians[0], peak / 2**20, contender.share)
        for contender, seconds, peak in zip(race.contenders, medians, peaks, strict=True)
    ]


def _synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _reset_peak(device: torch.device) -> float:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    elif Path("/proc/self/clear_refs").exists():
        # Return freed memory to the system. Otherwise this contender could reuse it without raising the peak.
        ctypes.CDLL(None).malloc_trim(0)
        # Writing 5 resets the peak resident size that Linux reports.
        Path("/proc/self/clear_refs").write_text("5")
    return _peak(device)


def _peak(device: torch.device) -> float:
    """The peak since the last reset, in bytes: GPU memory, or resident memory on Linux. It is NaN elsewhere."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated()
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s+(\d+)", status.read_text()) if status.exists() else None
    return 1024 * int(found[1]) if found else float("nan")
