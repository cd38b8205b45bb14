"""A quintic polyharmonic spline (Duchon, 1977) through scattered nodes.

    spline(x) = sum over the nodes of  c[node] * |x - node| ** 5,  plus a quadratic polynomial in x

The spline is linear in the values at the nodes. So this gives weights on those values, and the same weights then serve
for every logit of every sample.
"""

from collections.abc import Generator
from itertools import combinations_with_replacement

import numpy as np


class Spline:
    """The spline through `nodes[node, dimension]`."""

    def __init__(self, nodes: np.ndarray) -> None:
        self.nodes = nodes
        # The spline must pass through the values, and `c` must be orthogonal to each term of the polynomial.
        through_values = self._basis(nodes)
        terms = through_values[:, len(nodes) :].T
        orthogonal = np.pad(terms, ((0, 0), (0, len(terms))))
        self._inverse = np.linalg.pinv(np.vstack([through_values, orthogonal]), rcond=1e-15)

    def weights(self, points: np.ndarray) -> np.ndarray:
        """`[point, node]`: the weight of each node's value in the spline's value at each point."""
        return self._basis(points) @ self._inverse[:, : len(self.nodes)]

    def power_function(self, points: np.ndarray) -> Generator[np.ndarray, int, None]:
        """Yield `[point]`: the power function, which scales the spline's error at each point. It is 0 at the nodes.

        It is the standard deviation of kriging. Send the index of a point, and the generator yields the power function
        with that point as one more node. That takes one step of a Cholesky factorisation, and no new inverse.
        """
        basis = self._basis(points)
        solved = basis @ self._inverse
        variance = (solved * basis).sum(axis=1)
        factor = np.empty((0, len(points)))
        while True:
            new = yield np.sqrt(np.abs(variance))
            covariance = solved @ basis[new] - distances(points, points[[new]])[:, 0] ** 5 - factor[:, new] @ factor
            row = covariance / np.sqrt(covariance[new]) if covariance[new] > 0 else np.zeros(len(points))
            variance = variance - row**2
            factor = np.vstack([factor, row])

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Predict each node from the spline through all the others, without fitting again (Rippa, 1999).

        Returns the weights `[left-out node, node]`, and that spline's power function at the left-out node.
        """
        inverse = self._inverse[: len(self.nodes), : len(self.nodes)]
        diagonal = np.where(inverse.diagonal() == 0, 1e-300, inverse.diagonal())
        return np.eye(len(inverse)) - inverse / diagonal[:, None], np.abs(diagonal) ** -0.5

    def _basis(self, points: np.ndarray) -> np.ndarray:
        """`[point, function]`: the radial function of each node, and then the terms of the quadratic."""
        columns = np.pad(points, ((0, 0), (1, 0)), constant_values=1).T
        quadratic = np.stack([a * b for a, b in combinations_with_replacement(columns, 2)], axis=1)
        return np.hstack([distances(points, self.nodes) ** 5, quadratic])


def distances(points: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """`[point, node]`: the Euclidean distances."""
    return np.sqrt(sum((a[:, None] - b) ** 2 for a, b in zip(points.T, nodes.T, strict=True)))
