"""Which part of a tensor is the same weight in several stages.

The states must use the same keys, which `network.matching` sees to. A tensor may grow, as a head does when it
gets new classes. What an earlier stage had is then the leading part of each axis.
"""

from collections.abc import Sequence

from torch import Tensor

from kdrift_core.network.execute import State
from kdrift_core.numerics.shapes import shared_slices


def shared_part(key: str, states: Sequence[State]) -> tuple[slice, ...] | None:
    """The index of the part of a tensor that all states have. The first state must have the key.

    Returns None if the tensor is not floating-point, or if some state lacks it or gives it another number of axes.
    """
    first = states[0][key]
    if not (first.is_floating_point() and all(key in state and state[key].ndim == first.ndim for state in states)):
        return None
    return shared_slices(*(state[key] for state in states))


def with_part(whole: Tensor, part: tuple[slice, ...], values: Tensor) -> Tensor:
    """A copy of `whole` with `values` at the index `part`."""
    changed = whole.clone()
    changed[part] = values.to(whole)
    return changed


def copy_shared_weights(later: State, source: State) -> dict[str, Tensor]:
    """The tensors that both states have, with the values of `source` and the shapes of `later`.

    Where a tensor has grown, the new elements keep their values from `later`.
    """
    copied = {}
    for key, tensor in later.items():
        part = shared_part(key, [later, source])
        if part is None:
            continue
        same_shape = source[key].shape == tensor.shape
        copied[key] = source[key] if same_shape else with_part(tensor, part, source[key][part])
    return copied
