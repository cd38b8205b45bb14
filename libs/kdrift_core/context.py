"""What an analysis is given to work with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from kdrift_core.errors import NotApplicableError
from kdrift_core.evaluation.evaluation_set import EvaluationSet
from kdrift_core.network.batching import BatchPlan, plan_batches
from kdrift_core.network.execute import Network
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.planning.planner import AnalysisRequest
from kdrift_core.results import NOT_APPLICABLE, Result
from kdrift_core.run.manifest import Manifest
from kdrift_core.run.reader import Run, Samples

PROBE_SAMPLES = 4


@dataclass(frozen=True)
class Context:
    """One unit of work on one run."""

    run: Run
    unit: AnalysisRequest
    device: torch.device
    fetch: Callable[[AnalysisRequest], Result]
    progress: Callable[[float], None]

    @property
    def manifest(self) -> Manifest:
        """The run's manifest."""
        return self.run.manifest

    @property
    def task(self) -> int:
        """The unit's task."""
        assert self.unit.task is not None
        return self.unit.task

    @property
    def stage(self) -> int:
        """The unit's stage."""
        assert self.unit.stage is not None
        return self.unit.stage

    @property
    def own_stage(self) -> int:
        """The stage that ended the task."""
        return self.manifest.task_ends[self.task]

    @property
    def test(self) -> Samples:
        """The task's test set."""
        return self.run.test(self.task)

    def need(self, analysis: str, stage: int, task: int | None = None) -> Result:
        """A result that the catalog lists among this unit's needs. If that does not apply, nor does this."""
        result = self.fetch(self.run.planner.needed(self.unit, analysis, self.task if task is None else task, stage))
        if NOT_APPLICABLE in result:
            raise NotApplicableError(result[NOT_APPLICABLE])
        return result

    def network(self, stage: int) -> Network:
        """A stage's checked forward pass on the task."""
        return self.run.network(self.task, stage, self.device)

    def probe(self) -> Tensor:
        """A few test inputs, from which to learn a network's structure."""
        return self.test.inputs(balanced_sample(self.test.labels, PROBE_SAMPLES))

    def targets(self, labels: np.ndarray, stage: int) -> Tensor:
        """Each label's place among a stage's logits."""
        allowed = np.array(self.manifest.allowed_classes(self.task, stage))
        order = allowed.argsort()
        return torch.from_numpy(order[np.searchsorted(allowed[order], labels)]).to(self.device)

    def on_task(self, task: int) -> "Context":
        """The same work, looking at another task."""
        return replace(self, unit=replace(self.unit, task=task))

    def pace(self, network: Network, order: int = 0) -> BatchPlan:
        """The pace for derivatives of this order. Samples that affect each other keep the recorded batch size."""
        return plan_batches(network, self.probe(), order, self.manifest.batch_size if network.graph.coupled else None)

    def trial(self, split: Literal["train", "test"], size: int, stage: int, seed: int = 0) -> EvaluationSet:
        """Up to `size` samples of the task, to be scored among a stage's classes."""
        samples = self.test if split == "test" else self.run.train(self.task)
        if samples is None:
            raise NotApplicableError(
                f"{self.manifest.tasks[self.task].name} was recorded without training data, and nothing is fitted "
                "on test data. Record it with `train=`."
            )
        chosen = balanced_sample(samples.labels, size, seed)
        return EvaluationSet(samples, chosen, self.targets(samples.labels[chosen], stage), self.pace)

    def batches(self, sample: np.ndarray, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Test inputs, and their targets at the unit's stage. Going through them reports the progress."""
        targets = self.targets(self.test.labels[sample], self.stage).split(size)
        for index, inputs in enumerate(self.test.chunks(sample, size)):
            self.progress(index * size / len(sample))
            yield inputs, targets[index]
