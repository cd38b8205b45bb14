"""Every method's recording: it resumes, and every analysis runs on it."""

import numpy as np
import pytest
import torch

from kdrift_core import Recorder, analyze, open_run
from kdrift_core.errors import UsageError
from kdrift_train import checkpoint, training
from kdrift_train.registry import METHODS

pytestmark = pytest.mark.filterwarnings("ignore:.*near chance")
QUICK = {"dsn": {"impression_count": 10, "impression_steps": 5}, "rcl": {"trials": 2, "growth": 1}}
QUICK |= {name: {"fisher_samples": 20} for name in ("ewc", "mode-imm")}


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """Only there does a seed repeat its run exactly."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def train(method, out, **options):
    settings = {"tasks": 3, "epochs": 1, "batch_size": 50, "dropout": 0.1, "network": "mlp", "width": 12}
    training.train(method, "split-mnist-5k", out, **settings | QUICK.get(method, {}) | options)
    return open_run(out)


def interrupt(monkeypatch, owner, name, call):
    real, calls = getattr(owner, name), []

    def stand_in(*arguments, **keywords):
        calls.append(None)
        if len(calls) == call:
            raise KeyboardInterrupt
        return real(*arguments, **keywords)

    monkeypatch.setattr(owner, name, stand_in)
    return calls


@pytest.mark.parametrize("method", METHODS)
def test_an_interrupted_training_ends_as_an_undisturbed_one_and_opens_in_every_analysis(tmp_path, monkeypatch, method):
    whole = train(method, tmp_path / "whole")
    trainings = interrupt(monkeypatch, training, "learn_task", call=3)
    with pytest.raises(KeyboardInterrupt):
        train(method, tmp_path / "cut")
    assert len(open_run(tmp_path / "cut").manifest.stages) == 2
    torch.rand(3)
    run = train(method, tmp_path / "cut")
    assert len(trainings) == 4
    assert run.manifest.stages == whole.manifest.stages
    assert not (tmp_path / "cut" / checkpoint.FILE).exists()

    assert np.isfinite(analyze(run, "performance")["accuracy"][-1]).all()
    for task in (0, 1):
        assert np.isfinite(analyze(run, "model_drift", task, samples=20, grid=5)["true_loss"][:, task:]).all()
        assert np.isfinite(analyze(run, "information", task, samples=100)["delta"][2]).any()
        assert len(analyze(run, "attribution", task, 2, samples=20, maps=2)["map"]) <= 2
    assert analyze(run, "recovery", 0, 2, samples=100)["cause"] != "undetermined"
    assert np.isfinite(analyze(run, "blame", 0, 2, train_samples=20, test_samples=20)["loss_rise"])


def test_a_task_that_was_learned_but_not_recorded_is_not_trained_again(tmp_path, monkeypatch):
    whole = train("dsn", tmp_path / "whole")
    interrupt(monkeypatch, Recorder, "end_task", call=2)
    trainings = interrupt(monkeypatch, training, "learn_task", call=0)
    with pytest.raises(KeyboardInterrupt):
        train("dsn", tmp_path / "cut")
    with pytest.raises(UsageError, match="unfinished training whose seed is 0, not 1"):
        train("dsn", tmp_path / "cut", seed=1)
    assert train("dsn", tmp_path / "cut").manifest.stages == whole.manifest.stages
    assert len(trainings) == 3


def test_tuning_never_touches_the_test_set(tmp_path):
    plain, tuned = (train("sgd", tmp_path / str(tune), validation=0.2, tune=tune) for tune in (False, True))
    assert [run.test(0).size for run in (plain, tuned)] == [400, 120]
    assert plain.manifest.stages[-1].weights == tuned.manifest.stages[-1].weights
    parts = [part.inputs(np.arange(part.size)) for part in (tuned.test(0), plain.test(0), tuned.train(0))]
    assert len(torch.cat(parts).unique(dim=0)) == 120 + 400 + 480
