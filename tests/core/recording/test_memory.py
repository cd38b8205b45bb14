"""Running out of memory while recording never stops the training, and never costs a stage its graph."""

import itertools
import warnings

import pytest
import torch

from kdrift_core import Recorder, open_run
from kdrift_core.errors import RecordingWarning
from tests.support.runs import TinyNet, fit, task_data

TASK = {"train": task_data(0, 80), "test": task_data(0, 60)}


def trained():
    model = TinyNet(4)
    fit(model, *TASK["train"])
    return model


def recorder_that_fails(path, fails):
    """`fails` decides, from a call's number and its batch, whether that call runs out of memory."""
    calls = itertools.count()

    def forward(model, x, task):
        if fails(next(calls), x):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return model(x)

    return Recorder(path, scenario="class", forward=forward)


@pytest.mark.parametrize("call", range(8))
def test_a_passing_lack_of_memory_changes_nothing(tmp_path, call):
    model = trained()
    recorder_that_fails(tmp_path / "plain", lambda *_: False).end_task(model, **TASK)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RecordingWarning)
        recorder_that_fails(tmp_path / "short", lambda number, _: number == call).end_task(model, **TASK)
    assert open_run(tmp_path / "short").manifest.stages == open_run(tmp_path / "plain").manifest.stages


def test_large_batches_are_made_smaller(tmp_path):
    recorder_that_fails(tmp_path, lambda _, x: len(x) > 16).end_task(trained(), **TASK)
    assert open_run(tmp_path).manifest.stages[0].evaluations[0].graph is not None


def test_a_lasting_lack_costs_a_snapshot_or_stops_the_recording(tmp_path):
    model, is_full = trained(), []
    recorder = recorder_that_fails(tmp_path, lambda *_: bool(is_full))
    recorder.end_task(model, **TASK)
    recorder.declare_task(test=task_data(1, 20), train=None)
    is_full.append(True)
    with pytest.warns(RecordingWarning, match="A snapshot is left out"):
        recorder.snapshot(model)
    assert not recorder.stopped
    with pytest.warns(RecordingWarning, match="has stopped.*out of memory"):
        recorder.end_task(model)
    assert model.training
    assert [stage.name for stage in open_run(tmp_path).manifest.stages] == ["M1"]
