"""Train a method on a benchmark, and record it as any user's training would be recorded."""

import os
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from rich.progress import Progress, TaskID

from kdrift_core import Recorder
from kdrift_core.errors import UsageError, first_problem
from kdrift_core.run.folder import RunFolder
from kdrift_train import checkpoint
from kdrift_train.benchmark import Benchmark, Task
from kdrift_train.loop import TaskTrainer, count_steps, learn_task
from kdrift_train.method import Batch, Method
from kdrift_train.networks.multihead import Blueprint, MultiHead
from kdrift_train.registry import BENCHMARKS, METHODS, NETWORKS, find
from kdrift_train.settings import Settings


def train(
    method: str,
    benchmark: str,
    out: str | os.PathLike[str],
    *,
    preset: str | None = None,
    data: str | os.PathLike[str] | None = None,
    name: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> None:
    """Write a run to `out`, or finish the interrupted one there. `options` are fields of `Settings` or the method."""
    sequence = find("benchmark", benchmark, BENCHMARKS)
    settings, learner = configure(method, sequence, preset, options)
    network, folder = find("network", settings.network, NETWORKS), RunFolder(out)
    saved = folder.path / checkpoint.FILE
    if folder.manifest_path.exists() and not saved.exists():
        raise UsageError(f"{out} already holds a run. Choose another folder, or delete that one.")

    progress = progress or Progress(disable=True)
    bar = progress.add_task(f"{method}: loading {benchmark}", total=None)
    tasks = sequence.tasks(None if data is None else Path(data).expanduser())[: settings.tasks]

    def load(index: int) -> Task:
        return tasks[index]().holding_out(settings.validation, settings.tune)

    task, device = load(0), torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(settings.seed)
    channels, side, _ = task.train.x.shape[1:]
    plan = Blueprint(channels, side, len(tasks), len(task.classes), settings.width, settings.dropout)
    model, order = (
        learner.build(partial(_new_network, network, plan, settings.he_init)),
        torch.Generator().manual_seed(settings.seed + 1),
    )
    learner.seed(settings.seed + 2)

    config = {"method": method, "benchmark": benchmark} | settings.model_dump() | learner.model_dump()
    identity = config | {"checksum of the data": zlib.crc32(task.test.x.numpy().tobytes())}
    learned = checkpoint.load_checkpoint(saved, identity, model, learner, order, device) if saved.exists() else 0
    recorder = Recorder(
        out,
        scenario="task",
        forward=lambda model, x, task: model(x, task),
        masks=getattr(type(model), "subnetwork", None),
        name=name or f"{method} on {benchmark}",
        config=config,
        resume=True,
    )
    if recorder.tasks_ended not in (learned - 1, learned):
        raise UsageError(f"{saved} does not belong to the run beside it. Delete {out}, and train again.")
    for index in range(recorder.tasks_ended, len(tasks)):
        task = load(index) if index else task
        progress.update(bar, total=len(tasks), completed=index, description=f"{method}: task {index + 1}/{len(tasks)}")
        # The checkpoint comes before the stage, so an interruption between the two loses no training.
        if index >= learned:
            steps = count_steps(len(task.train.y), settings)
            course = TaskTrainer(settings, order, _ticker(progress, bar, index, steps))
            samples = Batch(task.train.x.to(device), task.columns(task.train.y).to(device), index)
            learn_task(model, learner, samples, course)
            checkpoint.save_checkpoint(saved, identity, index + 1, model, learner, order)
        recorder.end_task(
            model,
            test=task.test,
            train=task.train,
            classes=task.classes,
            class_names=task.class_names,
            task=index,
            impressions=learner.impressions(),
        )
        if recorder.tasks_ended == index:
            raise UsageError(f"{out} could not be written. Free some space, and repeat the command to resume.")
    saved.unlink()
    progress.update(bar, total=len(tasks), completed=len(tasks), description=f"{method}: recorded")


def _new_network(kind: Callable[[Blueprint], MultiHead], plan: Blueprint, he_init: bool) -> MultiHead:
    network = kind(plan)
    for parameter in network.shared_parameters().values():
        if he_init and parameter.ndim > 1:
            torch.nn.init.kaiming_uniform_(parameter, nonlinearity="relu")
    return network


def _ticker(progress: Progress, bar: TaskID, task: int, steps: int) -> Callable[[], None]:
    """Moves the bar through a task. It stops at the task's end, since some methods fit several times."""
    places = (task + step / steps for step in range(1, steps + 1))
    return lambda: progress.update(bar, completed=next(places, None))


def configure(
    method: str, benchmark: Benchmark, preset: str | None, options: Mapping[str, Any]
) -> tuple[Settings, Method[Any]]:
    """Lay `options` over a preset, and share them out between the common settings and the method."""
    kind = find("method", method, METHODS)
    base = find("preset of this benchmark named", preset or next(iter(benchmark.presets)), benchmark.presets)
    options = {**base.methods.get(method, {}), **options}
    common = {key: value for key, value in options.items() if key in Settings.model_fields}
    own = {key: value for key, value in options.items() if key not in common}
    if unknown := [key for key in own if key not in kind.model_fields]:
        raise UsageError(
            f"{method} has no option {unknown[0]}. Its own options: {', '.join(kind.model_fields) or 'none'}."
        )
    try:
        settings, learner = Settings(**base.settings.model_dump() | common), kind(**own)
    except ValidationError as error:
        raise UsageError(f"A training setting is not valid ({first_problem(error)}).") from None
    if (settings.tasks or 0) > benchmark.length:
        raise UsageError(f"The benchmark has {benchmark.length} tasks, not {settings.tasks}. Ask for fewer.")
    return settings, learner
