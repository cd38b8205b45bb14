"""Tells from the weights whether a model goes on from a recorded stage.

Training moves weights, and leaves them correlated with where it started. A new initialisation is not.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from kdrift_core.run.reader import Run

State = Mapping[str, Tensor]
Pairs = list[tuple[Tensor, Tensor]]


def goes_on_from_last_stage(run: Run, state: State) -> bool:
    """Whether each weight matrix resembles the last stage's, and no earlier task end is nearer."""
    last = len(run.manifest.stages) - 1
    pairs = _matrices(run, state, last)
    if not pairs or any(cosine_similarity(new, old, dim=0) < 0.5 for new, old in pairs if old.any()):
        return False
    earlier = {0, *run.manifest.task_ends} - {last}
    return all(_distance(pairs) < _distance(_matrices(run, state, stage)) for stage in earlier) and _distance(pairs) > 0


def is_unrelated(run: Run, state: State, stage: int) -> bool:
    """Whether the weight matrices are uncorrelated with a stage's. False where too few can be compared."""
    pairs = _matrices(run, state, stage)
    if sum(len(new) for new, _ in pairs) < 200:
        return False
    product = sum(float(new @ old) for new, old in pairs)
    new_norm, old_norm = (sum(float(side @ side) for side in sides) ** 0.5 for sides in zip(*pairs, strict=True))
    return product < 0.2 * new_norm * old_norm


def ended_task_with(run: Run, parameters: State) -> int | None:
    """The last task that ended with exactly these parameters, new layers and a `task_head` aside."""
    for task, stage in reversed(list(enumerate(run.manifest.task_ends))):
        pairs = _matrices(run, parameters, stage)
        if pairs and all(torch.equal(new, old) for new, old in pairs):
            return task
    return None


def _matrices(run: Run, state: State, stage: int) -> Pairs:
    """The flattened weight matrices that `state` and a stage both have, in the same shape."""
    recorded = run.state_dict(stage)
    head = f"{run.manifest.task_head}."
    return [
        (new.detach().cpu().float().flatten(), recorded[key].float().flatten())
        for key, new in state.items()
        if key in recorded
        and new.shape == recorded[key].shape
        and new.ndim > 1
        and new.is_floating_point()
        and not key.startswith(head)
    ]


def _distance(pairs: Pairs) -> float:
    """The mean squared difference. Stages of a growing network share different numbers of weights."""
    size = sum(len(new) for new, _ in pairs)
    return sum(float((new - old).square().sum()) for new, old in pairs) / size if size else float("inf")
