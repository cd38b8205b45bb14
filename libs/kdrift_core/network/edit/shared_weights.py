"""The part of each weight that several stages share."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from kdrift_core.network.execute import State
from kdrift_core.numerics.shapes import shared_slices


def shared_part(key: str, states: Sequence[Mapping[str, Tensor]]) -> tuple[slice, ...] | None:
    """The leading part of a floating-point tensor of the first state that all have, or None if one lacks it."""
    first = states[0][key]
    if not (first.is_floating_point() and all(key in state and state[key].ndim == first.ndim for state in states)):
        return None
    return shared_slices(*(state[key] for state in states))


def copy_shared_weights(later: State, source: State) -> dict[str, Tensor]:
    """The floating-point tensors of `source` at the sizes of `later`. What only the later one has stays its own."""
    grafted = {}
    for key, tensor in later.items():
        if (shared := shared_part(key, [later, source])) is not None:
            grafted[key] = source[key]
            if source[key].shape != tensor.shape:
                grafted[key] = tensor.clone()
                grafted[key][shared] = source[key][shared].to(tensor)
    return grafted
