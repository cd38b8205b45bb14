"""The repair, checked in the user's own module."""

import copy

import pytest
import torch
from safetensors.torch import load
from torch import nn

from kdrift_core import Recorder, analyze, open_run
from kdrift_core.errors import NotApplicableError
from tests.core.analyses.test_blame import scores
from tests.core.analyses.test_causes import plant
from tests.support.planted import data, trained
from tests.support.runs import TinyNet, fit, record_tiny, task_data

pytestmark = pytest.mark.filterwarnings("ignore:.*near chance")


def test_the_repaired_checkpoint_scores_what_we_said_in_the_users_own_class(tmp_path):
    run = open_run(record_tiny(tmp_path))
    result, model = analyze(run, "repair"), TinyNet().eval()
    state = load(result["checkpoint"].tobytes())
    model.load_state_dict(state)
    assert scores(model, 3) == result["after"].tolist()
    assert result["before"].tolist() == analyze(run, "performance")["accuracy"][2].tolist()
    assert result["after"].mean() > result["before"].mean() + 0.03
    for layer, channel, source in zip(result["filter_layer"], result["filter_channel"], result["source"], strict=True):
        key = f"{result['layers'][layer]}.weight"
        assert torch.equal(state[key][channel], run.state_dict(source)[key][channel])


def test_a_repair_keeps_half_precision_and_writes_each_tasks_own_head(tmp_path):
    model, recorder = TinyNet(), Recorder(tmp_path, scenario="task", task_head="fc")
    for task in range(3):
        model.float().fc = nn.Linear(96, 2)
        x, y = task_data(task, 120)
        fit(model, x, y % 2)
        recorder.end_task(model.half(), test=task_data(task, 60), train=(x, y))
    result = analyze(open_run(tmp_path), "repair")
    state = load(result["checkpoint"].tobytes())
    assert {key: v.dtype for key, v in state.items()} == {key: v.dtype for key, v in model.state_dict().items()}
    model.float().eval().load_state_dict(state)
    for task in range(3):
        model.fc.load_state_dict(load(result[f"head.{task}"].tobytes()))
        x, y = task_data(task, 60)
        assert (model(x).argmax(dim=1) == y % 2).double().mean() == result["after"][task]


def test_a_repair_says_when_nothing_helps_or_it_cannot_run(tmp_path):
    model, recorder = copy.deepcopy(trained("cnn", 0)), Recorder(tmp_path / "run", scenario="domain")
    for size in (300, 301):
        recorder.end_task(model, test=data(0, size), train=data(0, 2 * size))
        with torch.no_grad():
            model.last.weight.mul_(1.01)
    result = analyze(open_run(tmp_path / "run"), "repair")
    assert not result["helps"]
    assert "checkpoint" not in result
    assert result["after"].tolist() == result["before"].tolist()
    with pytest.raises(NotApplicableError, match="without training data"):
        analyze(plant(tmp_path / "bare", model, 0, "task", lambda model: None), "repair")
