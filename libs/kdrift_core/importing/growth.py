"""Decides where a checkpoint may differ in size from the built model.

Networks grow in continual learning, for example by a head for each task. A difference is accepted in the rows of the
head, and where the series of checkpoints itself shows such a change. Any other means that the wrong model was built.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from kdrift_core.errors import UsageError

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Growth:
    """The shapes in each checkpoint of a run, first task first."""

    shapes: Sequence[Shapes]

    def later_heads(self, model: nn.Module, stage: int) -> list[str]:
        """The paths of the heads that do not exist yet at a stage.

        They are the final entries of a `ModuleList` or `ModuleDict` that this checkpoint lacks and the last one has.
        """
        found = []
        for path, container in model.named_modules():
            if isinstance(container, nn.ModuleList | nn.ModuleDict):
                for name in reversed(list(container._modules)[stage + 1 :]):
                    entry = f"{path}.{name}".removeprefix(".")
                    if any(key.startswith(f"{entry}.") for key in self.shapes[stage]):
                        break
                    if any(key.startswith(f"{entry}.") for key in self.shapes[-1]):
                        found.append(entry)
        # Leave out the entries that lie inside another entry.
        return [entry for entry in found if not entry.startswith(tuple(f"{other}." for other in found))]

    def require_resizable(self, model: nn.Module, key: str, built: Tensor, saved: Tensor) -> None:
        """Raise unless the model's tensor may take the checkpoint's shape."""
        if saved.ndim == built.ndim:
            axes = [axis for axis in range(built.ndim) if built.shape[axis] != saved.shape[axis]]
            is_placeholder = built.numel() == 0
            if is_placeholder or all(self._may_change(model, key, axis) for axis in axes):
                return
        raise UsageError(
            f"Its {key} has the shape {list(saved.shape)}, and the model's has {list(built.shape)}. Build the model "
            "that was trained. If it differs by task, return a function from the task's index to its model."
        )

    def _may_change(self, model: nn.Module, key: str, axis: int) -> bool:
        owner = dict(model.named_modules()).get(key.rpartition(".")[0])
        if axis == 0 and owner is not None and owner is _last_linear(model):
            return True
        # Another kernel size implies another stride or padding, and another LoRA rank another scaling. A checkpoint
        # holds none of those, so resizing would give a wrong model.
        if (axis > 1 and hasattr(owner, "kernel_size")) or "lora_" in key.lower():
            return False
        sizes = [shapes[key][axis] for shapes in self.shapes if len(shapes.get(key, ())) > axis]
        # The first axis may also shrink, since a head that is replaced for each task can have fewer rows. A hidden
        # layer that shrinks is still refused, because the next layer's input axis shrinks with it.
        return len(set(sizes)) > 1 and (axis == 0 or all(before <= after for before, after in pairwise(sizes)))


def _last_linear(model: nn.Module) -> nn.Module | None:
    """The last module with `out_features`, such as a linear layer. In the usual layouts, it is the head."""
    layers = [module for module in model.modules() if hasattr(module, "out_features")]
    return layers[-1] if layers else None
