"""The stored samples of a task."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from kdrift_core.run.manifest_parts import Split
from kdrift_core.run.tensor_files import Locate, read_tensors


class Samples:
    """A task's test set or training sample. Inputs stay on disk until they are asked for."""

    def __init__(self, split: Split, locate: Locate) -> None:
        self.size = split.size
        self.shape = tuple(split.shape)
        self._blobs = split.inputs
        self._locate = locate
        stored = read_tensors(locate(split.labels), ["y", "index"])
        self.labels: np.ndarray = stored["y"].numpy().copy()
        self.index: np.ndarray = stored["index"].numpy().copy()
        """Each sample's position in the user's data set."""
        self._blob_starts = np.cumsum([0, *(len(self._blob_inputs(blob)) for blob in range(len(self._blobs)))])

    def inputs(self, sample: np.ndarray) -> Tensor:
        """The inputs at these positions, as the model received them."""
        blobs = np.searchsorted(self._blob_starts, sample, side="right") - 1
        rows = sample - self._blob_starts[blobs]
        parts = [self._blob_inputs(blob)[rows[blobs == blob]] for blob in np.unique(blobs)]
        if len(parts) == 1:
            return parts[0]
        # The parts are grouped by blob. This puts their rows back into the order that was asked for.
        return torch.cat(parts)[blobs.argsort(kind="stable").argsort()]

    def chunks(self, sample: np.ndarray, size: int) -> Iterator[Tensor]:
        """The inputs at these positions, `size` at a time."""
        return (self.inputs(sample[start : start + size]) for start in range(0, len(sample), size))

    def _blob_inputs(self, blob: int) -> Tensor:
        return read_tensors(self._locate(self._blobs[blob]), ["x"])["x"]
