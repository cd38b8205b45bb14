"""A recording in progress: appends tasks and stages to its manifest, and stores their blobs."""

import gc
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from pydantic import ValidationError
from torch import nn
from torch.utils.data import DataLoader

from kdrift_core.errors import UsageError, first_problem, is_out_of_memory
from kdrift_core.recording.data.tasks import StoredTask, TaskData, store_task
from kdrift_core.recording.model.runner import Forward
from kdrift_core.recording.model.weights import WeightWriter, dump_tensors, model_state
from kdrift_core.recording.plausibility import warn_about_stage, warn_about_task
from kdrift_core.recording.resuming.replay import Replay
from kdrift_core.recording.stages import StageWriter
from kdrift_core.recording.subnetworks import Impressions, Masks, store_impressions, store_masks
from kdrift_core.run.folder import RunFolder
from kdrift_core.run.manifest import Manifest
from kdrift_core.run.reader import Run

DEFAULT_BATCH = 128
MAX_BATCH = 65536


@dataclass(frozen=True)
class Options:
    """How the model is evaluated. The fields are arguments of `Recorder`."""

    forward: Forward | None
    masks: Masks | None
    batch_size: int | None
    all_columns: bool


@dataclass(frozen=True)
class NewStage:
    """What the user says of a stage."""

    ends: bool
    name: str | None = None
    task: int | None = None
    """The task that it ends or lies within, if that is known."""
    task_stated: bool = False
    """Whether the user said so, as opposed to the task being known by its data."""
    impressions: Impressions | None = None


@dataclass(frozen=True)
class Recording:
    """Each change gives a new one, so a call that fails leaves the old one as it was."""

    folder: RunFolder
    manifest: Manifest
    options: Options
    weights: WeightWriter
    replay: Replay | None = None
    given: dict[int, StoredTask] = field(default_factory=dict)
    """The tasks whose data this script has given."""

    @property
    def run(self) -> Run:
        """What has been recorded so far."""
        return Run(self.manifest, self.folder.blob_path)

    def with_task(self, data: TaskData, index: int | None = None) -> tuple["Recording", int]:
        """Add a task, unless a restarted script gives it again. Also returns its index, which may be given."""
        stored = store_task(self.folder, self.manifest, data)
        if self.replay and (index := self.replay.find_task(stored.task, index)) is not None:
            return replace(self, replay=replace(self.replay, task=index + 1), given=self.given | {index: stored}), index
        index = len(self.manifest.tasks)
        changes: dict[str, Any] = {"tasks": [*self.manifest.tasks, stored.task]}
        if index == 0 and self.options.batch_size is None and isinstance(data.test, DataLoader):
            changes["batch_size"] = min(data.test.batch_size or DEFAULT_BATCH, MAX_BATCH)
        manifest = checked_manifest(**dict(self.manifest) | changes)
        recording = replace(self, manifest=manifest, given=self.given | {index: stored})
        warn_about_task(recording.run)
        return recording, index

    def with_stage(self, model: nn.Module, stage: NewStage) -> "Recording":
        """Add a stage, unless a restarted script gives it again. Out of memory, it tries smaller batches."""
        self._require_model(model)
        batch_size = self.manifest.batch_size
        for size in (batch_size, batch_size, min(batch_size, 16), min(batch_size, 4)):
            try:
                return self._with_stage(model, stage, size)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                # The error itself holds the tensors of the failed pass.
                reason = str(error.__cause__ or error)
            gc.collect()
            torch.cuda.empty_cache()
        raise MemoryError(f"out of memory, even in small batches: {reason:.300}")

    def _with_stage(self, model: nn.Module, new: NewStage, batch_size: int) -> "Recording":
        manifest = self.manifest
        ended = len(manifest.task_ends)
        if not manifest.tasks:
            raise _no_task()
        writer = StageWriter(
            self.folder, manifest, model, self.options.forward, self.given, self._all_columns, batch_size
        )
        if self.replay:
            state = writer.weights_of_first_task()
            weights, _ = self.weights.write(state)
            if (index := self.replay.find_stage(weights, new.ends, new.task)) is not None:
                return replace(self, replay=replace(self.replay, stage=index + 1))
            if new.ends:
                self.replay.require_new_end(state, new.task, new.task_stated)
            else:
                self.replay.require_new_snapshot(state, new.task)
        if new.task not in (None, ended):
            raise UsageError(f"The next task to end has the index {ended}, not {new.task}. End the tasks in order.")
        if new.ends and len(manifest.tasks) <= ended:
            raise _no_task()

        evaluations = writer.evaluations()
        weights, ties = self.weights.write(writer.runner.whole.state())
        stage: dict[str, Any] = {
            "name": new.name or (f"M{ended + 1}" if new.ends else self._snapshot_name()),
            "ends_task": ended if new.ends else None,
            "classes": writer.classes,
            "weights": weights,
            "ties": ties,
            "logits": self.folder.add(dump_tensors(writer.logits)),
            "evaluations": evaluations,
            "diverged": writer.diverged,
        }
        if self.options.masks is not None:
            stage |= store_masks(self.folder, manifest, model, self.options.masks, ended + new.ends)
        if new.impressions is not None:
            stage["impressions"] = store_impressions(self.folder, manifest.tasks[: ended + 1], new.impressions)
        manifest = checked_manifest(**dict(manifest) | {"stages": [*manifest.stages, stage]})
        warn_about_stage(manifest, writer)
        return replace(self, manifest=manifest, replay=None)

    def _require_model(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise UsageError(f"The model is a {type(model).__name__}. Give the torch.nn.Module itself.")
        head = self.manifest.task_head
        if head is not None and head not in dict(model.named_modules()):
            children = [child for child, _ in model.named_children()]
            raise UsageError(f"The model has no submodule {head!r}. It has {children}.")
        model_state(model)

    @property
    def _all_columns(self) -> bool:
        """A domain predicts among all columns, unless the user has listed its classes, now or before a restart."""
        if self.manifest.scenario != "domain" or self.options.all_columns:
            return self.options.all_columns
        stages = self.manifest.stages[-1:]
        listed_before = any(stage.classes != list(range(stage.evaluations[0].width)) for stage in stages)
        return not listed_before and not any(task.classes_listed for task in self.given.values())

    def _snapshot_name(self) -> str:
        ends = self.manifest.task_ends
        step = len(self.manifest.stages) - (ends[-1] if ends else 0)
        return f"M{len(ends)}.{step}" if step else "M0"


def checked_manifest(**fields: Any) -> Manifest:
    """A manifest, or a `UsageError` that says why there can be none."""
    try:
        return Manifest(**fields)
    except ValidationError as error:
        raise UsageError(f"The run cannot be recorded: {first_problem(error)}.") from None


def _no_task() -> UsageError:
    return UsageError("There is no task to record: give `test=` and `train=`, or call declare_task first.")
