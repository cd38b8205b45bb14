"""Stores one task: its test set, a sample of its training set, and its classes."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from safetensors.torch import save

from kdrift_core.errors import RecordingWarning, TrainingDataError, UsageError, first_problem
from kdrift_core.network.keep import own_randomness
from kdrift_core.run.folder import RunFolder
from kdrift_core.run.manifest import Manifest, Split, Task
from kdrift_core.run.sources import Batch, Source, open_source
from kdrift_core.sampling import balanced_sample

TRAIN_SAMPLE = 2000
CHUNK_BYTES = 32 * 2**20

ClassNames = Sequence[str] | Mapping[int, str]


def store_task(
    folder: RunFolder,
    manifest: Manifest,
    test: Any,
    train: Any,
    classes: Iterable[int] | None,
    class_names: ClassNames | None,
    name: str | None,
) -> Task:
    """Write a task's data, and describe it. The manifest is left to the caller."""
    name = f"T{len(manifest.tasks) + 1}" if name is None else name
    given = None if classes is None else [int(label) for label in classes]
    with own_randomness(test, train):
        source = open_source(test, f"The test data of {name}")
        test_split, labels = _store_split(folder, source.batches(), f"The test data of {name}")
        _warn_if_random(source, name)
        if given is not None and (strangers := labels - set(given)):
            raise UsageError(
                f"The test data of {name} has the labels {sorted(strangers)[:10]}, which `classes` lacks. "
                "Give only this task's test samples, and list the labels as they are in the data."
            )
        train_split = None
        if train is not None:
            own = labels if given is None else set(given)
            earlier = {label for task in manifest.tasks for label in task.classes}
            replayed = set() if manifest.scenario == "domain" else earlier - own
            what = f"The training data of {name}"
            sample = _train_sample(train, what, own, replayed, closed=given is not None)
            train_split, train_labels = _store_split(folder, sample, what)
            labels |= train_labels
            if train_split.shape != test_split.shape:
                raise TrainingDataError(
                    f"{what} has the shape {train_split.shape}, and the test data {test_split.shape}. "
                    "Give the training data with the test transform."
                )
    chosen = sorted(labels) if given is None else given
    try:
        names = _names(chosen, class_names)
        return Task(name=name, classes=chosen, class_names=names, test=test_split, train=train_split)
    except ValidationError as error:
        raise UsageError(f"Task {name!r} cannot be recorded: {first_problem(error)}.") from None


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


def _train_sample(train: Any, what: str, own: set[int], replayed: set[int], closed: bool) -> Iterator[Batch]:
    try:
        yield from _balanced(open_source(train, what), own, replayed, closed)
    except UsageError as error:
        raise TrainingDataError(str(error)) from None


def _balanced(source: Source, own: set[int], replayed: set[int], closed: bool) -> Iterator[Batch]:
    """A class-balanced sample, read in a seeded order and only as far as needed."""
    order = None if source.positions is None else np.random.default_rng(0).permutation(source.positions)
    quota, taken = -(-TRAIN_SAMPLE // len(own)), Counter[int]()
    passed: list[tuple[int, int]] = []
    for x, y, positions in source.batches(order):
        keep = np.zeros(len(y), dtype=bool)
        for row, label in enumerate(y.tolist()):
            if label in replayed or (closed and label not in own):
                continue
            if taken[label] < quota and taken.total() < TRAIN_SAMPLE:
                keep[row] = True
                taken[label] += 1
            elif order is not None:
                passed.append((positions[row], label))
        yield x[torch.from_numpy(keep)], y[keep], positions[keep]
        if taken.total() == TRAIN_SAMPLE:
            return
    if passed:
        # Some classes ran out, so the others make up the number.
        positions, labels = np.array(passed).T
        yield from source.batches(positions[balanced_sample(labels, TRAIN_SAMPLE - taken.total())])


def _store_split(folder: RunFolder, batches: Iterable[Batch], what: str) -> tuple[Split, set[int]]:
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
    return Split(size=len(y), shape=list(kinds.pop()[0]), inputs=blobs, labels=blob), set(y.tolist())


def _warn_if_random(source: Source, name: str) -> None:
    if source.positions is None:
        return
    first, second = (next(source.batches(source.positions[:16]))[0] for _ in range(2))
    if not torch.equal(first.nan_to_num(), second.nan_to_num()):
        warnings.warn(
            f"The test inputs of {name} differ each time they are read: is an augmentation left in the test "
            "transform? One draw is recorded, so accuracies may differ from your own.",
            RecordingWarning,
            stacklevel=2,
        )
