"""Checks that a run's blobs hold what its manifest says. It reads headers, labels and graphs, not weights.

However often a manifest names a blob, the blob is read once for each role, and little of it is kept.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from operator import le
from typing import NamedTuple

import numpy as np

from kdrift_core import limits
from kdrift_core.errors import InvalidRunError
from kdrift_core.limits import LimitError, require_at_most
from kdrift_core.loading.safetensors_header import Blobs, Entry, TensorFile, refuse
from kdrift_core.network.graph import check_graph_size, parse_graph
from kdrift_core.run.consistency import allowed_counts
from kdrift_core.run.manifest import Manifest
from kdrift_core.run.manifest_parts import Split, Task


def check_run(manifest: Manifest, blobs: Blobs) -> None:
    """Raise `InvalidRunError` with the cause if a run is incomplete, inconsistent or over a limit."""
    try:
        checker = _Checker(manifest, blobs)
        for task in manifest.tasks:
            checker.split(task, task.test, f"the test set of {task.name}")
            if task.train:
                checker.split(task, task.train, f"the training sample of {task.name}")
        checker.weights()
        checker.logits()
        checker.graphs()
        checker.masks()
        checker.impressions()
    except LimitError as error:
        raise InvalidRunError(f"The run is too large: {error}. {limits.RECORD_LESS}") from None


class _Reads(NamedTuple):
    """The tensors that a graph reads, by number."""

    body: np.ndarray
    head: np.ndarray
    """Those of the `task_head`."""
    constants: np.ndarray


class _Checker:
    def __init__(self, manifest: Manifest, blobs: Blobs) -> None:
        self.manifest, self.blobs = manifest, blobs
        self.sizes = {blob: self._size(blob) for blob in manifest.blobs()}
        self.json_bytes = 0
        for graph in {evaluation.graph for stage in manifest.stages for evaluation in stage.evaluations.values()}:
            if graph is not None:
                check_graph_size(self.sizes[graph])
                self._count_json(self.sizes[graph])
        self.numbers: dict[str, int] = {}
        self.chunks: dict[str, Entry] = {}
        self.labels: dict[str, tuple[np.ndarray, set[int]]] = {}
        self.reads, self.constants = cache(self._reads), cache(self._constants)

    def _size(self, blob: str) -> int:
        return self.blobs.size(blob) or refuse(f"blob {blob} is missing or empty")

    def _count_json(self, size: int) -> None:
        self.json_bytes += size
        require_at_most(self.json_bytes, limits.MAX_JSON_BYTES, "bytes of graphs and safetensors headers")

    def _open(self, blob: str) -> TensorFile:
        file = TensorFile(self.blobs, blob, self.sizes[blob])
        self._count_json(file.header_bytes)
        return file

    def split(self, task: Task, split: Split, what: str) -> None:
        for blob in split.inputs:
            if blob not in self.chunks:
                self.chunks[blob] = self._open(blob).entry("x", what)
        chunks = [self.chunks[blob] for blob in split.inputs]
        if any(not x.shape or x.shape[1:] != split.shape or x.dtype != chunks[0].dtype for x in chunks):
            refuse(f"the inputs of {what} are not all of one type and of the shape {split.shape}")
        if 0 in split.shape:
            refuse(f"the inputs of {what} hold no values")
        if split.labels not in self.labels:
            file = self._open(split.labels)
            lengths = {file.length(name, what) for name in ("y", "index")}
            self.labels[split.labels] = np.unique(file.integers("y", what)), lengths
        labels, lengths = self.labels[split.labels]
        if {sum(x.shape[0] for x in chunks), *lengths} != {split.size}:
            refuse(f"{what} should have {split.size} inputs and as many labels")
        if (strangers := np.setdiff1d(labels, task.classes, assume_unique=True)).size:
            refuse(f"{what} has the label {strangers[0]}, which is not one of the task's classes")

    def weights(self) -> None:
        wanted: dict[str, list[tuple[str, list[str]]]] = defaultdict(list)
        for stage in self.manifest.stages:
            for blob, keys in stage.weights.items():
                wanted[blob].append((f"the state of {stage.name}", keys))
            if not set(stage.ties.values()) <= {key for keys in stage.weights.values() for key in keys}:
                refuse(f"the state of {stage.name} ties a key to one that it lacks")
        for blob, states in wanted.items():
            file = self._open(blob)
            for what, keys in states:
                for key in keys:
                    file.entry(key, what)

    def logits(self) -> None:
        manifest, counts = (
            self.manifest,
            list(allowed_counts(self.manifest.scenario, self.manifest.tasks, self.manifest.stages)),
        )
        wanted, pair = defaultdict(list), manifest.pair_name
        for index, record in enumerate(manifest.stages):
            wanted[record.logits].append(index)
        for blob, stages in wanted.items():
            file = self._open(blob)
            last = {task: stage for stage in stages for task in counts[stage]}
            logits = {task: file.entry(f"logits.{task}", pair(task, stage)) for task, stage in last.items()}
            samples = file.summaries({f"sample.{task}": pair(task, stage) for task, stage in last.items()})
            for stage, task in ((index, task) for index in stages for task in counts[index]):
                sample, size = samples[f"sample.{task}"], manifest.tasks[task].test.size
                if logits[task].dtype != "F32" or logits[task].shape != [sample.size, counts[stage][task]]:
                    refuse(f"the logits of {pair(task, stage)} do not match its samples and classes")
                whole = sample.counts_up and sample.size == size
                needs_all = manifest.stages[stage].evaluations[task].live == "all"
                if sample.lowest < 0 or sample.highest >= size or (needs_all and not whole):
                    refuse(f"the logits of {pair(task, stage)} are not those of its test set")

    def graphs(self) -> None:
        manifest, ends = self.manifest, self.manifest.task_ends
        heads: dict[int, np.ndarray] = {}
        proven: set[tuple[str, str | None]] = set()
        for index, stage in enumerate(manifest.stages):
            state = _members(self._numbered([*(key for keys in stage.weights.values() for key in keys), *stage.ties]))
            if manifest.task_head and stage.ends_task is not None:
                heads[index] = state
            for task, evaluation in stage.evaluations.items():
                if evaluation.graph is None:
                    continue
                reads, constants = self.reads(evaluation.graph), self.constants(evaluation.constants)
                pairs = [(reads.body, state), (reads.head, heads.get(ends[task], state) if task < len(ends) else state)]
                if len(reads.constants) and (evaluation.graph, evaluation.constants) not in proven:
                    proven.add((evaluation.graph, evaluation.constants))
                    pairs.append((reads.constants, _members(constants)))
                for read, held in pairs:
                    if not held[read].all():
                        lacking = list(self.numbers)[read[held[read].argmin()]]
                        refuse(f"the graph of {manifest.pair_name(task, index)} reads {lacking!r}, which the run lacks")

    def masks(self) -> None:
        entry = cache(lambda blob: self._open(blob).entry("mask", "a task's mask"))
        for stage in self.manifest.stages:
            for task, layers in stage.masks.items():
                for layer, blob in layers.items():
                    if blob is None:
                        continue
                    mask, shape = entry(blob), stage.mask_shapes.get(layer, [])
                    fits = 0 < len(shape) == len(mask.shape) and all(map(le, mask.shape, shape))
                    if mask.dtype != "BOOL" or not fits or 0 in mask.shape:
                        what = f"the mask {layer!r} of {self.manifest.tasks[task].name} at {stage.name}"
                        refuse(f"{what} is not boolean, or does not fit the shape of its layer")

    def impressions(self) -> None:
        entries = cache(lambda blob: [*map(self._open(blob).entry, ("x", "labels"), ["a set of impressions"] * 2)])
        for stage in self.manifest.stages:
            for index, blob in stage.impressions.items():
                task, (x, labels) = self.manifest.tasks[index], entries(blob)
                count = x.shape[0] if x.shape else 0
                wanted = [count, *task.test.shape], [count, len(task.classes)]
                if not count or (x.shape, labels.shape) != wanted or {x.dtype, labels.dtype} != {"F32"}:
                    refuse(f"the impressions of {task.name} at {stage.name} do not match its inputs and classes")
                require_at_most(count, limits.MAX_IMPRESSIONS, "impressions of a task at a stage")

    def _reads(self, blob: str) -> _Reads:
        graph, head = parse_graph(self.blobs.read(blob, 0, self.sizes[blob])), self.manifest.task_head
        state = dict.fromkeys(graph.keys("parameter", "buffer"))
        own = {key: None for key in state if head and key.startswith(f"{head}.")}
        return _Reads(*map(self._numbered, ([key for key in state if key not in own], own, graph.keys("constant"))))

    def _constants(self, blob: str | None) -> np.ndarray:
        return self._numbered(self._open(blob).entries if blob else ())

    def _numbered(self, names: Iterable[str]) -> np.ndarray:
        """Tensors' names as numbers, which are small to keep and quick to compare."""
        names, numbers = list(names), self.numbers
        require_at_most(max(map(len, names), default=0), limits.MAX_TENSOR_NAME, "characters in a tensor's name")
        found = np.array([numbers.setdefault(name, len(numbers)) for name in names], dtype=np.int32)
        require_at_most(len(numbers), limits.MAX_TENSORS, "tensors of different names")
        return found


def _members(numbers: np.ndarray) -> np.ndarray:
    held = np.zeros(limits.MAX_TENSORS, dtype=bool)
    held[numbers] = True
    return held
