"""A loss landscape from few evaluations: logits are smooth in the weights, where the loss is not.

Each sample's logits are evaluated at some points and interpolated; loss and accuracy follow from those. Round by
round, new points go where the interpolation is least sure. Each round first checks it there.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kdrift_core.numerics.landscape.spline import Spline, distances

ROUND = 6
MIN_NODES, MAX_NODES = 15, 300
"""The least for each axis, and the most in all."""
CANDIDATES = 41
MARGIN = 0.2
SMALL_LOSS = 0.25
"""Errors are relative to the loss, or to this if it is larger: 2% of it is 0.005."""


@dataclass(frozen=True)
class Landscape:
    """Loss and accuracy as `[split, y, x]`, NaN where the network's output is not finite."""

    x: np.ndarray
    y: np.ndarray
    loss: np.ndarray
    accuracy: np.ndarray
    path_loss: np.ndarray
    """[split, checkpoint], evaluated and not interpolated."""
    error: float
    """The largest relative error of the loss at the last round's points, before they became nodes."""
    converged: bool
    nodes: int


def loss_and_accuracy(logits: Tensor, targets: list[Tensor]) -> np.ndarray:
    """`[2, split, point]`, loss and accuracy, from `logits[point, sample, class]` with the splits in a row."""
    found = []
    for part, target in zip(logits.double().split([len(t) for t in targets], dim=1), targets, strict=True):
        target = target.expand(len(part), -1)
        loss = functional.cross_entropy(part.flatten(0, 1), target.flatten(), reduction="none")
        loss, right = (
            loss.view(len(part), -1).mean(dim=1),
            (part.argmax(dim=2) == target).double().mean(dim=1),
        )
        found.append(torch.where(loss.isfinite(), torch.stack([loss, right]), torch.nan))
    return torch.stack(found, dim=1).cpu().numpy()


def map_landscape(
    logits_at: Callable[[np.ndarray], Iterable[Tensor]],
    targets: list[Tensor],
    path: np.ndarray,
    grid: int,
    tolerance: float,
) -> Landscape:
    """Map the box around `path[checkpoint, 2]`. An axis along which the path does not move has one entry."""
    centre, half = (path.max(axis=0) + path.min(axis=0)) / 2, np.ptp(path, axis=0) * (0.5 + MARGIN)
    on_path, moves = torch.stack(list(logits_at(path))), half > 0
    x, y = (np.linspace(c - h, c + h, grid if h else 1) for c, h in zip(centre, half, strict=True))
    path_loss, path_accuracy = loss_and_accuracy(on_path, targets)
    if not moves.any():
        return Landscape(x, y, path_loss[:, :1, None], path_accuracy[:, :1, None], path_loss, 0.0, True, 1)

    # The spline's units lie between the parameters' own, in which the box may be thin, and a square.
    unit = np.sqrt(half[moves] * half.max())

    def lattice(size: int) -> np.ndarray:
        """The box's points, row by row."""
        return np.array(list(product(*(np.linspace(-h, h, size) for h in (half[moves] / unit)[::-1]))))[:, ::-1]

    def evaluate(points: np.ndarray) -> Tensor:
        places = np.tile(centre, (len(points), 1))
        places[:, moves] += points * unit
        return torch.stack(list(logits_at(places)))

    nodes = lattice(3 if moves.all() else 5)
    values = evaluate(nodes)
    for point, logits in zip((path - centre)[:, moves] / unit, on_path, strict=True):
        if distances(point[None], nodes).min() > 0.05:
            nodes, values = np.vstack([nodes, point]), torch.cat([values, logits[None]])
    while True:
        fit = _Fit(nodes, values, targets)
        points, expected = fit.least_sure(lattice(CANDIDATES), tolerance)
        found = evaluate(points)
        error = float(_relative_error(fit.at(points)[0], loss_and_accuracy(found, targets)[0]).max())
        nodes, values = np.vstack([nodes, points]), torch.cat([values, found])
        # The expected error is a typical one and no bound, so it must be well within the tolerance.
        converged = error <= tolerance and expected <= tolerance / 2 and len(nodes) >= MIN_NODES * len(unit)
        if converged or len(nodes) >= MAX_NODES:
            break
    loss, accuracy = _Fit(nodes, values, targets).at(lattice(grid)).reshape(2, len(targets), len(y), len(x))
    return Landscape(x, y, loss, accuracy, path_loss, error, converged, len(nodes))


class _Fit:
    """The spline through the nodes whose logits are finite. Cells beside the others are masked."""

    def __init__(self, nodes: np.ndarray, values: Tensor, targets: list[Tensor]) -> None:
        sound = values.flatten(1).isfinite().all(dim=1)
        self._nodes, self._broken, self._targets = nodes, ~sound.cpu().numpy(), targets
        self._spline, self._values = Spline(nodes[~self._broken]), values[sound]

    def at(self, points: np.ndarray) -> np.ndarray:
        """`[2, split, point]`: loss and accuracy."""
        return np.where(self._broken_near(points).any(axis=1), np.nan, self._scores(self._spline.weights(points)))

    def least_sure(self, candidates: np.ndarray, tolerance: float) -> tuple[np.ndarray, float]:
        """The next round's points, and the largest error to be expected."""
        weights, freedom = self._spline.leave_one_out()
        truth = loss_and_accuracy(self._values, self._targets)[0]
        # How badly each node is predicted by the others tells how rough its surroundings are.
        rough = (_relative_error(self._scores(weights)[0], truth).max(axis=0).clip(max=10) / freedom) ** 2
        nearness = (distances(candidates, self._spline.nodes) + 1e-6) ** -4
        local = np.sqrt(nearness @ rough / nearness.sum(axis=1) + 0.3 * np.median(rough)) + 1e-12
        broken, gap = self._broken_near(candidates), distances(candidates, self._nodes).min(axis=1)
        freedoms = (Spline(self._nodes) if self._broken.any() else self._spline).freedom(candidates)
        chosen: list[int] = []
        doubts = []
        for _ in range(ROUND):
            freedom = freedoms.send(chosen[-1]) if chosen else next(freedoms)
            # The edge of a masked region is refined down to the candidates' spacing.
            edge = 10 * tolerance * gap * ~broken.all(axis=1)
            doubts.append(np.where(broken.any(axis=1), edge, local * freedom))
            chosen.append(int(np.where(gap > 0.01, doubts[-1], -1).argmax()))
            gap = np.minimum(gap, distances(candidates, candidates[chosen[-1:]])[:, 0])
        return candidates[chosen], float(doubts[0].max())

    def _broken_near(self, points: np.ndarray) -> np.ndarray:
        return self._broken[np.argpartition(distances(points, self._nodes), 3, axis=1)[:, :4]]

    def _scores(self, weights: np.ndarray) -> np.ndarray:
        parts = self._values.new_tensor(weights).split(CANDIDATES)
        return np.concatenate(
            [loss_and_accuracy(torch.tensordot(w, self._values, dims=1), self._targets) for w in parts], axis=2
        )


def _relative_error(guess: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """A masked cell claims nothing. A number where the truth is not finite is as wrong as can be."""
    errors = np.nan_to_num(np.abs(guess - truth) / np.maximum(truth, SMALL_LOSS), nan=np.inf, posinf=np.inf)
    return np.where(np.isnan(guess), 0, errors)
