"""The checkpoints of a task as points in the parameters that they share."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from kdrift_core.network.edit.shared_weights import shared_part
from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.buffers import mask_keys, statistics_keys

_GRAM_BLOCK = 2**18
_SMALLEST_VARIANCE = 1e-12


class CheckpointPath:
    """States that run through the last one's network. What only that one has, such as new head rows, stays fixed,
    and so do its masks.

    Running variances are mixed as logarithms, so that they stay positive beyond the checkpoints.
    """

    def __init__(self, last: Network, states: Sequence[Mapping[str, Tensor]]) -> None:
        self.last, self._states = last, states
        self._variances = {variance for _, variance in statistics_keys(last).values()}
        self._variances |= {key for key in last.state if key.endswith("running_var")}
        held = mask_keys(last, states)
        self.shared: dict[str, tuple[slice, ...]] = {}
        """For each tensor that moves, the leading part that all states have."""
        for key in (key for key in last.state if key not in held):
            part = shared_part(key, [last.state, *states])
            if part is not None and any(not torch.equal(s[key][part], states[0][key][part]) for s in states[1:]):
                self.shared[key] = part

    def moved(self, key: str) -> Tensor:
        """Over the shared part of a tensor, whether any state differs from the first."""
        first, *later = (state[key][self.shared[key]] for state in self._states)
        return reduce(torch.logical_or, (values != first for values in later))

    def gram(self, reaching: Mapping[str, Tensor]) -> np.ndarray:
        """`[state, state]`: inner products of the displacements from the first, over the `reaching` elements."""
        gram = torch.zeros(len(self._states), len(self._states), dtype=torch.float64)
        for key in (key for key in reaching if key in self.shared):
            part = self.shared[key]
            flat, mask = [state[key][part].flatten() for state in self._states], reaching[key][part].flatten().cpu()
            for start in range(0, len(mask), _GRAM_BLOCK):
                block = torch.stack([values[start : start + _GRAM_BLOCK] for values in flat]).double()
                moved = torch.where(mask[start : start + _GRAM_BLOCK], block - block[0], 0)
                gram += moved @ moved.T
        return gram.numpy()

    def vector(self, weights: np.ndarray) -> dict[str, Tensor]:
        """The sum of the states with these weights, over what they share."""
        found = {}
        for key, part in self.shared.items():
            terms = (
                (w, state[key][part].double()) for w, state in zip(weights.tolist(), self._states, strict=True) if w
            )
            logs = key in self._variances
            total = torch.zeros(self._states[0][key][part].shape, dtype=torch.float64)
            for weight, values in terms:
                total.add_(values.clamp(min=_SMALLEST_VARIANCE).log() if logs else values, alpha=weight)
            found[key] = self.last.place(total)
        return found

    def network(self, vector: Mapping[str, Tensor]) -> Network:
        """The last network, with this vector in place of what the states share."""
        changes = {}
        for key, values in vector.items():
            values = values.exp() if key in self._variances else values
            if values.shape != self.last.state[key].shape:
                whole = self.last.state[key].clone()
                whole[self.shared[key]] = values
                values = whole
            changes[key] = values
        return self.last.with_state(changes)
