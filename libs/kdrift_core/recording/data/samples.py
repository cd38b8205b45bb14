"""Takes a sample, or a batch of samples, apart into its input, its label and whatever else it holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from kdrift_core.errors import UsageError

INPUT_KEYS = ("pixel_values", "image", "img", "x", "input", "inputs", "features")
LABEL_KEYS = ("labels", "label", "y", "target", "targets")


@dataclass(frozen=True)
class OtherPart:
    """A numeric part of a sample that is neither its input nor its label, and is not recorded."""

    key: str | int
    """The part's key in a mapping, or its position in a tuple."""
    is_array: bool
    """Whether the part has several numbers for each sample, like an attention mask, and not one, like an index."""


@dataclass(frozen=True)
class Parts:
    """A sample or a batch, split into its input `x`, its label `y` and its other numeric parts."""

    x: Any
    y: Any
    others: frozenset[OtherPart] = frozenset()


def collate(samples: list[Any]) -> Parts:
    """Stack the inputs and the labels of single samples. Their other parts need not stack."""
    parts = [_take_apart(sample, batch_axes=0) for sample in samples]
    for part in parts:
        _refuse_several_inputs(part.x)
    try:
        x, y = default_collate([(part.x, part.y) for part in parts])
    except (TypeError, RuntimeError) as error:
        raise UsageError(
            f"The samples do not stack into a batch ({error}). Give the data with the transform that makes "
            "the model's input tensors, or give a DataLoader with your collate function."
        ) from None
    return Parts(x, y, frozenset(other for part in parts for other in part.others))


def checked_batch(batch: Any) -> Parts:
    """A batch with its inputs as a tensor on the CPU, and its labels as class indexes."""
    parts = batch if isinstance(batch, Parts) else _take_apart(batch, batch_axes=1)
    _refuse_several_inputs(parts.x)
    if not isinstance(parts.x, Tensor | np.ndarray):
        raise UsageError(f"An input is a {type(parts.x).__name__}. Give the data as the tensors that the model takes.")
    inputs = torch.as_tensor(parts.x).detach().cpu()
    labels = class_indexes(parts.y)
    if len(inputs) != len(labels):
        raise UsageError(f"A batch has {len(inputs)} inputs and {len(labels)} labels. Give one label an input.")
    return Parts(inputs, labels, parts.others)


def class_indexes(y: Any) -> np.ndarray:
    """Convert labels of any numeric type to int64. Raises unless there is one class index for each sample."""
    if isinstance(y, Tensor):
        # NumPy has no bfloat16.
        y = y.detach().cpu().double() if y.is_floating_point() else y.cpu()
    try:
        labels = np.asarray(y)
    except ValueError:
        raise UsageError("The labels are lists of several lengths. Give one class index for each sample.") from None
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.ndim != 1 or labels.dtype.kind not in "biuf" or not (labels % 1 == 0).all() or (labels < 0).any():
        raise UsageError(
            f"The labels have the type {labels.dtype} and the shape {labels.shape}. Each must be one class "
            "index from 0: convert names, and one-hot rows with argmax, and leave out unlabelled samples. "
            "A tuple holds its one input first, and its label second."
        )
    return labels.astype(np.int64)


def _take_apart(item: Any, batch_axes: int) -> Parts:
    """Split a mapping or a tuple into its parts. `batch_axes` is 1 for a batch, and 0 for a single sample."""
    if isinstance(item, Mapping):
        input_key = _input_key(item)
        x = item[input_key]
        y = item[_label_key(item)]
        rest = {str(key): value for key, value in item.items() if key != input_key and key not in LABEL_KEYS}
        return Parts(x, y, _numeric_parts(rest, batch_axes))
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise UsageError(f"A sample is a {type(item).__name__}. Each must be an (input, label) pair.")
    return Parts(item[0], item[1], _numeric_parts(dict(enumerate(item[2:], start=2)), batch_axes))


def _input_key(item: Mapping[Any, Any]) -> str:
    keys = [key for key in INPUT_KEYS if key in item]
    # Prefer the keys that hold tensors. A sample often also keeps the PIL image or the path that its tensor came from.
    keys = [key for key in keys if isinstance(item[key], Tensor | np.ndarray)] or keys[:1]
    if not keys:
        raise UsageError(
            f"A sample has the keys {list(item)}, and none of {INPUT_KEYS}. Only a model with one input tensor "
            "can be recorded: give samples of that tensor and the label."
        )
    if len(keys) > 1 and "pixel_values" not in keys:
        raise UsageError(
            f"A sample has the inputs {keys}, and it is not clear which the model takes. Only a model with one "
            "input tensor can be recorded: give samples of that tensor and the label."
        )
    return keys[0]


def _label_key(item: Mapping[Any, Any]) -> str:
    keys = [key for key in LABEL_KEYS if key in item]
    if not keys:
        raise UsageError(f"A sample has the keys {list(item)}. It needs its label under one of {LABEL_KEYS}.")
    numeric = [key for key in keys if _axes(item[key]) is not None] or keys[:1]
    if len(numeric) > 1 and len({tuple(torch.as_tensor(item[key]).flatten().tolist()) for key in numeric}) > 1:
        raise UsageError(f"A sample has different labels under {numeric}. Keep only the one that the model predicts.")
    return numeric[0]


def _refuse_several_inputs(x: Any) -> None:
    if isinstance(x, Mapping):
        raise UsageError(
            f"The input of a sample has the keys {list(x)}. Only a model with one input tensor can be recorded: "
            "give samples of that tensor and the label."
        )


def _numeric_parts(parts: Mapping[Any, Any], batch_axes: int) -> frozenset[OtherPart]:
    axes = {key: _axes(value) for key, value in parts.items()}
    return frozenset(OtherPart(key, count > batch_axes) for key, count in axes.items() if count is not None)


def _axes(value: Any) -> int | None:
    """The number of axes of a number, an array or a list of them. It is None for anything else, such as a file name."""
    if isinstance(value, Tensor) or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf"):
        return value.ndim
    if isinstance(value, list | tuple) and value:
        inner = _axes(value[0])
        return None if inner is None else inner + 1
    return 0 if isinstance(value, Number) else None
