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
    """The shape of one input, without the batch axis."""
    inputs: List[Sha256] = Field(min_length=1)
    """The blobs of the inputs, in order. Each holds a chunk of samples as `x[sample, ...]`."""
    labels: Sha256
    """The blob with the labels `y[sample]`, and with `index[sample]`, each sample's position in the user's data set."""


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
    """The blob of the captured forward pass, or None if it could not be captured."""
    constants: Sha256 | None = None
    """The blob of the tensors that the graph reads and that are not in the state dict."""
    width: int = Field(ge=1)
    """How many columns the model's output has."""
    columns: List[Index] | None = None
    """The output column of each allowed class. It is None if each label is the index of its own column."""
    live: Literal["check", "all"] = "check"
    """Which test samples the stage's `logits` cover for this task: a few to check the graph against, or all."""
    problem: str | None = None
    """Why the forward pass could not be captured."""


class Stage(Record):
    """The model at one moment of training."""

    name: Name
    ends_task: Index | None
    """The task whose training ended with this stage. It is None for a snapshot, which ends no task."""
    classes: List[Index] = Field(min_length=1)
    """The classes seen so far."""
    weights: Dict[Sha256, List[str]]
    """The state dict, as the keys to read from each blob. A tensor that has not changed stays in its earlier blob."""
    ties: Dict[str, str] = Field(default={})
    """Tied weights: each key maps to the key in `weights` whose tensor it shares."""
    logits: Sha256
    """The blob of the logits that the user's own model gave while it was recorded.

    For each task it holds `logits.<task>[sample, allowed class]`, and those samples' positions in the test set as
    `sample.<task>`.
    """
    evaluations: Dict[Index, Evaluation]
    """The evaluation of each task, by its index. A task that is not yet learned may be absent."""
    diverged: bool = False
    """Whether the model's output has NaN or infinite values."""
    mask_shapes: Dict[Name, List[Index]] = Field(default={})
    """The masked layers in order, each with the shape of its masks."""
    masks: Dict[Index, Dict[Name, Sha256 | None]] = Field(default={})
    """The blobs of the masks that changed since the stage before, by task and layer. None marks a removed mask.

    Each blob holds a boolean `mask`. It may be smaller than its layer: the missing end of each axis counts as unused.
    """
    impressions: Dict[Index, Sha256] = Field(default={})
    """The blob of the synthetic inputs that the method made for each old task, in the training before this stage.

    Each blob holds `x[impression, ...]` and the soft labels `labels[impression, class]`.
    """


SUBNETWORK_FIELDS = frozenset({"mask_shapes", "masks", "impressions"})
