"""Fits a plane to a path of checkpoints, by principal components of their displacements (Li et al., 2018).

The displacements are from the first checkpoint and are not centred, so the plane passes through that checkpoint.
"""

from dataclasses import dataclass

import numpy as np

ROUNDING_ERROR = 1e-5
"""A direction whose singular value is below this share of the first is rounding error."""


@dataclass(frozen=True)
class Plane:
    """A plane whose origin is the first checkpoint."""

    position: np.ndarray
    """`[checkpoint, 2]`: each checkpoint's projection onto the plane."""
    distance: np.ndarray
    """`[checkpoint]`: the distance from the origin, in the full space."""
    off_plane: np.ndarray
    """`[checkpoint]`: the distance from the plane."""
    explained: np.ndarray
    """`[2]`: the share of the squared displacements along each axis."""
    axis_weights: np.ndarray
    """`[axis, checkpoint]`: each axis's unit vector, as a weighted sum of the checkpoints' displacements."""

    @property
    def dimensions(self) -> int:
        """2 for a plane, 1 for a line, 0 for a point."""
        return len(self.axis_weights)


def fit_plane(gram: np.ndarray) -> Plane:
    """Fit the plane to `gram[checkpoint, checkpoint]`, the inner products of the displacements from the origin."""
    ascending_values, ascending_vectors = np.linalg.eigh(gram)
    eigenvalues = ascending_values[::-1][:2]
    vectors = ascending_vectors[:, ::-1][:, :2]
    is_real = eigenvalues > max(ROUNDING_ERROR**2 * eigenvalues[0], 0)
    singular_values = np.sqrt(eigenvalues[is_real])
    vectors = vectors[:, is_real]
    dimensions = len(singular_values)
    # An eigenvector's sign is arbitrary. Point each axis towards the checkpoint that lies farthest along it.
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(dimensions)])
    position = np.zeros((len(gram), 2))
    position[:, :dimensions] = vectors * singular_values
    explained = np.full(2, 0.0 if dimensions else np.nan)
    explained[:dimensions] = singular_values**2 / gram.trace()
    off_plane = np.sqrt((gram.diagonal() - (position**2).sum(axis=1)).clip(min=0))
    return Plane(position, np.sqrt(gram.diagonal()), off_plane, explained, (vectors / singular_values).T)
