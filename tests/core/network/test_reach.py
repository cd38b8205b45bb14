"""Which weights belong to a task, and what it costs to find them."""

import pytest
import torch
from torch import nn

from kdrift_core import Recorder, analyze, open_run
from kdrift_core.errors import NotApplicableError
from kdrift_core.loading.networks import load_network
from kdrift_core.network.inspect.layer_filters import find_layer_filters
from kdrift_core.network.inspect.layers import find_layers
from kdrift_core.network.inspect.state_keys import source_keys

pytestmark = pytest.mark.filterwarnings("ignore::kdrift_core.errors.RecordingWarning")
CPU = torch.device("cpu")


def record(path, model, x, changes, train=None):
    """A stage for the model as it is, and one after each change."""
    recorder = Recorder(path, scenario="domain")
    for change in (lambda: None, *changes):
        with torch.no_grad():
            change()
        recorder.end_task(model, test=(x, torch.arange(len(x)) % 2), train=train)
    return open_run(path)


def distances(run):
    return analyze(run, "model_drift", 0, samples=4, grid=3, tolerance=10)["distance"].tolist()


class Tokens(nn.Module):
    def __init__(self, sparse=False):
        super().__init__()
        self.tokens, self.head = nn.Embedding(100, 4, sparse=sparse), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.tokens(x).mean(1).relu())


@pytest.mark.parametrize("sparse", [False, True])
def test_drift_counts_the_embedding_rows_of_all_the_tasks_samples_and_no_others(tmp_path, sparse):
    model, train = Tokens(sparse), (torch.arange(40, 64)[:, None], torch.arange(24) % 2)
    run = record(tmp_path, model, torch.arange(40)[:, None], [lambda: model.tokens.weight.add_(1)], train)
    assert distances(run) == pytest.approx([0, (64 * 4) ** 0.5])


class Experts(nn.Module):
    """Token k goes to expert k, by a choice that passes no gradient."""

    def __init__(self):
        super().__init__()
        self.router, self.experts = nn.Parameter(9 * torch.eye(20)), nn.Parameter(torch.randn(20, 4))
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.experts[self.router[x[:, 0]].argmax(dim=1)])


def test_drift_counts_the_experts_that_any_stage_picks(tmp_path):
    model = Experts()

    def reroute(amount):
        model.router[0, 19] += amount
        model.experts.add_(1)

    run = record(tmp_path, model, torch.arange(16)[:, None], [lambda: reroute(10), lambda: reroute(-10)])
    assert distances(run) == pytest.approx([0, (17 * 4 + 10**2) ** 0.5, (17 * 4 * 2**2) ** 0.5])


class Maxout(nn.Module):
    def __init__(self):
        super().__init__()
        self.units, self.head = nn.Linear(30, 30, bias=False), nn.Linear(1, 2)
        nn.init.eye_(self.units.weight)

    def forward(self, x):
        return self.head(self.units(x).amax(dim=1, keepdim=True))


def test_drift_counts_a_unit_that_wins_for_one_sample(tmp_path):
    model = Maxout()
    run = record(tmp_path, model, torch.eye(30), [lambda: model.units.weight.mul_(2)])
    assert distances(run) == pytest.approx([0, 30**0.5])


class Tower(nn.Module):
    """The weights of both layers come from residual blocks that read no input, as CLIP's class vectors do."""

    def __init__(self, depth):
        super().__init__()
        self.seed = nn.Parameter(torch.randn(4, 4))
        self.gains = nn.ParameterList(torch.rand(4, 4) / depth for _ in range(depth))

    def forward(self, x):
        weight = self.seed
        for gain in self.gains:
            weight = weight + gain * weight
        return nn.functional.linear(nn.functional.linear(x, weight).relu(), weight[:2])


class LimitedLookups(dict):
    """A program's steps, which fail the test after `left` lookups."""

    left = 0

    def __getitem__(self, key):
        self.left -= 1
        assert self.left >= 0
        return super().__getitem__(key)


def test_a_search_through_the_graph_visits_each_step_once(tmp_path):
    model, x = Tower(600), torch.randn(8, 4)
    network = load_network(record(tmp_path, model, x, []), 0, 0, CPU)
    layers, keys = find_layers(network, x), sorted(model.state_dict())
    steps = network.program.steps = LimitedLookups(network.program.steps)
    steps.left = 4 * len(steps)
    assert sorted(source_keys(network, network.program.weighted[layers[0].calls[0].step])) == keys
    steps.left = 6 * len(steps)
    assert find_layer_filters(network, layers)[0].key_axes == dict.fromkeys(keys, 0)


class Constants(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 1.0

    def forward(self, x):
        hidden = nn.functional.linear(x, torch.full((3, 4), self.scale)).relu()
        return nn.functional.linear(hidden, torch.eye(2, 3).cumsum(dim=1))


def test_a_network_without_a_state_has_no_drift_or_blame(tmp_path):
    model, x = Constants(), torch.randn(8, 4)
    run = record(tmp_path, model, x, [lambda: setattr(model, "scale", -1.0)], (x, torch.arange(8) % 2))
    for request in (("model_drift", 0), ("blame", 0, 1), ("repair",)):
        with pytest.raises(NotApplicableError, match="reads nothing of the model's state dict"):
            analyze(run, *request)
    assert analyze(run, "recovery", 0, 1)["cause"]


def test_weights_that_did_not_change_carry_no_blame(tmp_path):
    x = torch.randn(8, 4)
    model = nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 2))
    blame = analyze(record(tmp_path, model, x, [lambda: None], (x, torch.arange(8) % 2)), "blame", 0, 1)
    assert (blame["blame"].tolist(), blame["loss_rise"]) == ([0, 0, 0], 0)
