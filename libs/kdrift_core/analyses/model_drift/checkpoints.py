"""A task's checkpoints and the plane through them, evaluated on the same samples."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count, product
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from kdrift_core.context import Context
from kdrift_core.network.edit.checkpoint_path import CheckpointPath
from kdrift_core.network.edit.layer_filters import require_weights
from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.reach import reaching_parameters, routes, used_parameters
from kdrift_core.network.prefix_cache import PrefixCache
from kdrift_core.numerics.landscape import MAX_NODES, scores
from kdrift_core.numerics.plane import fit_plane
from kdrift_core.numerics.sampling import balanced_sample

Item = TypeVar("Item")


class Drift:
    """The checkpoints are those of `stages`, the task's own first. Logits have the splits in a row."""

    def __init__(self, context: Context, stages: list[int], samples: int, seed: int) -> None:
        self._context, self._stages, self._evaluations = context, stages, count(1)
        self.last = context.network(stages[-1])
        require_weights(self.last)
        self._path = CheckpointPath(self.last, [context.run.state_dict(stage, context.task) for stage in stages])
        self._each = np.eye(len(stages))
        self.plane = fit_plane(self._path.gram(self._used_weights()))
        self._origin = self._path.vector(self._each[0])
        self._axes = [self._path.vector(mix - mix.sum() * self._each[0]) for mix in self.plane.mix]

        recorded = {"train": context.run.train(context.task), "test": context.test}
        splits = {name: data for name, data in recorded.items() if data}
        self.chosen = {name: balanced_sample(data.labels, samples, seed) for name, data in splits.items()}
        """The samples of each split that was recorded."""
        self._labels = [data.labels[self.chosen[name]] for name, data in splits.items()]
        self._inputs = [data.inputs(self.chosen[name]) for name, data in splits.items()]
        self._pace = context.pace(self.last)
        self._moving = PrefixCache(self.last, self._path.shared, self._inputs, self._pace)

    def targets(self, stage: int) -> list[Tensor]:
        """For each split, its labels' places among a stage's logits."""
        return [self._context.targets(labels, stage) for labels in self._labels]

    def logits_at(self, points: np.ndarray) -> Iterator[Tensor]:
        """Those of each of `points[point, 2]` in the plane."""
        return self._evaluate(self._in_plane, points)

    def losses(self) -> tuple[np.ndarray, np.ndarray]:
        """`[split, checkpoint]` twice: among each stage's own classes, and among those of the last."""
        context, stages = self._context, self._stages
        alone = self._losses(self._evaluate(self._as_recorded, map(context.network, stages)), stages)
        common, classes = alone.copy(), [context.manifest.allowed_classes(context.task, stage) for stage in stages]
        # A head may hide the classes that are still to come by itself, so that the allowed ones never change.
        masks_grow = context.manifest.scenario == "class" and classes[0] == classes[-1]
        if grown := [index for index in range(len(stages)) if classes[index] != classes[-1] or masks_grow]:
            common[:, grown] = self._losses(self._evaluate(self._with_last_classes, grown), stages[-1:] * len(grown))
        return alone, common

    def _used_weights(self) -> dict[str, Tensor]:
        """For each parameter, the elements that can reach the logits, or that any of the task's samples uses.

        A probe finds all of most networks. The samples are run only while something that moved is not yet found.
        """
        context, last = self._context, len(self._stages) - 1
        used = reaching_parameters(self.last, context.probe())
        moved = {key: self._path.moved(key) for key in used if key in self._path.shared}
        recorded = context.run.train(context.task)
        trials = [context.trial("test", context.test.size, self._stages[-1])]
        if recorded is not None:
            trials.append(context.trial("train", recorded.size, self._stages[-1]))
        checkpoints = range(last + 1) if routes(self.last, context.probe()) else (0, last)
        for checkpoint, trial in product(checkpoints, trials):
            keys = [key for key, mask in moved.items() if (mask & ~used[key][self._path.shared[key]].cpu()).any()]
            if not keys:
                break
            network = self._checkpoint(checkpoint)
            for found in trial.map(network, partial(_used_by_batch, network, keys), order=1):
                for key, mask in found.items():
                    used[key] |= mask
        return used

    def _checkpoint(self, index: int) -> Network:
        """The last network with one checkpoint's weights."""
        return self._path.network(self._path.vector(self._each[index]))

    def _in_plane(self, point: np.ndarray) -> Tensor:
        moves = list(zip(point.tolist(), self._axes, strict=False))
        vector = {key: sum((p * axis[key] for p, axis in moves), start) for key, start in self._origin.items()}
        return self._moving.logits(self._path.network(vector))

    def _as_recorded(self, network: Network) -> Tensor:
        return torch.cat([network.logits(x, self._pace.size) for x in self._inputs])

    def _with_last_classes(self, checkpoint: int) -> Tensor:
        return self._moving.logits(self._checkpoint(checkpoint))

    def _losses(self, logits: Iterable[Tensor], scored_as: list[int]) -> np.ndarray:
        pairs = zip(logits, scored_as, strict=True)
        return np.array([scores(each[None], self.targets(stage))[0, :, 0] for each, stage in pairs]).T

    def _evaluate(self, function: Callable[[Item], Tensor], items: Iterable[Item]) -> Iterator[Tensor]:
        for logits, done in zip(self._pace.map(function, items), self._evaluations, strict=False):
            # It is not known how many will be needed. A third of the most is usual.
            self._context.progress(1 - np.exp(-5 * done / (MAX_NODES + 2 * len(self._stages))))
            yield logits


def _used_by_batch(network: Network, keys: list[str], batch: Tensor, targets: Tensor) -> dict[str, Tensor]:
    return used_parameters(network, keys, batch)
