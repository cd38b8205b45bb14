"""The quintic polyharmonic spline through scattered nodes, as weights on the nodes' values."""

from collections.abc import Generator
from itertools import combinations_with_replacement

import numpy as np


class Spline:
    """`sum(c * |x - node|**5)` plus a quadratic, for `nodes[node, dimension]`."""

    def __init__(self, nodes: np.ndarray) -> None:
        self.nodes = nodes
        rows, count = self._basis(nodes), len(nodes)
        terms = rows[:, count:].T
        self._inverse = np.linalg.pinv(np.vstack([rows, np.pad(terms, ((0, 0), (0, len(terms))))]), rcond=1e-15)

    def weights(self, points: np.ndarray) -> np.ndarray:
        """`[point, node]`."""
        return self._basis(points) @ self._inverse[:, : len(self.nodes)]

    def freedom(self, points: np.ndarray) -> Generator[np.ndarray, int, None]:
        """`[point]`: the power function, to which the error there is proportional. It is 0 at the nodes.

        Send the index of a point, and it yields the same with that point as one more node. That is a step of a
        Cholesky factorisation of the error's kernel, and needs no new inverse.
        """
        basis = self._basis(points)
        solved = basis @ self._inverse
        variance, steps = (solved * basis).sum(axis=1), np.empty((0, len(points)))
        while True:
            new = yield np.sqrt(np.abs(variance))
            kernel = solved @ basis[new] - distances(points, points[[new]])[:, 0] ** 5 - steps[:, new] @ steps
            step = kernel / np.sqrt(kernel[new]) if kernel[new] > 0 else np.zeros(len(points))
            variance, steps = variance - step**2, np.vstack([steps, step])

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        """For each node, the weights and the freedom there of the spline through all the others (Rippa)."""
        inverse = self._inverse[: len(self.nodes), : len(self.nodes)]
        diagonal = np.where(inverse.diagonal() == 0, 1e-300, inverse.diagonal())
        return np.eye(len(inverse)) - inverse / diagonal[:, None], np.abs(diagonal) ** -0.5

    def _basis(self, points: np.ndarray) -> np.ndarray:
        columns = np.pad(points, ((0, 0), (1, 0)), constant_values=1).T
        quadratic = np.stack([a * b for a, b in combinations_with_replacement(columns, 2)], axis=1)
        return np.hstack([distances(points, self.nodes) ** 5, quadratic])


def distances(points: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """`[point, node]`."""
    return np.sqrt(sum((a[:, None] - b) ** 2 for a, b in zip(points.T, nodes.T, strict=True)))
