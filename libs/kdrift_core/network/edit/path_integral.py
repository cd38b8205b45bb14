"""Blame: gradient times displacement, integrated along the straight line from one network's weights to another's.

The line runs through what the forward pass reads, so BatchNorm is folded and a masked weight is one tensor. The
blames of all those tensors add up to the rise in loss.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.layer_filters import LayerFilters, sum_by_filter

Gradient = Callable[[Network, Mapping[int, Tensor]], dict[int, Tensor]]
STEPS = (4, 8, 16, 32, 64)


def displacement(start: Network, end: Network) -> dict[int, Tensor]:
    """`end` minus `start`, for each fixed step that a batch reads and that differs. They share their program."""
    program, moved = end.program, {}
    for step in sorted({source for index in program.order for source in program.steps[index].inputs}):
        value = end.fixed.get(step)
        if isinstance(value, Tensor) and value.is_floating_point() and not torch.equal(value, start.fixed[step]):
            moved[step] = torch.where(value == start.fixed[step], 0, value - start.fixed[step])
    return moved


def integrate(start: Network, end: Network, gradient: Gradient, rise: float) -> tuple[dict[int, Tensor], int]:
    """Each element's blame by the midpoint rule, and the steps that brought their sum within 2% or 0.005 of `rise`."""
    moved = displacement(start, end)
    for count in STEPS:
        blame = {step: torch.zeros_like(change) for step, change in moved.items()}
        for index in range(count):
            at = {step: start.fixed[step] + (index + 0.5) / count * change for step, change in moved.items()}
            for step, slope in gradient(end, at).items():
                blame[step].addcmul_(slope, moved[step], value=1 / count)
        if abs(sum(total(part) for part in blame.values()) - rise) <= max(0.02 * abs(rise), 0.005):
            break
    return blame, count


def total(values: Tensor) -> float:
    """The sum, in float64."""
    return float(values.sum(dtype=torch.float64))


def attribute_to_filters(
    units: Sequence[LayerFilters], values: Mapping[int, Tensor]
) -> tuple[np.ndarray, dict[int, Tensor]]:
    """`[unit]`: the sum of each unit's elements; and the tensors that belong to no unit."""
    rest, sums = dict(values), []
    for entry in units:
        own = [sum_by_filter(rest.pop(step), axis).cpu() for step, axis in entry.step_axes.items() if step in rest]
        sums.append(sum(own, torch.zeros(entry.layer.filters, dtype=torch.float64)))
    return torch.cat(sums).numpy(), rest
