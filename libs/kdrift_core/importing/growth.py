"""What may differ in size between a checkpoint and the built model: only what the checkpoints show to grow."""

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

    def unborn_modules(self, model: nn.Module, stage: int) -> list[str]:
        """Entries of a list of heads that belong to later tasks: this checkpoint lacks them, and the last has them."""
        found = []
        for path, container in model.named_modules():
            if isinstance(container, nn.ModuleList | nn.ModuleDict):
                for name in reversed(list(container._modules)[stage + 1 :]):
                    entry = f"{path}.{name}".removeprefix(".")
                    if any(key.startswith(f"{entry}.") for key in self.shapes[stage]):
                        break
                    if any(key.startswith(f"{entry}.") for key in self.shapes[-1]):
                        found.append(entry)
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
        # Stride and padding belong to a kernel's size, and LoRA's scaling to its rank. No checkpoint holds them.
        if (axis > 1 and hasattr(owner, "kernel_size")) or "lora_" in key.lower():
            return False
        sizes = [shapes[key][axis] for shapes in self.shapes if len(shapes.get(key, ())) > axis]
        # A head that is replaced for each task may lose rows. Lost hidden units show in the next layer's inputs.
        return len(set(sizes)) > 1 and (axis == 0 or all(a <= b for a, b in pairwise(sizes)))


def _last_linear(model: nn.Module) -> nn.Module | None:
    """The last module that is a linear layer or has one's `out_features`: the head, in the usual layouts."""
    layers = [module for module in model.modules() if hasattr(module, "out_features")]
    return layers[-1] if layers else None
