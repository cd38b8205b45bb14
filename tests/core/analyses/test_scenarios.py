"""Heads, labels and stages as real runs have them."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from kdrift_core import Recorder, analyze, open_run
from kdrift_core.errors import NotApplicableError, RecordingWarning, UsageError
from kdrift_core.numerics.metrics import METRICS
from kdrift_core.planning.planner import Planner
from tests.support.runs import TinyNet, fit, record_model, record_tiny, task_data

pytestmark = pytest.mark.filterwarnings("ignore:.*near chance")


@torch.no_grad()
def accuracy(logits, y):
    return float((logits.argmax(dim=1) == y).double().mean())


def everything(run):
    """Each analysis that an upload would compute, or the reason why it does not apply."""
    found = {}
    for unit in Planner(run.manifest).initial():
        try:
            found[unit.analysis, unit.task, unit.stage] = analyze(run, unit.analysis, unit.task, unit.stage)
        except NotApplicableError as error:
            found[unit.analysis, unit.task, unit.stage] = str(error)
    return found


def not_applicable(run):
    return {key for key, result in everything(run).items() if isinstance(result, str)}


def grown(layer, outputs, inputs=None):
    wider = nn.Linear(inputs or layer.in_features, outputs)
    with torch.no_grad():
        wider.weight[: layer.out_features, : layer.in_features] = layer.weight
        wider.bias[: layer.out_features] = layer.bias
    return wider


def test_a_growing_head_and_hidden_layer_run_at_each_stages_own_width(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 4), nn.ReLU(), nn.Linear(4, 2))
    recorder, expected, given = Recorder(tmp_path, scenario="class"), [], []
    x, y = task_data(0, 40)
    for task in range(3):
        model[1], model[3] = grown(model[1], 4 + task), grown(model[3], 2 + 2 * task, 4 + task)
        fit(model, *task_data(task, 80), rate=0.01)
        recorder.end_task(model, test=task_data(task, 40), train=task_data(task, 80))
        expected.append(accuracy(model(x), y))
        given.append(accuracy(model(x)[:, :2], y))
    found = everything(open_run(tmp_path))
    assert found["performance", None, None]["accuracy"][:, 0].tolist() == expected
    assert found["performance", None, None]["accuracy_given_task"][:, 0].tolist() == given
    assert found["label_drift", 0, None]["predicted"][2].max() > 1
    assert np.isnan(found["information", 0, None]["information"]).sum(axis=1).tolist() == [2, 1, 0]
    drift = found["model_drift", 0, None]
    assert (drift["new_classes"][:, 0] > 0).all()
    assert (drift["new_classes"][:, 2] == 0).all()
    np.testing.assert_allclose(drift["plane_loss"], drift["true_loss"], rtol=1e-3)


class Masking(TinyNet):
    def __init__(self):
        super().__init__(6)
        self.register_buffer("unseen", torch.full((6,), -torch.inf))

    def forward(self, x):
        return super().forward(x) + self.unseen


@pytest.mark.parametrize("all_columns", [False, True])
def test_a_head_that_masks_unseen_classes_keeps_its_last_mask_along_the_path(tmp_path, all_columns):
    model, recorder = Masking(), Recorder(tmp_path, scenario="class", all_columns=all_columns)
    for task in range(3):
        model.unseen[: 2 * task + 2] = 0
        fit(model, *task_data(task, 80))
        recorder.end_task(model, test=task_data(task, 40), train=task_data(task, 80))
    drift, blame = analyze(open_run(tmp_path), "model_drift", 0), analyze(open_run(tmp_path), "blame", 0, 2)
    np.testing.assert_allclose(drift["plane_loss"], drift["true_loss"], rtol=1e-3)
    assert np.isfinite(drift["loss"]).all()
    assert drift["new_classes"][0, 0] == pytest.approx(blame["new_classes"], rel=1e-3)
    assert blame["new_classes"] > 0
    assert abs(blame["remainder"]) < 0.02 * blame["loss_rise"]


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.heads = TinyNet(8), nn.ModuleList()

    def forward(self, x):
        features = self.body(x)
        return [head(features) for head in self.heads]


@pytest.mark.parametrize("scenario", ["task", "class"])
def test_a_list_of_unequal_heads_with_shuffled_labels(tmp_path, scenario):
    model, recorder, labels = Heads(), Recorder(tmp_path, scenario=scenario), [[4, 1], [0, 3, 2]]
    data = [task_data(task, 60, classes=len(own), first_label=0) for task, own in enumerate(labels)]
    for task, (x, y) in enumerate(data):
        model.heads.append(nn.Linear(8, len(labels[task])))
        fit(model, x, y, forward=lambda x: model(x)[-1])
        recorder.end_task(model, test=(x, torch.tensor(labels[task])[y]), train=None, classes=labels[task])
    model.eval()
    expected = [
        accuracy(model(x)[task], y) if scenario == "task" else accuracy(torch.cat(model(x), 1), y + 2 * task)
        for task, (x, y) in enumerate(data)
    ]
    assert analyze(open_run(tmp_path), "performance")["accuracy"][1].tolist() == expected


def test_a_wide_head_that_fills_up_keeps_labels_as_columns(tmp_path):
    model, recorder = TinyNet(4), Recorder(tmp_path, scenario="class")
    for task, labels in enumerate([[3, 1], [2, 0]]):
        x, y = task_data(task, 60, first_label=0)
        fit(model, x, y := torch.tensor(labels)[y])
        recorder.end_task(model, test=(x, y), train=None, classes=labels)
    assert analyze(open_run(tmp_path), "performance")["accuracy"][1, 1] == accuracy(model.eval()(x), y) > 0.8


@pytest.mark.parametrize(
    "wrap", [lambda z: {"logits": z}, lambda z: SimpleNamespace(logits=z), lambda z: z[:, 1] - z[:, 0]]
)
def test_other_kinds_of_output(tmp_path, wrap):
    model, (x, y) = TinyNet(2).eval(), task_data(0, 60)
    Recorder(tmp_path, scenario="task", forward=lambda m, x, task: wrap(m(x))).end_task(model, test=(x, y), train=None)
    assert analyze(open_run(tmp_path), "label_drift", 0)["predicted"][0].tolist() == model(x).argmax(1).tolist()


def test_a_replaced_head_is_scored_with_each_tasks_own_copy_and_names(tmp_path):
    model, heads, names = TinyNet(), [], [["cat", "dog"], ["car", "bus", "van"]]
    for task, own in enumerate(names):
        recorder = Recorder(tmp_path, scenario="task", task_head="fc", resume=True)
        model.fc, data = nn.Linear(96, len(own)), task_data(task, 60, classes=len(own), first_label=0)
        fit(model, *data)
        recorder.end_task(model, test=data, train=data, class_names=own)
        heads.append(copy.deepcopy(model.fc))
    assert torch.equal(model.fc.weight, heads[1].weight)
    model.eval().fc, run = heads[0], open_run(tmp_path)
    x, y = task_data(0, 60)
    assert analyze(run, "performance")["accuracy"][1, 0] == accuracy(model(x), y)
    assert [[run.manifest.class_names(task)[label] for label in (0, 1)] for task in (0, 1)] == [n[:2] for n in names]
    assert not not_applicable(run)


def test_a_domain_predicts_among_all_columns_even_if_a_test_set_lacks_a_class(tmp_path):
    model, (x, y) = TinyNet(3).eval(), task_data(0, 60)
    with torch.no_grad():
        model.fc.bias[2] = 100
    Recorder(tmp_path, scenario="domain").end_task(model, test=(x, y), train=None)
    assert analyze(open_run(tmp_path), "performance")["final_accuracy"] == 0


def test_snapshots_are_steps_between_the_task_ends(tmp_path):
    model, recorder, rows = TinyNet(2), Recorder(tmp_path, scenario="domain"), []
    data = [task_data(task, 60, first_label=0) for task in range(2)]
    for pair in data:
        recorder.declare_task(test=pair, train=pair)
    for stage in range(6):
        fit(model, *data[stage // 3], steps=10 if stage else 0)
        (recorder.end_task if stage % 3 == 2 else recorder.snapshot)(model)
        rows.append([accuracy(model.eval()(x), y) for x, y in data])
    run = open_run(tmp_path)
    result = analyze(run, "performance")
    assert [stage.name for stage in run.manifest.stages] == ["M0", "M0.1", "M1", "M1.1", "M1.2", "M2"]
    assert result["accuracy"].tolist() == rows
    assert result["forgetting"] == rows[2][0] - rows[5][0]
    assert result["forward_transfer"] == rows[2][1] - rows[0][1]
    assert not analyze(run, "label_drift", "T1")["forgotten"][:3].any()
    assert not not_applicable(run)


def test_the_classes_of_a_task_in_progress_count_as_seen(tmp_path):
    model, recorder = TinyNet(4), Recorder(tmp_path, scenario="class")
    for task in range(2):
        recorder.declare_task(test=task_data(task, 20), train=None)
    recorder.end_task(model)
    recorder.snapshot(model)
    run = open_run(tmp_path)
    assert [run.manifest.allowed_classes(0, stage) for stage in (0, 1)] == [[0, 1], [0, 1, 2, 3]]
    assert np.isnan(analyze(run, "performance")["forgetting"])
    with pytest.raises(UsageError, match="T2 has not ended"):
        analyze(run, "label_drift", 1)


def test_a_run_that_has_not_ended_a_task_has_accuracies_and_no_metrics(tmp_path):
    recorder = Recorder(tmp_path, scenario="task")
    recorder.declare_task(test=task_data(0, 20), train=None)
    recorder.snapshot(TinyNet())
    result = everything(open_run(tmp_path))["performance", None, None]
    assert np.isfinite(result["accuracy"]).all()
    assert np.isnan([result[name] for name in METRICS]).all()


def record_states(path, model, changes, train=None):
    recorder, data = Recorder(path, scenario="task"), task_data(0, 40)
    recorder.end_task(model, test=data, train=train)
    for change in changes:
        with torch.no_grad():
            change()
        recorder.snapshot(model)
    return open_run(path)


def test_stages_that_differ_only_in_statistics_are_one_point(tmp_path):
    model = TinyNet()
    drift = analyze(record_states(tmp_path, model, [lambda: model.bn1.running_mean.add_(2)]), "model_drift", 0)
    assert drift["dimensions"] == 0
    assert (drift["position"] == 0).all()
    assert drift["plane_loss"][1, 1] == drift["true_loss"][1, 0] != drift["true_loss"][1, 1]
    assert np.isnan(drift["loss"][0]).all()
    assert "without training data" in drift["notes"][0]


def test_three_orthogonal_displacements_leave_the_plane(tmp_path):
    model = TinyNet()
    start = model.fc.weight.detach().clone()

    def move(column, size):
        return lambda: model.fc.weight.copy_(start)[0, column].add_(size)

    drift = analyze(record_states(tmp_path, model, [move(0, 3), move(1, 2), move(2, 1)]), "model_drift", 0)
    np.testing.assert_allclose(drift["position"], [[0, 0], [3, 0], [0, 2], [0, 0]], atol=1e-6)
    np.testing.assert_allclose(drift["off_plane"], [0, 0, 0, 1], atol=1e-6)
    np.testing.assert_allclose(drift["explained"], [9 / 14, 4 / 14], atol=1e-6)
    assert drift["plane_loss"][1, 3] == pytest.approx(drift["true_loss"][1, 0])


def test_a_shrinking_variance_stays_positive_beyond_the_checkpoints(tmp_path):
    model = TinyNet()
    run = record_states(tmp_path, model, [lambda: (model.bn1.running_var.fill_(0.1), model.conv1.bias.add_(0.1))])
    drift = analyze(run, "model_drift", 0)
    assert drift["x"].max() > drift["position"][1, 0]
    assert drift["masked"] == 0
    assert np.isfinite(drift["loss"][1]).all()


def test_a_diverged_stage_is_marked_and_the_others_are_analysed(tmp_path):
    model = TinyNet()
    changes = [lambda: model.conv1.weight.fill_(torch.nan), lambda: model.conv1.weight.normal_()]
    with pytest.warns(RecordingWarning, match="M1.1 is not finite"):
        found = everything(record_states(tmp_path, model, changes))
    assert {key for key, result in found.items() if isinstance(result, str)} == {
        (name, 0, 1) for name in ("saliency", "attribution", "filter_information")
    }
    assert found["performance", None, None]["diverged"].tolist() == [False, True, False]
    assert not found["label_drift", 0, None]["forgotten"][1].any()
    assert np.isnan(found["information", 0, None]["delta"]).all(axis=1).tolist() == [False, True, False]
    assert np.isnan(found["model_drift", 0, None]["true_loss"][1]).tolist() == [False, True, False]


def test_feature_vectors_get_everything_but_pictures(tmp_path):
    model = nn.Sequential(nn.Linear(10, 6), nn.ReLU(), nn.Linear(6, 4))
    record_model(tmp_path, model, tasks=2, scenario="class", shape=(10,))
    assert {name for name, _, _ in not_applicable(open_run(tmp_path))} == {"pictures", "attribution"}


def test_a_hundred_classes_in_one_task(tmp_path):
    data = task_data(0, 1000, classes=100)
    Recorder(tmp_path, scenario="task").end_task(TinyNet(100), test=data, train=None)
    assert analyze(open_run(tmp_path), "information", 0)["ceiling"] == pytest.approx(np.log2(10))


def test_pictures_undo_the_normalisation(tmp_path):
    pixels = torch.randint(0, 256, (30, 3, 8, 8))
    x = (pixels / 255 - torch.tensor([0.5, 0.4, 0.3])[:, None, None]) / torch.tensor([0.2, 0.3, 0.25])[:, None, None]
    Recorder(tmp_path, scenario="task").end_task(TinyNet(), test=(x, torch.arange(30) % 2), train=None)
    np.testing.assert_array_equal(analyze(open_run(tmp_path), "pictures", 0)["picture"], pixels.movedim(1, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "drift"}, "Choose from: predictions, performance"),
        ({"name": "saliency", "task": 0}, "takes a task and a stage"),
        ({"name": "performance", "task": 0}, "takes no task"),
        ({"name": "information", "task": "T9"}, "Its tasks are: T1, T2"),
        ({"name": "saliency", "task": 1, "stage": "M1"}, "M1 comes before T2"),
        ({"name": "information", "task": 0, "alfa": 2}, "Its parameters: samples, batch, alpha"),
        ({"name": "information", "task": 0, "width": -1}, "greater than 0"),
    ],
)
def test_a_wrong_request_lists_the_choices(tmp_path, arguments, message):
    with pytest.raises(UsageError, match=message):
        analyze(open_run(record_tiny(tmp_path, tasks=2)), **arguments)
