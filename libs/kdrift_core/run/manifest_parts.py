"""The records that a manifest is made of: tasks with their data, and stages with their evaluations."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from kdrift_core.base.records import Dict, List, Record

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Name = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]+$")]
Index = Annotated[int, Field(ge=0, lt=2**31)]
Scenario = Literal["task", "class", "domain"]


class Split(Record):
    """A task's test set or training sample."""

    size: int = Field(ge=1)
    shape: List[Index] = Field(max_length=8)
    """Of one input."""
    inputs: List[Sha256] = Field(min_length=1)
    """Consecutive chunks, each holding `x[sample, ...]`."""
    labels: Sha256
    """Holds `y[sample]` and `index[sample]`, the position in the user's data set."""


class Task(Record):
    """One task and its data."""

    name: Name
    classes: List[Index] = Field(min_length=1)
    class_names: List[Name]
    test: Split
    train: Split | None


class Evaluation(Record):
    """How one stage computes the logits of one task."""

    graph: Sha256 | None
    constants: Sha256 | None = None
    """Tensors that the graph reads and the state dict lacks."""
    width: int = Field(ge=1)
    """How many columns the model's output has."""
    columns: List[Index] | None = None
    """The output column of each allowed class. None where a label is its column."""
    live: Literal["check", "all"] = "check"
    """Whether the stage's `logits` hold a few test samples of this task, or all of them."""
    problem: str | None = None
    """Why there is no graph."""


class Stage(Record):
    """The model at one moment of training."""

    name: Name
    ends_task: Index | None
    """None for a snapshot."""
    classes: List[Index] = Field(min_length=1)
    """The classes seen so far."""
    weights: Dict[Sha256, List[str]]
    """The state dict: which keys to take from which blob. An unchanged tensor stays in its old blob."""
    ties: Dict[str, str] = Field(default={})
    """Keys that share their tensor with a key in `weights`."""
    logits: Sha256
    """The live model's `logits.<task>[sample, allowed class]` on the test samples `sample.<task>`."""
    evaluations: Dict[Index, Evaluation]
    """By task. A task that is not yet learned may be absent."""
    diverged: bool = False
    """The model's output is not finite."""
    mask_shapes: Dict[Name, List[Index]] = Field(default={})
    """The masked layers in order, each with the shape of its masks."""
    masks: Dict[Index, Dict[Name, Sha256 | None]] = Field(default={})
    """By task and layer, the masks that differ from the stage before; None where one is gone.

    Each blob holds a boolean `mask`. What it lacks of the layer's shape, at the end of each axis, is unused.
    """
    impressions: Dict[Index, Sha256] = Field(default={})
    """By old task: `x[impression, ...]` and `labels[impression, class]`, crafted on the way to this stage."""


SUBNETWORK_FIELDS = frozenset({"mask_shapes", "masks", "impressions"})
