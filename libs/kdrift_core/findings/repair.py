"""`repair(run)`: a checkpoint that has forgotten less, ready to load into the user's own model."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from safetensors.torch import load
from torch import Tensor

from kdrift_core.engine import analyze
from kdrift_core.errors import KdriftError
from kdrift_core.results.repair import (
    CHECKPOINT,
    REPAIR,
    Repair,
    cautions,
    head_key,
    loss_sentence,
    repaired_file,
    tasks_over_limit,
)
from kdrift_core.run.reader import Run


class HarmError(KdriftError):
    """A repair that kept to the limits on held-out training samples, and breaks them on test samples."""


@dataclass(frozen=True)
class Repaired:
    """The chosen remedy and its weights. If no remedy helps, `remedy` is None and the weights are the last stage's."""

    remedy: str | None
    tasks: list[str]
    before: list[float]
    after: list[float]
    """Like `before`, each task's accuracy on its whole test set."""
    samples: int
    """How many training samples were read."""
    cautions: list[str]
    """Sentences that name each loss of more than five points, and any reason to doubt the choice."""
    result: Repair = field(repr=False, compare=False)
    """The whole result of the analysis, with every remedy that was tried."""
    _run: Run = field(repr=False, compare=False)

    @cached_property
    def state_dict(self) -> dict[str, Tensor]:
        """The weights, under the user's own keys and types."""
        content = repaired_file(self.result, CHECKPOINT)
        return load(content) if content else self._run.state_dict(len(self._run.manifest.stages) - 1)

    @cached_property
    def heads(self) -> list[dict[str, Tensor]]:
        """The state dict of each ended task's own head, if the run was recorded with `task_head`."""
        manifest = self._run.manifest
        if manifest.task_head is None:
            return []
        prefix = f"{manifest.task_head}."
        heads = []
        for task, end in enumerate(manifest.task_ends):
            content = repaired_file(self.result, head_key(task))
            head = load(content) if content else self._run.state_dict(end, prefix=prefix)
            heads.append(head if content else {key.removeprefix(prefix): value for key, value in head.items()})
        return heads


def repair(
    run: Run,
    *,
    samples_per_class: int | None = None,
    remedy: str | None = None,
    max_harm: float | None = None,
    **params: Any,
) -> Repaired:
    """Try the remedies that apply to the last stage, and choose one on held-out training samples.

    `samples_per_class` limits the training samples that are read. `remedy` names the only one to try. `max_harm` is
    the most accuracy that any task may lose, in percentage points. Other arguments go to `analyze`.

    Test samples never decide between remedies. But if they show that the chosen one leaves a task near chance or
    exceeds `max_harm`, this raises `HarmError`.
    """
    given: dict[str, Any] = {"samples_per_class": samples_per_class, "remedy": remedy, "max_harm": max_harm}
    result = analyze(run, REPAIR, **{name: value for name, value in given.items() if value is not None}, **params)
    tasks = [task.name for task in run.manifest.tasks[: len(result["before"])]]
    if harmed := tasks_over_limit(result):
        losses = " ".join(loss_sentence(result, task, tasks[task]) for task in harmed)
        limit = "ends near chance" if max_harm is None else f"ends near chance or loses over {max_harm:g} points"
        raise HarmError(
            f"With the remedy {result['remedy']}, a task {limit} on its test set, which the "
            f"{result['held_out_samples'].sum():,} held-out training samples did not show. {losses} "
            "Allow more samples, name another remedy, or change the limit on harm."
        )
    return Repaired(
        remedy=result["remedy"] if result["helps"] else None,
        tasks=tasks,
        before=result["before"].tolist(),
        after=result["after"].tolist(),
        samples=int(result["samples"].sum()),
        cautions=cautions(result, tasks),
        result=result,
        _run=run,
    )
