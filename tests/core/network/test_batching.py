"""Batches, threads and shortcuts change the time, and never the result."""

import math
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from kdrift_core import Recorder, analyze, open_run
from kdrift_core.analyses import predictions
from kdrift_core.errors import KdriftError
from kdrift_core.loading.networks import load_network
from kdrift_core.network import batching as pace
from kdrift_core.network.prefix_cache import PrefixCache
from kdrift_core.numerics.gradients.patches import Window
from kdrift_core.numerics.gradients.per_sample import WeightUse, mean_absolute_gradient
from kdrift_core.numerics.gradients.products import linear
from kdrift_core.numerics.information import entropy
from kdrift_core.numerics.information.determinants import determinant_entropy
from tests.support import literal
from tests.support.networks import Awkward
from tests.support.runs import record_tiny, task_data

CPU = torch.device("cpu")


def test_lanes_keep_the_order_and_give_the_threads_back():
    before, both = torch.get_num_threads(), threading.Barrier(2, timeout=30)

    def work(item):
        both.wait()
        return item, torch.get_num_threads(), torch.is_grad_enabled()

    assert list(pace.BatchPlan(1, 2).map(work, range(6))) == [(item, max(before // 2, 1), False) for item in range(6)]
    assert torch.get_num_threads() == before


def test_little_memory_gives_the_same_results(tmp_path, monkeypatch):
    path = record_tiny(tmp_path)
    asked = [("saliency", 0, 2, "profile"), ("attribution", 0, 2, "map"), ("model_drift", 0, None, "loss")]
    roomy = [analyze(open_run(path), name, task, stage)[key] for name, task, stage, key in asked]
    monkeypatch.setattr(pace, "CPU_BYTES", 40_000)
    run = open_run(path)
    assert pace.plan_batches(load_network(run, 0, 2, CPU), run.test(0).inputs(np.arange(1)), order=2) == pace.BatchPlan(
        2, 1, True
    )
    for (name, task, stage, key), expected in zip(asked, roomy, strict=True):
        np.testing.assert_allclose(analyze(run, name, task, stage)[key], expected, rtol=1e-3, atol=1e-4)


def test_an_analysis_that_runs_out_of_memory_starts_again_smaller(tmp_path, monkeypatch):
    run, compute, budgets = open_run(record_tiny(tmp_path, tasks=1)), predictions.compute, []

    def greedy(context, options):
        budgets.append(pace.memory_bytes(CPU))
        if budgets[-1] > limit:
            raise torch.cuda.OutOfMemoryError
        return compute(context, options)

    monkeypatch.setattr(predictions, "compute", greedy)
    limit = 0
    with pytest.raises(KdriftError, match="does not fit the memory"):
        analyze(run, "performance", device=CPU)
    limit, budgets[:] = pace.CPU_BYTES / 10, []
    assert analyze(run, "performance", device=CPU)["final_accuracy"] > 0.9
    assert budgets == [pace.CPU_BYTES // share for share in (1, 4, 16)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("key", ["stem.weight", "bn2.running_mean", "dilated.bias", "fc.bias"])
def test_a_frozen_prefix_is_computed_once_and_changes_nothing(tmp_path, key):
    x, y = task_data(0, 30)
    Recorder(tmp_path, scenario="task").end_task(Awkward(), test=(x, y), train=None)
    network = load_network(open_run(tmp_path), 0, 0, CPU)
    suffix = PrefixCache(network, {key}, [x], pace.BatchPlan(7, 1))
    assert (len(suffix._steps) == len(network.program.order)) == (key == "stem.weight")
    for _ in range(2):
        moved = network.with_state({key: torch.randn_like(network.state[key])})
        torch.testing.assert_close(suffix.logits(moved), moved.logits(x, 7))


@given(st.sampled_from([(300,), (2, 150)]), st.booleans(), st.booleans())
def test_large_products_and_two_of_their_derivatives(rows, transposed, biased):
    tensors = [torch.randn(*rows, 70), torch.randn(70, 60).T if transposed else torch.randn(60, 70), torch.randn(60)]

    def derivatives(function, dtype):
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in tensors[: 2 + biased]]
        output = function(*leaves)
        first = torch.autograd.grad(output.square().mean(), leaves, create_graph=True)
        return [output, *first, *torch.autograd.grad(first[0].square().sum(), leaves)]

    for found, expected in zip(
        derivatives(linear, torch.float32), derivatives(functional.linear, torch.float64), strict=True
    ):
        torch.testing.assert_close(
            found.double(), expected, rtol=1e-4, atol=1e-5 * float(expected.detach().abs().max())
        )


@pytest.mark.parametrize("uses", [1, 2])
def test_wide_layers_in_float32_equal_the_float64_route(uses):
    window = Window((3, 3), (1, 1), (1, 1), (1, 1), 1, False, (0, 0))
    tensors = [torch.randn(5, 1, 8, 8, channels) for _ in range(uses) for channels in (32, 64)]

    def values_and_derivative(dtype):
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in tensors]
        values = mean_absolute_gradient([WeightUse(*leaves[i : i + 2], window) for i in range(0, 2 * uses, 2)], 2**18)
        return [part.double() for part in (values, *torch.autograd.grad(values.square().sum(), leaves))]

    torch.testing.assert_close(
        values_and_derivative(torch.float32), values_and_derivative(torch.float64), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("features", [1, 3, 500])
@pytest.mark.parametrize("numba", [True, False])
def test_the_entropy_is_the_literal_one_with_and_without_numba(monkeypatch, features, numba):
    monkeypatch.setattr(entropy, "_HAS_NUMBA", numba)
    outputs, labels = torch.randn(40, 100, features).relu(), torch.arange(100) % 3
    outputs[0, 1:] = 0
    quick = entropy.mutual_information(outputs, [entropy.class_blocks(labels)], 1.0, 2.0)
    expected = [literal.mutual_information(output.double(), labels) for output in outputs]
    np.testing.assert_allclose(quick[0], expected, atol=1e-4, rtol=0)


def test_the_benchmarks_run_and_agree_with_their_peers_without_the_service_packages():
    blocked = (
        "import runpy, sys; sys.modules.update(dict.fromkeys(['fastapi', 'celery', 'dash', 'sqlalchemy', 'minio']))"
    )
    code = f"{blocked}; runpy.run_module('benchmarks', run_name='__main__')"
    options = ["--networks", "mlp", "--samples", "100", "--repeats", "1"]
    table = subprocess.run([sys.executable, "-c", code, *options], capture_output=True, text=True, check=True).stdout
    assert table.count("| KnowledgeDrift |") == 4
    assert all(peer in table for peer in ("Opacus", "BackPACK", "torch.func", "batched eigvalsh", "25 x 25"))


@pytest.mark.parametrize("size", [1, 7, 100, 500])
@pytest.mark.parametrize("features", [1, 3, 300])
def test_the_entropy_from_determinants_is_that_of_the_eigenvalues(size, features):
    x = torch.randn(4, size, features, dtype=torch.float64)
    x[0], x[1] = 0, 100 * x[1]
    exact = (-(torch.cdist(x, x) ** 2) / features).exp() / (2 * size)
    expected = torch.special.entr(torch.linalg.eigvalsh(exact).clamp(min=0)).sum(dim=1) / math.log(2)
    torch.testing.assert_close(determinant_entropy(exact.float()), expected, atol=1e-4, rtol=0)


def test_the_entropy_from_determinants_outlasts_an_eigenvalue_below_zero():
    assert determinant_entropy(torch.tensor([0.5, 0.5, -3e-6]).diag()) == pytest.approx(1, abs=1e-3)
