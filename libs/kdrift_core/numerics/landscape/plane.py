"""The plane that holds most of a path of checkpoints: its top two singular directions, uncentred."""

from dataclasses import dataclass

import numpy as np

THIN = 1e-5
"""A direction whose singular value is below this share of the first is rounding error."""


@dataclass(frozen=True)
class Plane:
    """Checkpoints are counted from the origin, which is the first."""

    position: np.ndarray
    """[checkpoint, 2]."""
    distance: np.ndarray
    off_plane: np.ndarray
    explained: np.ndarray
    """[2]: the share of the squared displacements along each axis."""
    axis_weights: np.ndarray
    """[dimension, checkpoint]: each unit axis as a sum of the displacements."""

    @property
    def dimensions(self) -> int:
        """2 for a plane, 1 for a line, 0 for a point."""
        return len(self.axis_weights)


def fit_plane(gram: np.ndarray) -> Plane:
    """From the inner products `gram[checkpoint, checkpoint]` of the displacements from the origin."""
    squares, vectors = (part[..., ::-1][..., :2] for part in np.linalg.eigh(gram))
    kept = squares > max(THIN**2 * squares[0], 0)
    sizes, vectors = np.sqrt(squares[kept]), vectors[:, kept]
    # Each axis points towards the checkpoint that lies farthest along it.
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(sizes))])
    position, explained = np.zeros((len(gram), 2)), np.full(2, 0.0 if sizes.size else np.nan)
    position[:, : len(sizes)] = vectors * sizes
    explained[: len(sizes)] = sizes**2 / gram.trace()
    off_plane = np.sqrt((gram.diagonal() - (position**2).sum(axis=1)).clip(min=0))
    return Plane(position, np.sqrt(gram.diagonal()), off_plane, explained, (vectors / sizes).T)
