"""The recorder finds the logits and the weights that the user evaluates, or says why it cannot."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from kdrift_core import Recorder, analyze, open_run
from kdrift_core.errors import RecordingWarning, UsageError
from kdrift_core.loading.networks import load_network
from tests.support.runs import TinyNet, fit, task_data

pytestmark = pytest.mark.filterwarnings("ignore::kdrift_core.errors.RecordingWarning")
X, Y = task_data(0, 40)


def recorded_logits(path, stage=0):
    return load_network(open_run(path), 0, stage, torch.device("cpu")).logits(X, 16)


class Outputs(nn.Module):
    """Two outputs, either from two depths or from the same features."""

    def __init__(self, width, same_features):
        super().__init__()
        self.first = nn.Linear(192, 8)
        self.second = nn.Linear(8, 8)
        self.heads = nn.ModuleList(nn.Linear(8, width) for _ in range(2))
        self.same_features = same_features

    def forward(self, x):
        early = self.first(x.flatten(1))
        late = self.second(early.relu())
        return [self.heads[0](late if self.same_features else early), self.heads[1](late)]


@pytest.mark.parametrize("scenario", ["task", "class", "domain"])
def test_a_list_of_exits_is_not_taken_for_heads(tmp_path, scenario):
    with pytest.raises(UsageError, match="Say which output holds the logits"):
        Recorder(tmp_path, scenario=scenario).end_task(Outputs(2, same_features=False), test=(X, Y), train=None)


def test_heads_that_wait_for_their_tasks_are_heads(tmp_path):
    model = Outputs(2, same_features=True)
    Recorder(tmp_path, scenario="task").end_task(model, test=(X, Y), train=None)
    torch.testing.assert_close(recorded_logits(tmp_path), model(X)[0].detach())


@pytest.mark.parametrize(
    "forward",
    [
        lambda model, x, task: model(x).softmax(dim=1),
        lambda model, x, task: nn.Softmax(1)(model(x))[:, :4].float(),
        lambda model, x, task: model(x).sigmoid(),
    ],
)
def test_probabilities_that_have_rounded_to_zero_still_rank_their_classes(tmp_path, forward):
    model = TinyNet(6).eval()
    model.fc.bias.data[:2] -= 200
    with pytest.warns(RecordingWarning, match="ends in a softmax or a sigmoid"):
        Recorder(tmp_path, scenario="task", forward=forward).end_task(model, test=(X, Y), train=None)
    predicted = analyze(open_run(tmp_path), "label_drift", 0)["predicted"][0]
    assert predicted.tolist() == model(X)[:, :2].argmax(dim=1).tolist()
    assert set(predicted) == {0, 1}


def test_an_ensembles_mean_probability_is_recorded_as_its_logarithm(tmp_path):
    def mean_probability(members, x, task):
        return sum(member(x).softmax(dim=1) for member in members) / 2

    members = nn.ModuleList([TinyNet(2), TinyNet(2)]).eval()
    Recorder(tmp_path, scenario="class", forward=mean_probability).end_task(members, test=(X, Y), train=None)
    torch.testing.assert_close(recorded_logits(tmp_path), mean_probability(members, X, 0).log().detach())


class Holding(nn.Module):
    def __init__(self, holder, take):
        super().__init__()
        self.holder = holder
        self.take = take

    def forward(self, x):
        return self.take(self.holder)(x)


@pytest.mark.parametrize(
    ("hold", "take", "key"),
    [
        (lambda net: SimpleNamespace(net=net), lambda holder: holder.net, "holder.net.fc.weight"),
        (lambda net: [net], lambda holder: holder[0], "holder.0.fc.weight"),
    ],
)
def test_a_network_that_the_state_dict_lacks_is_recorded_in_eval_mode(tmp_path, hold, take, key):
    net = TinyNet(4)
    model = Holding(hold(net), take)
    recorder = Recorder(tmp_path, scenario="class")
    for task in range(2):
        fit(net, *task_data(task, 80), steps=10)
        recorder.end_task(model, test=task_data(task, 40), train=task_data(task, 80))
    assert net.training
    assert net.bn1.num_batches_tracked == 20
    run = open_run(tmp_path)
    assert torch.equal(run.state_dict(1)[key], net.fc.weight)
    torch.testing.assert_close(recorded_logits(tmp_path, 1), net.eval()(X).detach())
    assert analyze(run, "model_drift", 0)["distance"][1] > 0
    assert np.isfinite(analyze(run, "blame", 0, 1)["blame"]).all()


def test_a_backbone_that_only_forward_knows_must_be_frozen(tmp_path):
    backbone, head = TinyNet(8), nn.Linear(8, 2)
    recorder = Recorder(tmp_path, scenario="class", forward=lambda model, x, task: model(backbone(x)))
    with pytest.raises(UsageError, match="Most of the weights that `forward=` uses are in `backbone`"):
        recorder.end_task(head, test=(X, Y), train=None)
    backbone.requires_grad_(False)
    recorder.end_task(head, test=(X, Y), train=None)
    torch.testing.assert_close(recorded_logits(tmp_path), head(backbone.eval()(X)).detach())
