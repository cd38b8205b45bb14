"""Whether a run's forgetting is within a limit. What could not be measured never passes."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from kdrift_core.findings.verdict import chance, worst_stages
from kdrift_core.numerics.intervals import wilson
from kdrift_core.results.predictions import Performance
from kdrift_core.run.manifest import Manifest


class Gate:
    """Judges the tasks of these names, or all tasks, from the result of `performance`."""

    def __init__(self, manifest: Manifest, performance: Performance, names: Sequence[str] = ()) -> None:
        self._manifest = manifest
        self._performance = performance
        self._wanted = {manifest.task_index(name) for name in names} or set(range(len(manifest.tasks)))
        self._trained = sorted(task for task, _ in worst_stages(manifest, performance) if task in self._wanted)

    @property
    def forgetting(self) -> float:
        """The mean drop at the last stage. For all tasks it is the metric `forgetting`, unless a snapshot is last."""
        return float(self._performance["drop"][-1, self._trained].mean()) if self._trained else math.nan

    def failures(self, limit: float) -> list[str]:
        """A sentence for each reason not to pass."""
        stages, tasks = self._manifest.stages, self._manifest.tasks
        for stage, diverged in zip(stages, self._performance["diverged"], strict=True):
            if stage.diverged or diverged:
                return [f"Training diverged at {stage.name}."]
        abilities = list(self._abilities())
        if not self._trained and not abilities:
            return ["Nothing was measured: that takes a task that was learned, and a later stage."]
        found = [reason for task in self._trained if (reason := self._why_not_judged(task))]
        if _above(self.forgetting, limit):
            found.append(f"The mean forgetting is {100 * self.forgetting:.2f} points.")
        for task, accuracy in abilities:
            best = int(np.nanargmax(accuracy[:-1]))
            had = f"{tasks[task].name} had {accuracy[best]:.1%} at {stages[best].name}"
            if np.isnan(accuracy[-1]):
                found.append(f"{had}, and has no accuracy at {stages[-1].name}.")
            elif _above(accuracy[best] - accuracy[-1], limit):
                found.append(f"{had}, and has {accuracy[-1]:.1%} at {stages[-1].name}.")
        return found

    def _why_not_judged(self, task: int) -> str | None:
        manifest, record = self._manifest, self._manifest.tasks[task]
        if np.isnan(self._performance["drop"][-1, task]):
            return f"{record.name} has no accuracy at {manifest.stages[-1].name}."
        if len(manifest.allowed_classes(task, len(manifest.stages) - 1)) < 2:
            return f"{record.name} has one class to choose from, so it cannot get a sample wrong."
        accuracy = self._performance["accuracy"][manifest.task_ends[task], task]
        lowest, _ = wilson(np.arange(record.test.size) < round(accuracy * record.test.size))
        if lowest <= chance(manifest, task):
            return (
                f"{record.name} had nothing to lose: {accuracy:.1%} of {record.test.size} test samples "
                "after its training is not clearly above chance."
            )
        return None

    def _abilities(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each task that has not ended and that the model could do at an earlier stage, with its accuracy by stage.

        They stay out of the mean. An untrained head wanders about chance, which is neither a loss nor a success.
        """
        manifest = self._manifest
        # Ahead of its training a task is scored among its own classes, as for forward transfer.
        accuracies = self._performance["accuracy_given_task" if manifest.scenario == "class" else "accuracy"]
        for task in sorted(self._wanted - set(range(len(manifest.task_ends)))):
            guessing = 1 / len(manifest.tasks[task].classes)
            if guessing < 1 and (accuracies[:-1, task] >= min(2 * guessing, (1 + guessing) / 2)).any():
                yield task, accuracies[:, task]


def _above(drop: float, limit: float) -> bool:
    """A drop of exactly the limit passes, however the subtraction was rounded."""
    return drop > limit + 1e-12
