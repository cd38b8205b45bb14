"""Stores each task's masks, and its impressions: the synthetic inputs that a method makes to replay an old task."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from kdrift_core import limits
from kdrift_core.errors import UsageError
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.recording.capture.preserve_model import preserved_model
from kdrift_core.recording.model.weights import dump_tensors
from kdrift_core.run.folder import RunFolder
from kdrift_core.run.manifest import Manifest
from kdrift_core.run.manifest_parts import Task

Masks = Callable[[Any, int], Mapping[str, Any]]
Impressions = Mapping[int, tuple[Any, Any]]

GATE_THRESHOLD = 0.5
"""A unit or weight with a soft mask counts as used if its gate is above this value."""
KEPT_IMPRESSIONS = 200
_SUM_TOLERANCE = 0.02
"""How far from 1 the probabilities of a soft label may sum."""


def store_masks(folder: RunFolder, manifest: Manifest, model: nn.Module, masks: Masks, ended: int) -> dict[str, Any]:
    """Write the masks of the first `ended` tasks, and return a new stage's `mask_shapes` and `masks`."""
    before = manifest.masks_at(len(manifest.stages) - 1)
    shapes: dict[str, list[int]] = {}
    changed: dict[int, dict[str, str]] = {}
    for task in range(ended):
        name = manifest.tasks[task].name
        earlier = before.get(task, {})
        given = _call_masks(model, masks, task, name)
        for layer, mask in given.items():
            shape = shapes.get(layer, list(mask.shape))
            if len(shape) != mask.ndim:
                raise UsageError(
                    f"The mask {layer!r} of {name} has the shape {list(mask.shape)}, and an earlier task's {shape}. "
                    "Mask a layer by unit or by weight, in the same way for all tasks."
                )
            shapes[layer] = list(map(max, shape, mask.shape))
        blobs = {layer: folder.add(dump_tensors({"mask": _trimmed(mask)})) for layer, mask in given.items()}
        # A layer that had a mask before and has none now gets None, which marks its mask as removed.
        current: dict[str, Any] = dict.fromkeys(earlier) | blobs
        if differing := {layer: blob for layer, blob in current.items() if blob != earlier.get(layer)}:
            changed[task] = differing
    return {"mask_shapes": shapes, "masks": changed}


def _call_masks(model: nn.Module, masks: Masks, task: int, name: str) -> dict[str, Tensor]:
    """Call the user's `masks` function for one task, without letting it change the model. Returns boolean masks."""
    with preserved_model(model), torch.no_grad():
        model.eval()
        try:
            given = masks(model, task)
        except Exception as error:
            raise UsageError(
                f"`masks(model, {task})` failed for {name} ({type(error).__name__}: {error}). It is called at every "
                "stage, for every task that has ended."
            ) from error
        if not isinstance(given, Mapping) or not all(isinstance(layer, str) for layer in given):
            raise UsageError(
                f"`masks` gave a {type(given).__name__} for {name} that does not map layer names to masks. "
                "Return a dict such as {'fc1': mask}."
            )
        return {layer: _as_boolean(mask, f"The mask {layer!r} of {name}") for layer, mask in given.items()}


def _as_boolean(given: Any, what: str) -> Tensor:
    mask = _tensor(given, what)
    if not 0 < mask.ndim <= limits.MAX_RANK or not mask.numel():
        raise UsageError(f"{what} has the shape {list(mask.shape)}. Give one entry for each unit, or for each weight.")
    if mask.dtype == torch.bool:
        return mask.clone()
    # NaN is accepted and counts as unused, since a diverged training is not a mistake in the call.
    if ((mask < 0) | (mask > 1)).any():
        raise UsageError(f"{what} has values outside 0 to 1. Give the gates themselves, not their scores.")
    return mask > GATE_THRESHOLD


def _trimmed(mask: Tensor) -> Tensor:
    """The mask without the unused end of each axis. So its blob stays the same when the layer grows."""
    for axis in range(mask.ndim):
        used = mask.movedim(axis, 0).reshape(mask.shape[axis], -1).any(dim=1).nonzero()
        mask = mask.narrow(axis, 0, int(used[-1]) + 1 if len(used) else 1)
    return mask


def store_impressions(folder: RunFolder, tasks: list[Task], impressions: Impressions) -> dict[int, str]:
    """Write a class-balanced sample of the impressions of some of the ended `tasks`, and return their blobs."""
    if not isinstance(impressions, Mapping):
        raise UsageError(f"`impressions` is a {type(impressions).__name__}. Give {{task index: (x, soft_labels)}}.")
    blobs = {}
    for key, pair in impressions.items():
        if not hasattr(key, "__index__") or not 0 <= operator.index(key) < len(tasks):
            raise UsageError(f"`impressions` has the key {key!r}. Use an ended task's index, 0 to {len(tasks) - 1}.")
        index = operator.index(key)
        x, labels = _checked_pair(pair, tasks[index])
        if len(x):
            kept = balanced_sample(labels.argmax(dim=1).numpy(), KEPT_IMPRESSIONS)
            blobs[index] = folder.add(dump_tensors({"x": x[kept].float(), "labels": labels[kept]}))
    return blobs


def _checked_pair(pair: Any, task: Task) -> tuple[Tensor, Tensor]:
    what = f"The impressions of {task.name}"
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise UsageError(f"{what} are not a pair. Give `(x, soft_labels)`.")
    x = _tensor(pair[0], f"`x` in the impressions of {task.name}")
    labels = _tensor(pair[1], f"A label of {task.name}")
    if not x.ndim or list(x.shape[1:]) != task.test.shape:
        raise UsageError(
            f"{what} have the shape {list(x.shape)}, and one of its inputs {task.test.shape}. Give a batch of inputs."
        )
    if labels.shape != (len(x), len(task.classes)):
        raise UsageError(
            f"{what} have labels of the shape {list(labels.shape)}. Give [{len(x)}, {len(task.classes)}]: for each "
            "impression, a probability for each of the task's classes."
        )
    labels = labels.float()
    if (labels < 0).any() or ((labels.sum(dim=1) - 1).abs() > _SUM_TOLERANCE).any():
        raise UsageError(f"{what} have labels that are negative or do not sum to 1. Give probabilities, not logits.")
    return x, labels


def _tensor(given: Any, what: str) -> Tensor:
    try:
        tensor = torch.as_tensor(given).detach().cpu().to_dense()
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"{what} is a {type(given).__name__} without values. Give a tensor or an array.") from None
    if tensor.is_complex():
        raise UsageError(f"{what} is complex. Give real values.")
    return tensor
