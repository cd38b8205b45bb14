"""Time and memory with ten times the samples, and with 20 tasks against 5."""

import tempfile
import time
import warnings
from pathlib import Path

import torch

from benchmarks.harness import peak_bytes
from kdrift_core import analyze, open_run
from kdrift_core.planning.planner import Planner
from tests.support.runs import TinyNet, record_model

PAPER = ("predictions", "saliency", "attribution", "filter_information", "model_drift")


class Wider(TinyNet):
    """Large enough for the arithmetic to outweigh a job's fixed cost."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = torch.nn.Conv2d(3, 16, 3, padding=1), torch.nn.BatchNorm2d(16)
        self.conv2, self.bn2 = torch.nn.Conv2d(16, 16, 4, stride=4), torch.nn.BatchNorm2d(16)
        self.fc = torch.nn.Linear(16 * 4 * 4, 40)


def measure(folder: Path, tasks: int, test_size: int) -> None:
    """Compute the paper's analyses as a worker would, with no limit on their samples, and print one row."""
    torch.manual_seed(0)
    record_model(folder, Wider(), tasks=tasks, test_size=test_size, shape=(3, 16, 16), rate=0.01)
    run = open_run(folder)
    units = [unit for unit in Planner(run.manifest).initial() if unit.analysis in PAPER]
    limits = {"samples": 10**6, "maps": 10**6}

    seconds, forgotten, nodes = dict.fromkeys(PAPER, 0.0), [], []

    def everything() -> None:
        for unit in units:
            params = {name: value for name, value in limits.items() if hasattr(unit.options, name)}
            start = time.perf_counter()
            result = analyze(run, unit.analysis, unit.task, unit.stage, **params)
            seconds[unit.analysis] += time.perf_counter() - start
            forgotten.append(result.get("forgotten", 0))
            nodes.append(result.get("nodes", 0))

    _, peak = peak_bytes(everything)
    work = [tasks, test_size, sum(unit.analysis == "predictions" for unit in units), sum(forgotten), sum(nodes)]
    cells = [*map(str, work), *(f"{value:.2f}" for value in seconds.values()), f"{peak / 2**20:.0f}"]
    print(f"| {' | '.join(cells)} |")


def main() -> None:
    warnings.simplefilter("ignore")
    print("The first row only warms up.")
    header = ["tasks", "test samples", "pairs", "forgotten", "landscape points", *PAPER, "peak MB"]
    print(f"| {' | '.join(header)} |\n" + "|---" * len(header) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for index, (tasks, size) in enumerate([(3, 200), (5, 200), (5, 2000), (20, 200)]):
            measure(Path(folder, str(index)), tasks, size)


if __name__ == "__main__":
    main()
