"""Batch sizes, threads and cached activations change the time, and never the result."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from kdrift_core import Recorder, analyze, open_run
from kdrift_core.analyses import predictions
from kdrift_core.errors import KdriftError
from kdrift_core.loading.networks import load_network
from kdrift_core.network import batching
from kdrift_core.network.prefix_cache import PrefixCache
from tests.support.networks import Awkward
from tests.support.runs import record_tiny, task_data

CPU = torch.device("cpu")


def test_lanes_keep_the_order_and_give_the_threads_back():
    before, both = torch.get_num_threads(), threading.Barrier(2, timeout=30)

    def work(item):
        both.wait()
        return item, torch.get_num_threads(), torch.is_grad_enabled()

    assert list(batching.BatchPlan(1, 2).map(work, range(6))) == [
        (item, max(before // 2, 1), False) for item in range(6)
    ]
    assert torch.get_num_threads() == before


def test_little_memory_gives_the_same_results(tmp_path, monkeypatch):
    path = record_tiny(tmp_path)
    asked = [("saliency", 0, 2, "profile"), ("attribution", 0, 2, "map"), ("model_drift", 0, None, "loss")]
    roomy = [analyze(open_run(path), name, task, stage)[key] for name, task, stage, key in asked]
    monkeypatch.setattr(batching, "CPU_BYTES", 40_000)
    run = open_run(path)
    assert batching.plan_batches(
        load_network(run, 0, 2, CPU), run.test(0).inputs(np.arange(1)), order=2
    ) == batching.BatchPlan(2, 1, True)
    for (name, task, stage, key), expected in zip(asked, roomy, strict=True):
        np.testing.assert_allclose(analyze(run, name, task, stage)[key], expected, rtol=1e-3, atol=1e-4)


def test_an_analysis_that_runs_out_of_memory_starts_again_smaller(tmp_path, monkeypatch):
    run, compute, budgets = open_run(record_tiny(tmp_path, tasks=1)), predictions.compute, []

    def greedy(context, options):
        budgets.append(batching.memory_bytes(CPU))
        if budgets[-1] > limit:
            raise torch.cuda.OutOfMemoryError
        return compute(context, options)

    monkeypatch.setattr(predictions, "compute", greedy)
    limit = 0
    with pytest.raises(KdriftError, match="does not fit the memory"):
        analyze(run, "performance", device=CPU)
    limit, budgets[:] = batching.CPU_BYTES / 10, []
    assert analyze(run, "performance", device=CPU)["final_accuracy"] > 0.9
    assert budgets == [batching.CPU_BYTES // share for share in (1, 4, 16)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("key", ["stem.weight", "bn2.running_mean", "dilated.bias", "fc.bias"])
def test_a_frozen_prefix_is_computed_once_and_changes_nothing(tmp_path, key):
    x, y = task_data(0, 30)
    Recorder(tmp_path, scenario="task").end_task(Awkward(), test=(x, y), train=None)
    network = load_network(open_run(tmp_path), 0, 0, CPU)
    cache = PrefixCache(network, {key}, [x], batching.BatchPlan(7, 1))
    assert (len(cache._steps) == len(network.program.order)) == (key == "stem.weight")
    for _ in range(2):
        moved = network.with_state({key: torch.randn_like(network.state[key])})
        torch.testing.assert_close(cache.logits(moved), moved.logits(x, 7))


@pytest.mark.full
def test_the_benchmarks_run_and_agree_with_their_peers_without_the_service_packages():
    blocked = (
        "import runpy, sys; sys.modules.update(dict.fromkeys(['fastapi', 'celery', 'dash', 'sqlalchemy', 'minio']))"
    )
    code = f"{blocked}; runpy.run_module('benchmarks', run_name='__main__')"
    options = ["--networks", "mlp", "--samples", "100", "--repeats", "1"]
    table = subprocess.run([sys.executable, "-c", code, *options], capture_output=True, text=True, check=True).stdout
    assert table.count("| KnowledgeDrift |") == 4
    assert all(peer in table for peer in ("Opacus", "BackPACK", "torch.func", "batched eigvalsh", "25 x 25"))
