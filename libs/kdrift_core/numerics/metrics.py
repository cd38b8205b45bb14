"""The summary numbers of a run. The field uses one word for several of them, so each has its own name."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kdrift_core.results import Result


def accuracy_of(predictions: Result, given_task: bool = False) -> float:
    """The share of a result of `predictions` that is right, or NaN where the stage has diverged."""
    predicted = predictions["predicted_given_task" if given_task else "predicted"]
    return np.nan if predictions["diverged"] else float((predicted == predictions["label"]).mean())


@dataclass(frozen=True)
class Scores:
    """Accuracies at the ends of the tasks. Snapshots between them do not count."""

    accuracy: np.ndarray
    """[end of task, task], square."""
    sizes: np.ndarray
    """[task]: test samples."""
    untrained: np.ndarray
    """[task]: accuracy before any training, NaN if no such stage was recorded."""

    def seen(self, pooled: bool) -> np.ndarray:
        """[end of task]: the accuracy on all tasks so far, as a mean over tasks or over samples."""
        weights = self.sizes if pooled else np.ones(len(self.sizes))
        return np.tril(self.accuracy) @ weights / weights.cumsum()

    def fall(self, start: np.ndarray) -> float:
        """The mean of `start[task]` minus the final accuracy, over all tasks but the last."""
        return _mean((start - self.accuracy[-1:])[:, :-1])

    def peak(self, with_final: bool) -> np.ndarray:
        """[task]: the best accuracy since the task was learned."""
        since = np.tril(self.accuracy)
        return (since if with_final else since[:-1]).max(axis=0, initial=0)


@dataclass(frozen=True)
class Metric:
    """A named summary. Values are fractions, and NaN where undefined."""

    title: str
    definition: str
    of: Callable[[Scores], float]


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else float("nan")


METRICS: dict[str, Metric] = {
    "final_accuracy": Metric(
        "Final accuracy",
        "Mean over tasks after the last task (KnowledgeDrift, Eq. 2).",
        lambda s: _mean(s.seen(pooled=False)[-1:]),
    ),
    "final_accuracy_pooled": Metric(
        "Final accuracy, pooled",
        "Over all test samples after the last task (PyCIL).",
        lambda s: _mean(s.seen(pooled=True)[-1:]),
    ),
    "incremental_accuracy": Metric(
        "Incremental accuracy",
        "Mean over the tasks so far, averaged over the ends of all tasks.",
        lambda s: _mean(s.seen(pooled=False)),
    ),
    "incremental_accuracy_pooled": Metric(
        "Incremental accuracy, pooled",
        "Over all test samples so far, averaged over the ends of all tasks (iCaRL, PyCIL).",
        lambda s: _mean(s.seen(pooled=True)),
    ),
    "forgetting": Metric(
        "Forgetting",
        "Just trained minus final, over all tasks but the last (KnowledgeDrift, Eq. 3; Avalanche).",
        lambda s: s.fall(s.accuracy.diagonal()),
    ),
    "peak_forgetting": Metric(
        "Peak forgetting",
        "Best earlier accuracy minus final, over all tasks but the last (Chaudhry et al.; FACIL).",
        lambda s: s.fall(s.peak(with_final=False)),
    ),
    "peak_forgetting_with_final": Metric(
        "Peak forgetting, with final",
        "As peak forgetting, but the final accuracy may be the best, so never negative (Mammoth, PyCIL).",
        lambda s: s.fall(s.peak(with_final=True)),
    ),
    "bwt": Metric(
        "Backward transfer",
        "Final minus just trained, over all tasks but the last (GEM, DSN).",
        lambda s: 0.0 - s.fall(s.accuracy.diagonal()),
    ),
    "forward_transfer": Metric(
        "Forward transfer",
        "Accuracy just before a task is trained minus before any training, over all tasks but the first (GEM).",
        lambda s: _mean(s.accuracy.diagonal(1) - s.untrained[1:]),
    ),
}
