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
from kdrift_core.numerics.shapes import size_in_bytes
from kdrift_core.recording.capture.preserve_state import own_randomness
from kdrift_core.recording.data.samples import OtherPart
from kdrift_core.recording.data.sources import Batch, DataReader, open_data
from kdrift_core.recording.data.training_sample import draw, stray_labels
from kdrift_core.run.folder import RunFolder
from kdrift_core.run.manifest import Manifest
from kdrift_core.run.manifest_parts import Split, Task

CHUNK_BYTES = 32 * 2**20

ClassNames = Sequence[str] | Mapping[int, str]


@dataclass(frozen=True)
class TaskData:
    """A task's data as the user gives it. The fields are arguments of `Recorder.end_task`."""

    test: Any
    train: Any
    classes: Iterable[int] | None = None
    class_names: ClassNames | None = None
    name: str | None = None


@dataclass(frozen=True)
class StoredTask:
    """A task whose data has been written, with some facts about it that the manifest does not keep."""

    task: Task
    other_parts: frozenset[OtherPart]
    """The parts of the test samples other than input and label."""
    classes_listed: bool
    """Whether the user gave `classes=`."""

    @property
    def order_known(self) -> bool:
        """Whether the classes' column order is known, for an output that has columns only for this task.

        It is known if the user listed the classes, or if their labels are consecutive.
        """
        classes = self.task.classes
        return self.classes_listed or classes == list(range(classes[0], classes[0] + len(classes)))


@dataclass(frozen=True)
class _StoredSplit:
    split: Split
    labels: set[int]
    dtype: torch.dtype


def store_task(folder: RunFolder, manifest: Manifest, data: TaskData) -> StoredTask:
    """Write a task's data as blobs, and return the task's record. The caller adds it to the manifest."""
    name = f"T{len(manifest.tasks) + 1}" if data.name is None else data.name
    listed = None if data.classes is None else [int(label) for label in data.classes]
    with own_randomness(data.test, data.train):
        reader = open_data(data.test, f"The test data of {name}")
        test = _store_split(folder, reader.batches(), f"The test data of {name}")
        _warn_if_random(reader, name)
        unlisted = set() if listed is None else test.labels - set(listed)
        if unlisted:
            raise UsageError(
                f"The test data of {name} has the labels {sorted(unlisted)[:10]}, which `classes` lacks. "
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
    return StoredTask(task, frozenset(reader.other_parts), classes_listed=listed is not None)


def _store_training_sample(
    folder: RunFolder, manifest: Manifest, data: Any, name: str, test: _StoredSplit, listed: list[int] | None
) -> _StoredSplit:
    what = f"The training data of {name}"
    reader = open_data(data, what)
    seen = Counter[int]()
    train = _store_split(folder, draw(reader, set(listed or test.labels), seen), what)
    untested = _untested_classes(manifest, name, seen, test.labels) if listed is None else set()
    if untested:
        # The first draw found classes that the test set lacks. Draw again, to include them.
        train = _store_split(folder, draw(reader, test.labels | untested, Counter()), what)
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
    """The task's classes that occur in its training data but not in its test set.

    Labels of earlier tasks come from replay, and rare labels from blurry task boundaries. Neither kind counts.
    """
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
    """Write the inputs in chunks of about `CHUNK_BYTES`, and the labels in one blob."""
    blobs: list[str] = []
    pending: list[torch.Tensor] = []
    labels = []
    positions = []
    kinds = set()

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
        if sum(map(size_in_bytes, pending)) >= CHUNK_BYTES:
            flush()
    flush()
    if not labels:
        raise UsageError(f"{what} has no samples of the task's classes. Check the data and `classes`.")
    y = np.concatenate(labels)
    index = np.concatenate(positions).astype(np.int64)
    blob = folder.add(save({"y": torch.from_numpy(y), "index": torch.from_numpy(index)}))
    shape, dtype = kinds.pop()
    split = Split(size=len(y), shape=list(shape), inputs=blobs, labels=blob)
    return _StoredSplit(split, set(y.tolist()), dtype)


def _warn_if_random(reader: DataReader, name: str) -> None:
    """Read the first test samples twice, and warn if they differ."""
    if reader.positions is None:
        return
    first, second = (next(reader.batches(reader.positions[:16]))[0] for _ in range(2))
    if not torch.equal(first.nan_to_num(), second.nan_to_num()):
        warn(
            f"The test inputs of {name} differ each time they are read: is an augmentation left in the test "
            "transform? One draw is recorded, so accuracies may differ from your own."
        )
