"""Measures how time and memory grow with ten times the test samples, and with 20 tasks in place of 5."""

import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import torch

from benchmarks.support.harness import peak_bytes
from kdrift_core import analyze, open_run
from kdrift_core.planning.planner import Planner
from kdrift_core.results.drift import FILTER_INFORMATION, MODEL_DRIFT
from kdrift_core.results.predictions import PREDICTIONS
from kdrift_core.results.saliency import ATTRIBUTION, SALIENCY
from tests.support.runs import TinyNet, record_model

PAPER_ANALYSES = (PREDICTIONS, SALIENCY, ATTRIBUTION, FILTER_INFORMATION, MODEL_DRIFT)


class Wider(TinyNet):
    """A wider `TinyNet`, whose arithmetic takes longer than the fixed cost of a job."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = torch.nn.Conv2d(3, 16, 3, padding=1)
        self.bn1 = torch.nn.BatchNorm2d(16)
        self.conv2 = torch.nn.Conv2d(16, 16, 4, stride=4)
        self.bn2 = torch.nn.BatchNorm2d(16)
        self.fc = torch.nn.Linear(16 * 4 * 4, 40)


def measure(folder: Path, tasks: int, test_size: int) -> None:
    """Compute the paper's analyses as a worker would, with no limit on their samples, and print one row."""
    torch.manual_seed(0)
    record_model(folder, Wider(), tasks=tasks, test_size=test_size, shape=(3, 16, 16), rate=0.01)
    run = open_run(folder)
    requests = [request for request in Planner(run.manifest).initial() if request.analysis in PAPER_ANALYSES]
    limits: dict[str, Any] = {"samples": 10**6, "maps": 10**6}
    seconds: dict[str, float] = dict.fromkeys(PAPER_ANALYSES, 0.0)
    forgotten = []
    landscape_points = []

    def compute_all() -> None:
        for request in requests:
            params = {name: value for name, value in limits.items() if hasattr(request.options, name)}
            start = time.perf_counter()
            result = analyze(run, request.analysis, request.task, request.stage, **params)
            seconds[request.analysis] += time.perf_counter() - start
            forgotten.append(result.get("forgotten", 0))
            landscape_points.append(result.get("nodes", 0))

    _, peak = peak_bytes(compute_all)
    pairs = sum(request.analysis == PREDICTIONS for request in requests)
    work = [tasks, test_size, pairs, sum(forgotten), sum(landscape_points)]
    cells = [*map(str, work), *(f"{value:.2f}" for value in seconds.values()), f"{peak / 2**20:.0f}"]
    print(f"| {' | '.join(cells)} |")


def main() -> None:
    warnings.simplefilter("ignore")
    print("The first row only warms up.")
    header = ["tasks", "test samples", "pairs", "forgotten", "landscape points", *PAPER_ANALYSES, "peak MB"]
    print(f"| {' | '.join(header)} |\n" + "|---" * len(header) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for index, (tasks, size) in enumerate([(3, 200), (5, 200), (5, 2000), (20, 200)]):
            measure(Path(folder, str(index)), tasks, size)


if __name__ == "__main__":
    main()
