"""An open run: its data, its weights, and its networks once they have passed the logit check."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from kdrift_core.errors import InvalidRunError, KdriftError, LogitMismatchError, NotApplicableError
from kdrift_core.loading.validation import check_run
from kdrift_core.network.execute import Network, StepError
from kdrift_core.network.graph import parse_graph
from kdrift_core.network.precision import TOLERANCE, logits_agree, strict_float32
from kdrift_core.network.program import Program
from kdrift_core.planning.planner import AnalysisRequest, Planner
from kdrift_core.results import Result
from kdrift_core.run.config import masked
from kdrift_core.run.folder import RunFolder
from kdrift_core.run.manifest import Manifest, Split

Locate = Callable[[str], Path]
"""From a blob's SHA-256 to a local file with that content."""


def open_run(path: str | os.PathLike[str]) -> "Run":
    """Open a run folder, with credentials masked. Each blob is checked against its hash when it is first read."""
    folder = RunFolder(path)
    manifest = folder.read_manifest()
    check_run(manifest, folder)
    return Run(masked(manifest), cache(folder.verified_path))


class Samples:
    """A task's test set or training sample. Inputs stay on disk until they are asked for."""

    def __init__(self, split: Split, locate: Locate) -> None:
        self.size, self.shape = split.size, tuple(split.shape)
        self._blobs, self._locate = split.inputs, locate
        stored = _read(locate(split.labels), ["y", "index"])
        self.labels: np.ndarray = stored["y"].numpy().copy()
        self.index: np.ndarray = stored["index"].numpy().copy()
        """Each sample's position in the user's data set."""
        self._starts = np.cumsum([0, *(len(self._chunk(chunk)) for chunk in range(len(self._blobs)))])

    def inputs(self, sample: np.ndarray) -> Tensor:
        """The inputs at these positions, as the model received them."""
        chunks = np.searchsorted(self._starts, sample, side="right") - 1
        parts = [self._chunk(c)[sample[chunks == c] - self._starts[c]] for c in np.unique(chunks)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)[chunks.argsort(kind="stable").argsort()]

    def chunks(self, sample: np.ndarray, size: int) -> Iterator[Tensor]:
        """The same, `size` at a time."""
        return (self.inputs(sample[start : start + size]) for start in range(0, len(sample), size))

    def _chunk(self, chunk: int) -> Tensor:
        return _read(self._locate(self._blobs[chunk]), ["x"])["x"]


class Run:
    """A recorded run, ready for `analyze`. Tasks and stages go by index."""

    def __init__(self, manifest: Manifest, locate: Locate) -> None:
        self.manifest, self._locate = manifest, locate
        self.results: dict[AnalysisRequest, Result] = {}
        """What `analyze` has computed as a part of something else."""
        self._programs = lru_cache(8)(self._program)
        self._samples = lru_cache(64)(lambda task, split: Samples(getattr(manifest.tasks[task], split), locate))

    def __repr__(self) -> str:
        manifest = self.manifest
        return f"<Run {manifest.name!r}: {len(manifest.tasks)} tasks, {len(manifest.stages)} stages>"

    @cached_property
    def planner(self) -> Planner:
        """The run's units of work."""
        return Planner(self.manifest)

    def test(self, task: int) -> Samples:
        """A task's test set."""
        return self._samples(task, "test")

    def train(self, task: int) -> Samples | None:
        """A task's training sample, if one was recorded."""
        return self._samples(task, "train") if self.manifest.tasks[task].train else None

    def state_dict(self, stage: int, task: int | None = None, prefix: str = "") -> dict[str, Tensor]:
        """A stage's state under the user's own keys and types; with `task_head`, with that task's head."""
        places = {k: v for k, v in self.manifest.weight_blobs(task, stage).items() if k.startswith(prefix)}
        names = defaultdict(list)
        for blob, name in places.values():
            names[blob].append(name)
        stored = {blob: _read(self._locate(blob), wanted) for blob, wanted in names.items()}
        return {key: stored[blob][name] for key, (blob, name) in places.items()}

    def live_logits(self, task: int, stage: int) -> tuple[np.ndarray, Tensor]:
        """Test samples, and the logits that the user's own model gave them."""
        names = [f"sample.{task}", f"logits.{task}"]
        sample, logits = _read(self._locate(self.manifest.stages[stage].logits), names).values()
        return sample.numpy(), logits

    def masks(self, stage: int) -> dict[int, dict[str, Tensor]]:
        """By task and layer, the masks at a stage as they are stored: without the unused end of each axis."""
        return {
            task: {layer: _read(self._locate(blob), ["mask"])["mask"] for layer, blob in layers.items()}
            for task, layers in self.manifest.masks_at(stage).items()
        }

    def impressions(self, task: int, stage: int) -> tuple[Tensor, Tensor]:
        """The inputs that were crafted for an old task on the way to a stage, and their soft labels."""
        x, labels = _read(self._locate(self.manifest.stages[stage].impressions[task]), ["x", "labels"]).values()
        return x, labels

    def network(self, task: int, stage: int, device: torch.device) -> Network:
        """A stage's forward pass on a task, checked against the live model's logits."""
        manifest = self.manifest
        record, where = manifest.stages[stage], manifest.pair_name(task, stage)
        evaluation = record.evaluations[task]
        if record.diverged:
            raise NotApplicableError(f"Training had diverged at {record.name}: its output is not finite.")
        if evaluation.graph is None:
            raise NotApplicableError(f"The forward pass of {where} could not be captured: {evaluation.problem}.")
        constants = _read(self._locate(evaluation.constants)) if evaluation.constants else {}
        state = self.state_dict(stage, task)
        sample, live = (part[: manifest.batch_size] for part in self.live_logits(task, stage))
        x = self.test(task).inputs(np.asarray(sample))
        try:
            with strict_float32():
                program = self._programs(evaluation.graph, device)
                network = Network(program, state, constants, manifest.columns(task, stage))
                logits = network.logits(x, manifest.batch_size).cpu()
        except Exception as error:
            if isinstance(error, KdriftError | torch.cuda.OutOfMemoryError) and not isinstance(error, StepError):
                raise
            reason = error.reason if isinstance(error, StepError) else error
            raise InvalidRunError(
                f"The graph of {where} does not run on its weights and data ({reason}). Record the run again."
            ) from error
        if not logits_agree(logits, torch.as_tensor(live)):
            raise LogitMismatchError(
                f"The stored network of {where} is not the one that was recorded: its logits differ from the live "
                f"model's by more than {TOLERANCE:.1%}. Record the run again, and do not edit its files."
            )
        return network

    def _program(self, graph: str, device: torch.device) -> Program:
        return Program(parse_graph(self._locate(graph).read_bytes()), device)


def _read(path: Path, names: list[str] | None = None) -> dict[str, Tensor]:
    """Tensors of a safetensors file, mapped from disk."""
    try:
        with safe_open(path, framework="pt") as file:
            return {name: file.get_tensor(name) for name in (file.keys() if names is None else names)}
    except SafetensorError as error:
        raise InvalidRunError(
            f"Blob {path.name} is not a safetensors file ({error}). Copy the run's folder again, or record it again."
        ) from None
