"""The `filter` axis of results: how it is described, and how two results are aligned along it."""

from typing import TypedDict

import numpy as np


class FilterAxis(TypedDict):
    """The entries of every result that has a `filter` axis. Filters are in the order of the graph."""

    layers: list[str]
    filter_layer: np.ndarray
    """`[filter]`: an index into `layers`."""
    filter_channel: np.ndarray
    """`[filter]`: the filter's index within its layer."""


def describe_filters(sizes: dict[str, int]) -> FilterAxis:
    """The axis for layers with these numbers of filters."""
    return {
        "layers": list(sizes),
        "filter_layer": np.repeat(np.arange(len(sizes)), list(sizes.values())),
        "filter_channel": np.concatenate([np.arange(size) for size in sizes.values()]),
    }


def layer_sizes(axis: FilterAxis) -> dict[str, int]:
    """The number of filters of each layer: the inverse of `describe_filters`."""
    return dict(zip(axis["layers"], np.bincount(axis["filter_layer"]).tolist(), strict=True))


def filter_at(axis: FilterAxis, index: int) -> tuple[str, int]:
    """The layer and the channel of the filter at an index of the axis."""
    return axis["layers"][axis["filter_layer"][index]], int(axis["filter_channel"][index])


def align_filters(values: np.ndarray, source: FilterAxis, target: FilterAxis) -> np.ndarray:
    """Move `values[..., filter]` from one axis to another, by layer name and channel. Missing filters get NaN."""
    sizes = layer_sizes(source)
    starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False))
    spans = np.array([(starts.get(layer, 0), sizes.get(layer, 0)) for layer in target["layers"]])
    start, size = spans[target["filter_layer"]].T
    is_present = target["filter_channel"] < size
    source_index = np.where(is_present, start + target["filter_channel"], 0)
    return np.where(is_present, values[..., source_index], np.nan)
