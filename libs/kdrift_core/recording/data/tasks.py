"""Stores one task: its test set, a sample of its training set, and its classes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from safetensors.torch import save

from kdrift_core.errors import TrainingDataError, UsageError, first_problem, warn
from kdrift_core.recording.capture.preserve_state import own_randomness
from kdrift_core.recording.data.samples import OtherPart
from kdrift_core.recording.data.sources import Batch, Source, open_source
from kdrift_core.recording.data.training_sample import draw, stray_labels
from kdrift_core.run.folder import RunFolder
from kdrift_core.run.manifest import Manifest
from kdrift_core.run.manifest_parts import Split, Task

CHUNK_BYTES = 32 * 2**20

ClassNames = Sequence[str] | Mapping[int, str]


@dataclass(frozen=True)
class TaskData:
    """What the user says of a task. The fields are arguments of `Recorder.end_task`."""

    test: Any
    train: Any
    classes: Iterable[int] | None = None
    class_names: ClassNames | None = None
    name: str | None = None


@dataclass(frozen=True)
class StoredTask:
    """A task whose data has been written, and what its data showed that the manifest does not hold."""

    task: Task
    other_parts: frozenset[OtherPart]
    """Of its test samples."""
    classes_listed: bool

    @property
    def order_known(self) -> bool:
        """Whether its classes are in the order of their output columns, should the output hold only them."""
        classes = self.task.classes
        return self.classes_listed or classes == list(range(classes[0], classes[0] + len(classes)))


@dataclass(frozen=True)
class _StoredSplit:
    split: Split
    labels: set[int]
    dtype: torch.dtype


def store_task(folder: RunFolder, manifest: Manifest, data: TaskData) -> StoredTask:
    """Write a task's data, and describe it. The manifest is left to the caller."""
    name = f"T{len(manifest.tasks) + 1}" if data.name is None else data.name
    listed = None if data.classes is None else [int(label) for label in data.classes]
    with own_randomness(data.test, data.train):
        source = open_source(data.test, f"The test data of {name}")
        test = _store_split(folder, source.batches(), f"The test data of {name}")
        _warn_if_random(source, name)
        if listed is not None and (strangers := test.labels - set(listed)):
            raise UsageError(
                f"The test data of {name} has the labels {sorted(strangers)[:10]}, which `classes` lacks. "
                "Give only this task's test samples, and list the labels as they are in the data."
            )
        train = None
        if data.train is not None:
            try:
                train = _store_training_sample(folder, manifest, data.train, name, test, listed)
            except UsageError as error:
                raise TrainingDataError(str(error)) from None
    classes = listed or sorted(test.labels | (train.labels if train else set()))
    try:
        task = Task(
            name=name,
            classes=classes,
            class_names=_names(classes, data.class_names),
            test=test.split,
            train=train.split if train else None,
        )
    except ValidationError as error:
        raise UsageError(f"Task {name!r} cannot be recorded: {first_problem(error)}.") from None
    return StoredTask(task, frozenset(source.other_parts), classes_listed=listed is not None)


def _store_training_sample(
    folder: RunFolder, manifest: Manifest, data: Any, name: str, test: _StoredSplit, listed: list[int] | None
) -> _StoredSplit:
    what = f"The training data of {name}"
    source = open_source(data, what)
    seen = Counter[int]()
    train = _store_split(folder, draw(source, set(listed or test.labels), seen), what)
    if listed is None and (untested := _untested_classes(manifest, name, seen, test.labels)):
        train = _store_split(folder, draw(source, test.labels | untested, Counter()), what)
    if train.split.shape != test.split.shape:
        raise UsageError(
            f"{what} has the shape {train.split.shape}, and the test data {test.split.shape}. "
            "Give the training data with the test transform."
        )
    if train.dtype.is_floating_point != test.dtype.is_floating_point:
        raise UsageError(
            f"{what} has the type {train.dtype}, and the test data {test.dtype}. "
            "Give the training data with the test transform."
        )
    return train


def _untested_classes(manifest: Manifest, name: str, seen: Counter[int], tested: set[int]) -> set[int]:
    """The task's classes that only its training data has. Replayed and stray samples are of other tasks."""
    untested = seen.keys() - tested
    if manifest.scenario == "domain":
        return untested
    untested -= {label for task in manifest.tasks for label in task.classes}
    if strays := untested & stray_labels(seen, tested):
        warn(
            f"The training data of {name} has a few samples of the labels {sorted(strays)[:10]}, which its test set "
            "lacks. They do not count as its classes. If they are, list the task's labels with `classes=`."
        )
    return untested - strays


def _names(classes: list[int], names: ClassNames | None) -> list[str]:
    if names is None:
        return [str(label) for label in classes]
    if not isinstance(names, Mapping) and len(names) == len(classes):
        return [str(name) for name in names]
    try:
        return [str(names[label]) for label in classes]
    except LookupError:
        raise UsageError(
            f"`class_names` has {len(names)} entries, and the task has the classes {classes[:20]}. "
            "Give one name for each class in that order, or the names by label."
        ) from None


def _store_split(folder: RunFolder, batches: Iterable[Batch], what: str) -> _StoredSplit:
    blobs: list[str] = []
    pending: list[torch.Tensor] = []
    labels, positions, kinds = [], [], set()

    def flush() -> None:
        if pending:
            blobs.append(folder.add(save({"x": torch.cat(pending).contiguous()})))
            pending.clear()

    for x, y, index in batches:
        kinds.add((tuple(x.shape[1:]), x.dtype))
        if len(kinds) > 1:
            raise UsageError(f"{what} has inputs of several shapes or types: {kinds}. Resize them to one.")
        if len(y):
            pending.append(x)
            labels.append(y)
            positions.append(index)
        if sum(part.numel() * part.element_size() for part in pending) >= CHUNK_BYTES:
            flush()
    flush()
    if not labels:
        raise UsageError(f"{what} has no samples of the task's classes. Check the data and `classes`.")
    y, index = np.concatenate(labels), np.concatenate(positions).astype(np.int64)
    blob = folder.add(save({"y": torch.from_numpy(y), "index": torch.from_numpy(index)}))
    shape, dtype = kinds.pop()
    split = Split(size=len(y), shape=list(shape), inputs=blobs, labels=blob)
    return _StoredSplit(split, set(y.tolist()), dtype)


def _warn_if_random(source: Source, name: str) -> None:
    if source.positions is None:
        return
    first, second = (next(source.batches(source.positions[:16]))[0] for _ in range(2))
    if not torch.equal(first.nan_to_num(), second.nan_to_num()):
        warn(
            f"The test inputs of {name} differ each time they are read: is an augmentation left in the test "
            "transform? One draw is recorded, so accuracies may differ from your own."
        )
