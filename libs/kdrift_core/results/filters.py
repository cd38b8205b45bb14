"""The `filter` axis of results: how it is named, and how two results are lined up along it."""

import numpy as np

from kdrift_core.results import Result


def describe_filters(sizes: dict[str, int]) -> Result:
    """The entries that name the axis, from each layer's number of filters."""
    return {
        "layers": list(sizes),
        "filter_layer": np.repeat(np.arange(len(sizes)), list(sizes.values())),
        "filter_channel": np.concatenate([np.arange(size) for size in sizes.values()]),
    }


def layer_sizes(result: Result) -> dict[str, int]:
    """The inverse of `describe_filters`."""
    return dict(zip(result["layers"], np.bincount(result["filter_layer"]).tolist(), strict=True))


def align_filters(result: Result, name: str, axis: Result) -> np.ndarray:
    """`result[name][..., filter]` on the filters of `axis`, by layer name and channel. What it lacks is NaN."""
    sizes = layer_sizes(result)
    starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False))
    spans = np.array([(starts.get(layer, 0), sizes.get(layer, 0)) for layer in axis["layers"]])
    first, size = spans[axis["filter_layer"]].T
    present = axis["filter_channel"] < size
    return np.where(present, result[name][..., np.where(present, first + axis["filter_channel"], 0)], np.nan)
