"""Recording from two real processes, which talk through Gloo on this machine."""

import os
import subprocess
import sys

import pytest
import torch

from kdrift_core import open_run
from kdrift_core.loading.networks import load_network
from tests.support.runs import task_data


def train(folder, case):
    command = [sys.executable, "-m", "tests.core.integrations.distributed", folder, case]
    variables = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=variables)
    assert done.returncode == 0, done.stderr


def assert_recorded(folder, name):
    run = open_run(folder / name)
    assert [(task.test.size, task.train.size) for task in run.manifest.tasks] == [(40, 80)] * 2
    expected = torch.load(folder / f"{name}.pt")
    assert len(run.manifest.stages) == len(expected)
    for stage, logits in enumerate(expected):
        network = load_network(run, 0, stage, torch.device("cpu"))
        torch.testing.assert_close(network.logits(task_data(0, 40)[0], 16), logits[:, network.columns])


def test_every_rank_may_record_under_ddp_and_both_kinds_of_fsdp(tmp_path):
    train(tmp_path, "own-loops")
    for name in ("ddp", "main-rank-alone", "fully_shard", "fsdp"):
        assert_recorded(tmp_path, name)


@pytest.mark.parametrize(
    "strategy", ["ddp_notebook", *(pytest.param(name, marks=pytest.mark.full) for name in ("ddp_spawn", "ddp"))]
)
def test_lightning_records_each_fit_in_its_distributed_strategies(tmp_path, strategy):
    train(tmp_path, strategy)
    assert_recorded(tmp_path, strategy)
