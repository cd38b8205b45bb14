"""The registry of analyses: scope, parameters and inputs. It loads no torch, so the API can plan jobs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from kdrift_core.run.manifest import Manifest

Need = tuple[str, int, int]
"""An analysis, a task and a stage."""
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Count = Annotated[int, Field(ge=2, le=1_000_000)]


class Options(BaseModel):
    """The parameters of an analysis. One that it shares with an analysis that it needs is passed on."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ModelDriftOptions(Options):
    samples: Count = 500
    grid: int = Field(default=41, ge=2, le=201)
    tolerance: float = Field(default=0.02, gt=0)
    seed: Seed = 0


class SaliencyOptions(Options):
    samples: Count = 2000
    seed: Seed = 0


class AttributionOptions(SaliencyOptions):
    maps: int = Field(default=1000, ge=1, le=1_000_000)
    form: Literal["paper", "levin"] = "paper"


class InformationOptions(Options):
    samples: Count = 2000
    batch: int = Field(default=100, ge=4, le=500)
    alpha: float = Field(default=1.0, gt=0, le=16)
    width: float = Field(default=2.0, gt=0)
    seed: Seed = 0


class RecoveryOptions(Options):
    samples: Count = 2000
    seed: Seed = 0


class BlameOptions(Options):
    train_samples: Count = 512
    test_samples: Count = 500
    seed: Seed = 0


class RepairOptions(Options):
    train_samples: Count = 1000
    share: float = Field(default=0.2, gt=0, le=1)
    seed: Seed = 0


def _nothing(manifest: Manifest, task: int, stage: int) -> Iterable[Need]:
    return ()


def _all_predictions(manifest: Manifest, task: int, stage: int) -> Iterable[Need]:
    return (("predictions", t, s) for s, record in enumerate(manifest.stages) for t in record.evaluations)


def _at_every_stage(part: str, manifest: Manifest, task: int, stage: int) -> Iterable[Need]:
    return ((part, task, s) for s, record in enumerate(manifest.stages) if task in record.evaluations)


def _before_and_after(manifest: Manifest, task: int, stage: int) -> Iterable[Need]:
    return (("predictions", task, s) for s in (manifest.task_ends[task], stage))


def _saliency(manifest: Manifest, task: int, stage: int) -> Iterable[Need]:
    return [("saliency", task, stage)]


def _task_information(manifest: Manifest, task: int, stage: int) -> Iterable[Need]:
    return (("filter_information", task, s) for s in manifest.stages_since(task))


def _rankings(manifest: Manifest, task: int, stage: int) -> Iterable[Need]:
    return [("saliency", task, stage), *(("filter_information", task, s) for s in (manifest.task_ends[task], stage))]


@dataclass(frozen=True)
class Spec:
    """One analysis. Its code is `compute` in the module of the same name under `kdrift_core.analyses`."""

    scope: Literal["run", "task", "pair", "later pair"]
    """A pair is a task and a stage; in a later pair the stage is the task's own or comes after it."""
    needs: Callable[[Manifest, int, int], Iterable[Need]] = _nothing
    options: type[Options] = Options
    planned: Literal["always", "small runs", "worst stage", "when needed"] = "small runs"
    """Small runs get it for every stage of every task, or for the stage at which each task is at its worst."""
    all_tasks: bool = False
    """It scores the stage on the other tasks too."""
    reads_stages: bool = True
    """False for an analysis of the data alone, whose result a new stage leaves as it is."""
    reads_masks: bool = False
    """It reads the masks and impressions, and is planned only for runs that have some."""
    kept: bool = True
    """False for a large result that no other analysis needs: `analyze` does not keep it in memory."""
    version: int = 1
    """Raise it when the result changes, so that stored results are not reused."""


# Within a task, jobs are served in this order: what is quick comes first.
ANALYSES: dict[str, Spec] = {
    "predictions": Spec("pair", planned="when needed"),
    "performance": Spec("run", _all_predictions, planned="always"),
    "label_drift": Spec("task", partial(_at_every_stage, "predictions"), planned="always"),
    "probabilities": Spec("pair", planned="when needed"),
    "confidence": Spec("task", partial(_at_every_stage, "probabilities"), planned="when needed"),
    "pictures": Spec("task", reads_stages=False),
    "recovery": Spec("later pair", _before_and_after, RecoveryOptions, planned="worst stage", version=2),
    "saliency": Spec("later pair", _before_and_after, SaliencyOptions),
    "attribution": Spec("later pair", _saliency, AttributionOptions, kept=False),
    "filter_information": Spec("later pair", options=InformationOptions, planned="when needed"),
    "information": Spec("task", _task_information, InformationOptions),
    "model_drift": Spec("task", options=ModelDriftOptions, version=2),
    "blame": Spec("later pair", _rankings, BlameOptions, planned="worst stage", all_tasks=True),
    "excitation": Spec("later pair", planned="when needed"),
    "repair": Spec("run", options=RepairOptions, planned="when needed"),
    "subnetworks": Spec("run", reads_masks=True),
}
