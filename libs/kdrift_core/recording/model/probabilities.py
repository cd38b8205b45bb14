"""Recovers the logits of a model that returns probabilities.

Probabilities that are treated as logits give wrong losses and gradients. Taking their logarithm is not enough: a
softmax rounds small probabilities to zero, and the classes of a forgotten task have just such probabilities. So the
logits are taken from the input of the softmax wherever that is possible.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from kdrift_core.errors import UsageError
from kdrift_core.network.graph import Graph

_LOG_SOFTMAX: dict[Any, Callable[..., Tensor]] = {
    functional.softmax: functional.log_softmax,
    torch.softmax: torch.log_softmax,
    Tensor.softmax: Tensor.log_softmax,
}
_SIGMOID = (torch.sigmoid, Tensor.sigmoid, torch.special.expit)
_REARRANGING = {"__getitem__", "index_select", "narrow", "float", "to", "cpu", "contiguous", "clone", "detach"}
_SHAPING_NODES = {"reshape", "squeeze", "unsqueeze", "flatten", "select", "slice", "index", "cat", "zeros_like"}


class LogitFinder(TorchFunctionMode):
    """Watches a forward pass, and remembers the logits behind each `[sample, class]` output of a softmax or sigmoid."""

    def __init__(self) -> None:
        super().__init__()
        self._pairs: dict[int, tuple[Tensor, Tensor]] = {}
        """Probabilities and their logits, by the `id` of the probabilities."""

    def logits_of(self, output: Tensor) -> Tensor:
        """The logits behind `output` if it holds probabilities from the watched pass, and otherwise `output` itself."""
        has_columns = output.ndim == 2 and output.shape[1] > 1
        if not has_columns or id(output) not in self._pairs:
            return output
        _, logits = self._pairs[id(output)]
        return logits

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        first = args[0] if args else kwargs.get("input")
        if name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
            # The tensor was changed in place, so the remembered logits no longer match it.
            self._pairs.pop(id(first), None)
        elif not isinstance(result, Tensor) or result.ndim != 2:
            pass
        elif func in _LOG_SOFTMAX:
            self._pairs[id(result)] = result, _LOG_SOFTMAX[func](*args, **kwargs)
        elif func in _SIGMOID and isinstance(first, Tensor):
            self._pairs[id(result)] = result, first.clone()
        elif name in _REARRANGING and args and id(first) in self._pairs:
            _, logits = self._pairs[id(first)]
            self._pairs[id(result)] = result, func(logits, *args[1:], **kwargs)
        return result


def sums_to_one(output: Tensor) -> bool:
    """Whether each row is a probability distribution. This also detects an average of several softmaxes."""
    return bool((output >= 0).all() and ((output.sum(dim=1) - 1).abs() < 1e-4).all())


def logarithm(probabilities: Tensor) -> Tensor:
    """Finite logits that rank the classes as the probabilities do."""
    return probabilities.clamp(min=torch.finfo(torch.float32).tiny).log()


def refuse_probabilities(graph: Graph, task: str) -> None:
    """Raise for a graph that still ends in a softmax or a sigmoid."""
    node = graph.nodes[-1]
    while node.name in _SHAPING_NODES:
        # For a binary classifier, `task_logits` puts a column of zeros first. The model's output is the last input.
        node = graph.nodes[node.inputs()[-1 if node.name == "cat" else 0]]
    if node.name in ("softmax", "_softmax", "sigmoid"):
        raise UsageError(
            f"The model's output for {task} is a probability, from a {node.name.lstrip('_')}. Give a `forward=` that "
            "returns the logits. For a single output, `forward=lambda model, x, task: model(x).logit(1e-7)` does."
        )
