"""Stores one stage: for each task, the graph and the live logits that prove it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kdrift_core.errors import CaptureError, KdriftError, RecordingWarning, UsageError
from kdrift_core.network.capture import FIXED_BATCH, LiveModel, capture
from kdrift_core.network.precision import diverged
from kdrift_core.run.folder import RunFolder
from kdrift_core.run.manifest import Evaluation, Manifest, allowed_classes
from kdrift_core.run.outputs import class_columns, output_logits, require_logits
from kdrift_core.run.reader import Run
from kdrift_core.run.weights import dump_tensors, model_state
from kdrift_core.sampling import balanced_sample

Forward = Callable[[Any, Tensor, int], Any]
CHECK_SAMPLES = 5


@dataclass
class StageWriter:
    """Evaluates the model, as it is now, on the tasks of a manifest."""

    folder: RunFolder
    manifest: Manifest
    model: nn.Module
    forward: Forward
    unordered: set[int]
    """Tasks whose labels say nothing about the order of their columns."""
    all_columns: bool
    """Whether every output column is an allowed class."""
    logits: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.run = Run(self.manifest, self.folder.blob_path)
        self.current = min(len(self.manifest.task_ends), len(self.manifest.tasks) - 1)
        tasks = self.manifest.tasks[: self.current + 1]
        self.classes = list(dict.fromkeys(label for task in tasks for label in task.classes))

    def evaluations(self) -> dict[int, Evaluation]:
        """One for each task so far, and for each declared one that the model can already run."""
        found = {task: self.evaluate(task) for task in range(self.current + 1)}
        for task in range(self.current + 1, len(self.manifest.tasks)):
            with suppress(UsageError):
                found[task] = self.evaluate(task)
        return found

    @property
    def diverged(self) -> bool:
        """Whether the logits of a task so far are not finite."""
        return any(diverged(self.logits[f"logits.{task}"]) for task in range(self.current + 1))

    def evaluate(self, task: int) -> Evaluation:
        """Capture the forward pass on one task. Where that fails, the live logits of its test set stand in."""
        manifest, test = self.manifest, self.run.test(task)
        order = np.resize(np.random.default_rng(0).permutation(test.size), CHECK_SAMPLES + FIXED_BATCH)
        sample, spare = np.split(order, [CHECK_SAMPLES])
        x, live = test.inputs(sample), self._live(task)
        with self._own_head(task):
            output = live(x)
            width = output.shape[1]
            if self.all_columns and task == 0 and width > max(self.classes):
                self.classes = list(range(width))
            related = [task] if manifest.scenario == "task" else range(task + 1)
            allowed = self._allowed(task)
            columns = class_columns(manifest, task, allowed, width, self.unordered.isdisjoint(related))
            picked = columns or allowed

            @cache
            def batch_logits(start: int) -> Tensor:
                return live(test.inputs(np.arange(start, min(start + manifest.batch_size, test.size))))[:, picked]

            def whole() -> Iterator[tuple[Tensor, Tensor]]:
                for index, inputs in enumerate(test.chunks(np.arange(test.size), manifest.batch_size)):
                    yield inputs, batch_logits(index * manifest.batch_size)

            logits, graph, constants, problem, everything = output[:, picked], None, None, None, True
            try:
                found = capture(live, picked, test.inputs(spare), (x, logits), whole)
            except Exception as error:  # A model that runs but cannot be traced must not stop training.
                problem = str(error) if isinstance(error, CaptureError) else f"tracing it raised {error!r}"[:500]
            else:
                require_logits(found.graph, manifest.tasks[task].name)
                graph, everything = self.folder.add(found.graph.dump()), found.graph.coupled
                constants = self.folder.add(dump_tensors(found.constants)) if found.constants else None
            if everything:
                sample, logits = np.arange(test.size), torch.cat([part for _, part in whole()])
        self.logits |= {f"sample.{task}": torch.from_numpy(sample), f"logits.{task}": logits}
        kept = "all" if everything else "check"
        return Evaluation.model_validate(
            {
                "graph": graph,
                "constants": constants,
                "width": width,
                "columns": columns,
                "live": kept,
                "problem": problem,
            }
        )

    def warn_if_at_chance(self, task: int, evaluation: Evaluation) -> None:
        """A task that was just trained and scores as a coin does was probably recorded wrongly."""
        test, allowed = self.run.test(task), self._allowed(task)
        sample = balanced_sample(test.labels, 100)
        own = self.manifest.tasks[task].classes
        if len(sample) < 20 or len(own) < 2:
            return
        live = self._live(task)
        logits = torch.cat([live(x) for x in test.chunks(sample, min(self.manifest.batch_size, 50))])
        predicted = np.array(allowed)[logits[:, evaluation.columns or allowed].argmax(dim=1).numpy()]
        accuracy, chance = (predicted == test.labels[sample]).mean(), 1 / len(own)
        if accuracy <= chance + 1.5 * np.sqrt(chance * (1 - chance) / len(sample)):
            warnings.warn(
                f"{self.manifest.tasks[task].name} scores {accuracy:.0%} right after its training, which is near "
                "chance or below. If your own evaluation is better, check the class order (`classes=`) and "
                "that the test inputs have the training normalisation.",
                RecordingWarning,
                stacklevel=2,
            )

    def _allowed(self, task: int) -> list[int]:
        return allowed_classes(self.manifest.scenario, self.manifest.tasks[task].classes, self.classes)

    def _live(self, task: int) -> LiveModel:
        def forward(x: Tensor) -> Tensor:
            samples = len(x)
            try:
                output = self.forward(self.model, x, task)
            except (KdriftError, torch.cuda.OutOfMemoryError):
                raise
            except Exception as error:
                raise UsageError(
                    f"The model fails on the test inputs of {self.manifest.tasks[task].name} ({error!r}). "
                    "Give the inputs as the model takes them, after their transforms. If it needs more than "
                    "`model(x)`, give `forward=lambda model, x, task: ...`, with all three arguments."
                ) from error
            return output_logits(output, self.manifest.scenario, task, samples, len(self._allowed(task)))

        return LiveModel(self.model, forward, lambda: model_state(self.model))

    @contextmanager
    def _own_head(self, task: int) -> Iterator[None]:
        """With `task_head`, put the tensors that an earlier task ended with into the head for a while."""
        head, ends = self.manifest.task_head, self.manifest.task_ends
        replaced = []
        try:
            if head is not None and task < len(ends):
                for key, tensor in self.run.state_dict(ends[task], prefix=f"{head}.").items():
                    path, _, name = key.rpartition(".")
                    module = self.model.get_submodule(path)
                    slots: dict[str, Any] = module._parameters if name in module._parameters else module._buffers
                    present = slots.get(name)
                    if present is None:
                        raise UsageError(f"The head no longer has {key}. `task_head` needs heads of one kind.")
                    replaced.append((slots, name, present))
                    tensor = tensor.to(present.device, copy=True)
                    slots[name] = nn.Parameter(tensor, False) if slots is module._parameters else tensor
            yield
        finally:
            for slots, name, present in replaced:
                slots[name] = present
