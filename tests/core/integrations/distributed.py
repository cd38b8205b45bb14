"""Trainings on two processes, for test_distributed.py. Each leaves a run, and beside it the model's own logits."""

import sys
from pathlib import Path

import lightning
import torch
from torch import distributed, multiprocessing, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from kdrift_core import Recorder
from kdrift_core.integrations.lightning import RecorderCallback
from tests.support.lit import QUIET, Lit, loader
from tests.support.runs import TinyNet, fit, task_data

RANKS = 2


def sharded(model):
    mesh = init_device_mesh("cpu", (RANKS,))
    fully_shard(model.conv2, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def wrapped(model):
    policy = ModuleWrapPolicy([nn.Conv2d])
    return FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"))


WRAPPERS = {"ddp": nn.parallel.DistributedDataParallel, "fully_shard": sharded, "fsdp": wrapped}


def train_and_record(model, path, records):
    """Returns the logits that the model itself gives on the first task, after each task."""
    recorder = Recorder(path, scenario="class") if records else None
    logits = []
    for task in range(2):
        train, test = task_data(task, 80), TensorDataset(*task_data(task, 40))
        fit(model, *train, steps=5)
        if recorder:
            recorder.end_task(model, test=DataLoader(test, 16, sampler=DistributedSampler(test)), train=train)
            assert recorder.tasks_ended == task + 1
        with torch.no_grad():
            logits.append(model.eval()(task_data(0, 40)[0]))
    return logits


def own_loops(rank, folder):
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    cases = [
        *((name, wrap, folder / name, True) for name, wrap in WRAPPERS.items()),
        ("main-rank-alone", WRAPPERS["ddp"], folder / "main-rank-alone", rank == 0),
    ]
    for name, wrap, path, records in cases:
        outcomes = []
        for recorded in (False, records):
            torch.manual_seed(0)
            outcomes.append(train_and_record(wrap(TinyNet(4)), path, recorded))
        torch.testing.assert_close(*outcomes, rtol=0, atol=0)
        if rank == 0:
            torch.save(outcomes[0], folder / f"{name}.pt")
    distributed.destroy_process_group()


def with_lightning(folder, strategy):
    torch.manual_seed(0)
    model = Lit()
    callback = RecorderCallback(folder / strategy, scenario="class")
    logits = []
    for task in range(2):
        options = QUIET | {"devices": RANKS, "accelerator": "cpu", "default_root_dir": folder}
        trainer = lightning.Trainer(max_epochs=1, strategy=strategy, callbacks=[callback], **options)
        trainer.fit(model.train(), loader(task, 80), loader(task, 40))
        with torch.no_grad():
            logits.append(model.eval()(task_data(0, 40)[0]))
    if trainer.is_global_zero:
        torch.save(logits, folder / f"{strategy}.pt")


if __name__ == "__main__":
    if sys.argv[2] == "own-loops":
        multiprocessing.start_processes(own_loops, (Path(sys.argv[1]),), RANKS, start_method="fork")
    else:
        with_lightning(Path(sys.argv[1]), sys.argv[2])
