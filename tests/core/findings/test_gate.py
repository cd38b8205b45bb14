"""The gate of `kdrift diagnose --max-forgetting` passes only on a measurement."""

import pytest
import torch
from torch import nn

from kdrift_core import Recorder, analyze, open_run
from kdrift_core.findings.gate import Gate

pytestmark = pytest.mark.filterwarnings("ignore::kdrift_core.errors.RecordingWarning")


class Scripted(nn.Module):
    """Gets a given share of each task right. An input is a label, and the sample's rank from 0 to 1."""

    def __init__(self, *shares):
        super().__init__()
        self.shares = nn.Parameter(torch.tensor(shares))

    def forward(self, x, task):
        score = (2 * x[:, 0] - 1) * (self.shares[task] - x[:, 1])
        return torch.stack([-score, score], dim=1)


def gate(path, stages, names=(), size=100, classes=2):
    """Each stage is `end_task` or `snapshot`, followed by the accuracy of each task."""
    y = torch.arange(size) % classes
    x = torch.stack([y, (torch.arange(size) + 0.5) / size], dim=1)
    recorder = Recorder(path, scenario="task", forward=lambda model, x, task: model(x, task))
    for _ in stages[0][1:]:
        recorder.declare_task(test=(x, y), train=None)
    for call, *shares in stages:
        getattr(recorder, call)(Scripted(*shares))
    run = open_run(path)
    return Gate(run.manifest, analyze(run, "performance"), names)


END, SNAPSHOT, NAN = "end_task", "snapshot", float("nan")


@pytest.mark.parametrize(
    ("stages", "failure"),
    [
        ([(END, 0.9, 0.5), (END, 0.85, 0.9)], None),
        ([(END, 0.9, 0.5), (END, 0.84, 0.9)], "The mean forgetting is 6.00 points."),
        ([(END, 0.9)], "Nothing was measured"),
        ([(SNAPSHOT, 0.5), (END, 0.9)], "Nothing was measured"),
        ([(END, 0.9), (SNAPSHOT, 0.9)], None),
        ([(END, 0.9, 0.5), (END, NAN, NAN)], "Training diverged at M2."),
        ([(SNAPSHOT, NAN, 0.5), (END, 0.9, 0.5), (END, 0.9, 0.9)], "Training diverged at M0."),
        ([(END, 0.55, 0.5), (END, 0.55, 0.9)], "T1 had nothing to lose: 55.0% of 100"),
        ([(SNAPSHOT, 0.5, 0.95), (END, 0.9, 0.3)], "T2 had 95.0% at M0, and has 30.0% at M1."),
        ([(SNAPSHOT, 0.5, 0.95), (END, 0.9, 0.93)], None),
        ([(SNAPSHOT, 0.5, 0.95), (END, 0.9, NAN)], "T2 had 95.0% at M0, and has no accuracy at M1."),
        ([(END, 0.9, 0.5, 0.95), (END, 0.9, 0.9, 0.3)], "T3 had 95.0% at M1"),
        ([(END, 0.9, 0.5, 0.62), (END, 0.9, 0.9, 0.41)], None),
        ([(SNAPSHOT, 0.5, 0.5), (END, 0.9, 0.5)], "Nothing was measured"),
    ],
)
def test_a_limit_of_five_points(tmp_path, stages, failure):
    failures = gate(tmp_path, stages).failures(0.05)
    assert [found[: len(failure or "")] for found in failures] == ([failure] if failure else [])


def test_a_task_that_cannot_show_a_loss_does_not_pass(tmp_path):
    perfect = [(END, 1.0, 1.0), (END, 1.0, 0.9)]
    assert "not clearly above chance" in gate(tmp_path / "few", perfect, size=2).failures(0.05)[0]
    assert "one class to choose from" in gate(tmp_path / "one", perfect, classes=1).failures(0.05)[0]


def test_named_tasks_are_judged_alone(tmp_path):
    stages = [(END, 0.9, 0.5, 0.5), (END, 0.9, 0.9, 0.5), (END, 0.82, 0.9, 0.9)]
    assert gate(tmp_path / "all", stages).failures(0.05) == []
    assert gate(tmp_path / "first", stages, ["T1"]).failures(0.05) == ["The mean forgetting is 8.00 points."]
    assert "Nothing was measured" in gate(tmp_path / "last", stages, ["T3"]).failures(0.05)[0]
