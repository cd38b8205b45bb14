"""Checks the arguments of operators that do not check their own, and would crash or hang the process on bad ones.

Each check takes the operator's arguments by name, and returns whether they are safe.
tests/input/operator_sweep.py finds the operators that need a check.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Arguments = dict[str, Any]
_MAX_WINDOW = 2**20


def arguments_by_name(operator: Any, args: Any, kwargs: Arguments) -> Arguments:
    """The arguments of a call, by the names in the operator's schema."""
    return dict(zip((argument.name for argument in operator._schema.arguments), args, strict=False)) | kwargs


def invalid_argument(operator: Any, given: Arguments) -> str | None:
    """The name of an argument whose type torch would not check, and which is wrong. None if there is no such argument.

    That is a plain number in place of a dtype, None in place of a tensor, or any device, layout or memory format.
    """
    for argument in operator._schema.arguments:
        if argument.name not in given:
            continue
        value, kind = given[argument.name], str(argument.real_type)
        if "ScalarType" in kind:
            wrong = not (value is None or isinstance(value, torch.dtype))
        elif kind in ("Tensor", "List[Tensor]"):
            wrong = value is None or (isinstance(value, list) and None in value)
        else:
            wrong = value is not None and argument.name in ("device", "layout", "memory_format")
        if wrong:
            return argument.name
    return None


def with_precondition(name: str, operator: Any) -> Callable[..., Any]:
    """Wrap an operator so that its arguments are checked first, if it is one of those that need a check."""
    holds = _CHECKS.get(name.partition(".")[0])
    if holds is None:
        return operator

    def call(*args: Any, **kwargs: Any) -> Any:
        if not holds(arguments_by_name(operator, args, kwargs)):
            raise ValueError("its arguments do not fit together")
        return operator(*args, **kwargs)

    return call


def _weight_norm(given: Arguments) -> bool:
    """The weight is not empty, and there is one gain for each of its slices along `dim`."""
    direction = given["v"]
    gain = given["g"]
    dim = given.get("dim", 0)
    return direction.numel() > 0 and (dim == -1 or gain.numel() == direction.shape[dim])


def _embedding_bag(given: Arguments) -> bool:
    """There is at least one bag, and the offsets ascend and stay within the indices."""
    offsets: Tensor = given["offsets"]
    fewest_offsets = 2 if given.get("include_last_offset") else 1
    if offsets.ndim != 1 or len(offsets) < fewest_offsets:
        return False
    return bool((offsets.diff() >= 0).all() & (offsets[-1] <= given["indices"].numel()))


def _attention(given: Arguments) -> bool:
    return all(given[name].numel() for name in ("query", "key", "value"))


def _pooling(given: Arguments) -> bool:
    sizes = given["kernel_size" if "kernel_size" in given else "output_size"]
    return all(0 < size <= _MAX_WINDOW for size in (sizes if isinstance(sizes, list) else [sizes]))


def _recurrent(gates: int, given: Arguments) -> bool:
    """The input, hidden states and weights have the shapes that `torch.nn.RNNBase` would give them."""
    if "batch_sizes" in given:
        # The input is a packed sequence.
        x = given["data"]
        sizes = given["batch_sizes"].tolist()
        if x.ndim != 2 or sizes != sorted(sizes, reverse=True) or sizes[-1] < 1 or sum(sizes) != len(x):
            return False
        batch = sizes[0]
    else:
        x = given["input"]
        if x.ndim != 3:
            return False
        batch = x.shape[0 if given["batch_first"] else 1]
    states = given["hx"] if isinstance(given["hx"], list) else [given["hx"]]
    directions = 2 if given["bidirectional"] else 1
    cells = given["num_layers"] * directions
    output = states[0].shape[-1]
    hidden = states[-1].shape[-1]
    if not 0 < cells <= len(given["params"]) or any(s.shape[:-1] != (cells, batch) or not s.numel() for s in states):
        return False
    shapes: list[tuple[int, ...]] = []
    for cell in range(cells):
        input_size = x.shape[-1] if cell < directions else output * directions
        shapes += [(gates * hidden, input_size), (gates * hidden, output)]
        if given["has_biases"]:
            shapes += [(gates * hidden,), (gates * hidden,)]
        if output != hidden:
            # An LSTM with `proj_size` has a projection matrix too.
            shapes.append((output, hidden))
    return x.numel() > 0 and [tuple(weight.shape) for weight in given["params"]] == shapes


_POOLS = [f"{kind}_pool{axes}d" for kind in ("max", "avg", "adaptive_max", "adaptive_avg") for axes in (1, 2, 3)]
_CHECKS: dict[str, Callable[[Arguments], bool]] = {
    "_weight_norm": _weight_norm,
    "embedding_bag": _embedding_bag,
    "scaled_dot_product_attention": _attention,
    "lstm": partial(_recurrent, 4),
    "gru": partial(_recurrent, 3),
    "rnn_tanh": partial(_recurrent, 1),
    "rnn_relu": partial(_recurrent, 1),
    **dict.fromkeys([*_POOLS, *(f"max_pool{axes}d_with_indices" for axes in (1, 2, 3))], _pooling),
}
