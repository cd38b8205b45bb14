"""Every analysis against the literal float64 version, through the recorder."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional

from kdrift_core import analyze, open_run
from kdrift_core.engine import forget_results
from kdrift_core.network.switches import fused_attention_off
from tests.support import literal
from tests.support.networks import Attention, Awkward, Looped, Reused
from tests.support.runs import record_model, task_data

TASKS, TEST_SIZE = 4, 60
CASES = [(Awkward, "task"), (Awkward, "class"), (Reused, "class"), (Attention, "class"), (Looped, "class")]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case[0].__name__}-{case[1]}")
def case(request, tmp_path_factory):
    kind, scenario = request.param
    torch.manual_seed(0)
    path, model = tmp_path_factory.mktemp("run"), kind()
    states = record_model(path, model, tasks=TASKS, scenario=scenario, test_size=TEST_SIZE, rate=0.03)
    x, y = task_data(0, TEST_SIZE)

    def at(state):
        twin = copy.deepcopy(model).double().eval()
        twin.load_state_dict(state)
        return twin

    def columns(stage):
        return list(range(2 * stage + 2 if scenario == "class" else 2))

    models = [at(state) for state in states]
    right = [m(x.double())[:, columns(stage)].argmax(dim=1) == y for stage, m in enumerate(models)]
    forgotten = (right[0] & ~right[-1]).nonzero().flatten()
    assert len(forgotten) > 0
    with fused_attention_off():
        yield SimpleNamespace(
            run=open_run(path),
            layers=list(kind.layers),
            states=states,
            models=models,
            at=at,
            columns=columns,
            scenario=scenario,
            x=x.double(),
            y=y,
            forgotten=forgotten,
        )


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, case):
    forget_results(case.run)
    return request.param


def saliency_of(case):
    model, columns = case.models[-1], case.columns(TASKS - 1)
    weights = [model.get_submodule(name).weight for name in case.layers]
    values = torch.stack([literal.saliency(model, weights, x, y, columns) for x, y in zip(case.x, case.y, strict=True)])
    return weights, values, *literal.statistics(values)


def test_performance_and_label_drift(case, device):
    accuracy, predicted = np.full((TASKS, TASKS), np.nan), []
    for stage, model in enumerate(case.models):
        for task in range(stage + 1):
            x, y = task_data(task, TEST_SIZE)
            allowed = torch.tensor(case.columns(stage) if case.scenario == "class" else [2 * task, 2 * task + 1])
            guess = allowed[model(x.double())[:, allowed].argmax(dim=1)]
            accuracy[stage, task] = (guess == y).double().mean()
            predicted += [guess.numpy()] if task == 0 else []

    performance = analyze(case.run, "performance", device=device)
    np.testing.assert_array_equal(performance["accuracy"], accuracy)
    assert performance["final_accuracy"] == pytest.approx(accuracy[-1].mean())
    assert performance["forgetting"] == pytest.approx(np.mean([accuracy[t, t] - accuracy[-1, t] for t in range(3)]))
    drift = analyze(case.run, "label_drift", task=0, device=device)
    np.testing.assert_array_equal(drift["predicted"], predicted)
    assert np.flatnonzero(drift["forgotten"][-1]).tolist() == case.forgotten.tolist()
    assert not drift["forgotten"][0].any()


def test_confidence(case, device):
    x, y = task_data(0, TEST_SIZE)
    result = analyze(case.run, "confidence", task=0, device=device)
    for stage, model in enumerate(case.models):
        allowed = list(case.columns(stage)) if case.scenario == "class" else [0, 1]
        for sample, logits in enumerate(model(x.double()).detach()):
            shares = (logits.exp() / logits[allowed].exp().sum()).numpy()
            assert result["true_class"][stage, sample] == pytest.approx(shares[y[sample]], abs=1e-4)
            assert result["predicted_class"][stage, sample] == pytest.approx(shares[allowed].max(), abs=1e-4)
    assert np.isnan(analyze(case.run, "confidence", task=1, device=device)["true_class"][0]).all()


def test_saliency(case, device):
    _, values, mean, sd = saliency_of(case)
    result = analyze(case.run, "saliency", task=0, stage=-1, device=device)
    assert result["layers"] == case.layers
    assert result["sample"].tolist() == case.forgotten.tolist()
    np.testing.assert_allclose(result["mean"], mean, rtol=1e-4, atol=1e-12)
    np.testing.assert_allclose(result["sd"], sd, rtol=1e-3)
    np.testing.assert_allclose(result["profile"], ((values - mean) / sd).relu()[case.forgotten], atol=1e-3)
    assert result["embedding"].shape == (len(case.forgotten), 2)
    assert np.isfinite(result["embedding"]).all()


@pytest.mark.parametrize("form", ["paper", "levin"])
def test_attribution(case, device, form):
    weights, _, mean, sd = saliency_of(case)
    result = analyze(case.run, "attribution", task=0, stage=-1, form=form, maps=11, device=device)
    assert len(result["sample"]) == min(11, len(case.forgotten))
    assert set(result["sample"]) <= set(case.forgotten.tolist())
    assert result["map"].max() > 0
    for sample, found in zip(result["sample"], result["map"], strict=True):
        expected = literal.attribution(
            case.models[-1], weights, case.x[sample], case.y[sample], case.columns(TASKS - 1), mean, sd, form
        )
        # A profile with one positive entry has a constant cosine. Its map is zero, but for float64 rounding.
        np.testing.assert_allclose(found, expected, atol=max(2e-3 * float(expected.max()), 1e-13))


@pytest.mark.parametrize("options", [{}, {"alpha": 2.0, "width": 1.0}])
def test_information(case, device, options):
    result = analyze(case.run, "information", task=0, batch=30, device=device, **options)
    batches = torch.from_numpy(result["batches"])
    assert sorted(batches.flatten().tolist()) == list(range(TEST_SIZE))
    true, chance = (
        np.stack([literal.information(m, case.layers, case.x, labels, batches, **options) for m in case.models])
        for labels in (case.y[batches], torch.from_numpy(result["shuffled"]))
    )
    assert result["layers"] == case.layers
    np.testing.assert_allclose(result["information"], true.mean(axis=1), atol=1e-4)
    np.testing.assert_allclose(result["chance"], chance.mean(axis=1), atol=1e-4)
    np.testing.assert_allclose(result["delta"], (true[0] - true).mean(axis=1), atol=1e-4)
    np.testing.assert_allclose(result["standard_error"], (true[0] - true).std(axis=1, ddof=1) / 2**0.5, atol=1e-4)
    assert result["ceiling"] == pytest.approx(1)


def test_model_drift(case, device):
    result = analyze(case.run, "model_drift", task=0, grid=9, device=device)
    columns = case.columns(TASKS - 1)
    vectors = torch.stack(
        [
            torch.cat([(v[columns] if key.startswith("fc.") else v).flatten() for key, v in m.named_parameters()])
            for m in case.models
        ]
    ).detach()
    moved, axes = literal.plane(vectors)
    axes = axes * torch.sign(((moved @ axes.T) * torch.from_numpy(result["position"])).sum(dim=0))[:, None]
    position = moved @ axes.T
    np.testing.assert_allclose(result["position"], position, atol=1e-6)
    np.testing.assert_allclose(result["off_plane"], (moved - position @ axes).norm(dim=1), atol=1e-6)
    np.testing.assert_allclose(result["explained"], (position**2).sum(dim=0) / (moved**2).sum(), atol=1e-6)

    train_x, train_y = task_data(0, 120)
    splits = [(train_x.double(), train_y), (case.x, case.y)]

    @torch.no_grad()
    def losses(model, columns=columns):
        return [float(functional.cross_entropy(model(x)[:, columns], y)) for x, y in splits]

    def losses_at(*point):
        weights = torch.linalg.lstsq(moved[1:].T, (torch.tensor(point) @ axes)[:, None]).solution.flatten()
        return losses(case.at(literal.mixed_state(case.states, [1 - weights.sum(), *weights])))

    true = np.transpose([losses(model) for model in case.models])
    alone = np.transpose([losses(model, case.columns(stage)) for stage, model in enumerate(case.models)])
    np.testing.assert_allclose(result["true_loss"], true, rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(result["new_classes"], true - alone, atol=1e-5)
    plane_loss = np.transpose([losses_at(*point) for point in position.numpy()])
    np.testing.assert_allclose(result["plane_loss"], plane_loss, rtol=1e-4, atol=1e-6)
    grid = np.array([[losses_at(x, y) for x in result["x"]] for y in result["y"]]).transpose(2, 0, 1)
    assert result["converged"]
    assert (np.abs(result["loss"] - grid) <= np.maximum(0.02 * grid, 0.005)).all()
