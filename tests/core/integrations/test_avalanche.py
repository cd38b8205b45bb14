"""Real Avalanche runs: the recorded accuracies equal Avalanche's own, and the plugin does not change the training."""

import numpy as np
import pytest
import torch
from avalanche.benchmarks import class_incremental_benchmark, nc_benchmark
from avalanche.benchmarks.utils import as_classification_dataset
from avalanche.evaluation.metrics import accuracy_metrics, forgetting_metrics
from avalanche.models import IncrementalClassifier, MTSimpleMLP, MultiHeadClassifier, SimpleMLP
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin, EWCPlugin, ReplayPlugin
from torch import nn
from torch.utils.data import TensorDataset

from kdrift_core import analyze, open_run
from kdrift_core.errors import RecordingWarning, UsageError
from kdrift_core.integrations.avalanche import RecorderPlugin
from tests.support.runs import TinyNet, task_data

pytestmark = pytest.mark.filterwarnings("ignore")
ORDER = [4, 1, 5, 0, 3, 2]


def dataset(size, domain=0, classes=6):
    x, y = task_data(domain, size, classes=classes, first_label=0)
    data = TensorDataset(x, y)
    data.targets = y.tolist()
    return data


def split(**options):
    return nc_benchmark(dataset(240), dataset(120), 3, fixed_class_order=ORDER, **{"task_labels": False} | options)


def domains():
    train, test = ([dataset(size, domain, 3) for domain in range(3)] for size in (90, 60))
    options = {"one_dataset_per_exp": True, "class_ids_from_zero_in_each_exp": True, "shuffle": False}
    return nc_benchmark(train, test, 3, task_labels=False, **options)


def growing():
    return nn.Sequential(TinyNet(16), nn.ReLU(), IncrementalClassifier(16))


def equal_heads():
    model = MTSimpleMLP(192, 16)
    model.classifier = MultiHeadClassifier(16, initial_out_features=6)
    return model


CASES = {
    "multi-head": (
        "task",
        lambda: split(task_labels=True, class_ids_from_zero_in_each_exp=True),
        lambda: MTSimpleMLP(192, 16),
        list,
    ),
    "multi-head, original labels": ("task", lambda: split(task_labels=True), equal_heads, list),
    "growing head": ("class", split, growing, lambda: [ReplayPlugin(30)]),
    "relabelled": ("class", lambda: split(class_ids_from_zero_from_first_exp=True), growing, list),
    "wide head": ("class", split, lambda: SimpleMLP(20, 192, 16), lambda: [EWCPlugin(0.1)]),
    "domains": ("domain", domains, lambda: TinyNet(3), list),
}


def train(benchmark, model, plugins):
    evaluator = EvaluationPlugin(accuracy_metrics(experience=True), forgetting_metrics(stream=True), loggers=[])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5)
    strategy = Naive(
        model=model, optimizer=optimizer, train_mb_size=16, eval_mb_size=16, plugins=plugins, evaluator=evaluator
    )
    rows = []
    for experience in benchmark.train_stream:
        strategy.train(experience)
        found = strategy.eval(benchmark.test_stream)
        rows.append([found[key] for key in sorted(found) if key.startswith("Top1_Acc_Exp/eval")])
    return np.array(rows), found["StreamForgetting/eval_phase/test_stream"], model.state_dict()


@pytest.mark.parametrize("case", CASES)
def test_our_figures_are_avalanches_and_its_weights_do_not_change(tmp_path, case):
    scenario, benchmark, model, others = CASES[case]
    outcomes = []
    for ours in ([], [RecorderPlugin(tmp_path, scenario=scenario)]):
        torch.manual_seed(0)
        outcomes.append(train(benchmark(), model(), [*ours, *others()]))
    (accuracy, forgetting, plain), (_, _, recorded) = outcomes
    torch.testing.assert_close(recorded, plain, rtol=0, atol=0)

    run = open_run(tmp_path)
    result = analyze(run, "performance")
    np.testing.assert_allclose(np.tril(result["accuracy"]), np.tril(accuracy), atol=1e-7)
    assert result["forgetting"] == pytest.approx(forgetting, abs=1e-7)
    assert np.isfinite(analyze(run, "model_drift", 0, samples=20)["true_loss"]).all()
    if scenario != "domain":
        names = [sorted(task.class_names) for task in run.manifest.tasks]
        assert names == [sorted(map(str, ORDER[start : start + 2])) for start in (0, 2, 4)]


