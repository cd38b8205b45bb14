"""Restores filters from earlier stages."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from kdrift_core.network.edit.shared_weights import copy_shared_weights
from kdrift_core.network.execute import State
from kdrift_core.network.inspect.layer_filters import LayerFilters


def restore_filters(
    state: State, layer_filters: Sequence[LayerFilters], sources: Sequence[State], chosen: np.ndarray
) -> dict[str, Tensor]:
    """Copy some filters into `state` from other stages, and return the tensors that this changes.

    `chosen[filter]` runs over the filters of all layers. It is an index into `sources`, or -1 to leave the filter.
    """
    changed: dict[str, Tensor] = {}
    layer_ends = np.cumsum([entry.layer.filters for entry in layer_filters])
    for entry, picks in zip(layer_filters, np.split(chosen, layer_ends[:-1]), strict=True):
        layer_state = {key: state[key] for key in entry.key_axes if key in state}
        for source in np.unique(picks[picks >= 0]):
            for key, values in copy_shared_weights(layer_state, sources[source]).items():
                if key not in changed:
                    changed[key] = state[key].clone()
                target = changed[key]
                axis = entry.key_axes[key]
                filters = torch.from_numpy(np.flatnonzero(picks == source)).to(target.device)
                target.index_copy_(axis, filters, values.to(target).index_select(axis, filters))
    return changed
