"""Restores filters from earlier stages."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from kdrift_core.network.edit.shared_weights import copy_shared_weights
from kdrift_core.network.execute import State
from kdrift_core.network.inspect.layer_filters import LayerFilters


def restore_filters(
    state: State, units: Sequence[LayerFilters], sources: Sequence[State], chosen: np.ndarray
) -> dict[str, Tensor]:
    """The tensors of `state` that change when each unit is taken from `sources[chosen[unit]]`, or kept for -1."""
    changed: dict[str, Tensor] = {}
    for entry, picks in zip(units, np.split(chosen, np.cumsum([u.layer.filters for u in units])[:-1]), strict=True):
        for source in np.unique(picks[picks >= 0]):
            own = {key: state[key] for key in entry.key_axes if key in state}
            for key, values in copy_shared_weights(own, sources[source]).items():
                target = changed[key] = changed[key] if key in changed else state[key].clone()
                rows = torch.from_numpy(np.flatnonzero(picks == source)).to(target.device)
                target.index_copy_(entry.key_axes[key], rows, values.to(target).index_select(entry.key_axes[key], rows))
    return changed