@pytest.mark.parametrize("skips", [False, True])
def test_a_restarted_script_gives_the_undisturbed_run(tmp_path, skips):
    def script(path, experiences, model=None):
        torch.manual_seed(0)
        model = model or TinyNet(6)
        plugins = [RecorderPlugin(path, scenario="class", resume=True)]
        optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
        strategy = Naive(model=model, optimizer=optimizer, train_mb_size=16, plugins=plugins, evaluator=None)
        for index in experiences:
            torch.manual_seed(index)
            strategy.train(stream[index])
        return model

    stream = split().train_stream
    script(tmp_path / "whole", range(3))
    model = script(tmp_path / "killed", range(2))
    if skips:
        script(tmp_path / "killed", [2], model)
    else:
        script(tmp_path / "killed", range(3))
    whole, resumed = (open_run(tmp_path / name).manifest for name in ("whole", "killed"))
    assert (resumed.tasks, resumed.stages) == (whole.tasks, whole.stages)


def test_heads_that_avalanche_pads_are_scored_without_the_padding(tmp_path):
    benchmark, model = split(task_labels=True), MTSimpleMLP(192, 16)
    with pytest.warns(RecordingWarning, match="pads"):
        train(benchmark, model, [RecorderPlugin(tmp_path, scenario="task")])
    x = torch.stack([sample[0] for sample in benchmark.test_stream[0].dataset])
    assert (
        analyze(open_run(tmp_path), "label_drift", 0)["predicted"][2].tolist() == model.eval()(x, 0).argmax(1).tolist()
    )


def test_a_strategy_is_recorded_once_it_has_finished_the_model_and_refused_if_it_predicts_by_itself(tmp_path):
    class Finishing(Naive):
        def _after_training_exp(self, **kwargs):
            super()._after_training_exp(**kwargs)
            self.model.fc.bias.data += 1

    class Predicting(Naive):
        def forward(self):
            return -super().forward()

    model = TinyNet(6)
    options = {"model": model, "optimizer": torch.optim.SGD(model.parameters(), lr=0), "train_mb_size": 40}
    with pytest.raises(UsageError, match="predicts in the strategy"):
        Predicting(plugins=[RecorderPlugin(tmp_path, scenario="class")], **options).train(split().train_stream)
    start = model.fc.bias.detach().clone()
    Finishing(plugins=[RecorderPlugin(tmp_path, scenario="class")], **options).train(split().train_stream)
    found = [open_run(tmp_path).state_dict(stage)["fc.bias"] for stage in range(3)]
    torch.testing.assert_close(found, [start + count for count in (1, 2, 3)])


def test_a_benchmark_that_experiences_do_not_know_is_asked_for_before_training(tmp_path):
    data = {name: as_classification_dataset(dataset(60)) for name in ("train", "test")}
    benchmark = class_incremental_benchmark(data, num_experiences=3, class_order=ORDER)
    with pytest.raises(UsageError, match=r"test_stream=benchmark\.test_stream"):
        train(benchmark, growing(), [RecorderPlugin(tmp_path, scenario="class")])
    plugin = RecorderPlugin(tmp_path, scenario="class", test_stream=benchmark.test_stream, class_names="abcdef")
    accuracy, _, _ = train(benchmark, growing(), [plugin])
    run = open_run(tmp_path)
    np.testing.assert_allclose(np.tril(analyze(run, "performance")["accuracy"]), np.tril(accuracy), atol=1e-7)
    assert run.manifest.tasks[0].class_names == ["b", "e"]
