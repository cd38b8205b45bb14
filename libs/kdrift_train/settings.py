"""The settings that all methods share."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt


class TrainingSettings(BaseModel):
    """The defaults are those of split-cifar10: one pass with a reduced ResNet-18. Presets override them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    network: str = "resnet18"
    width: PositiveInt = 20
    dropout: float = Field(default=0, ge=0, lt=1)
    he_init: bool = False
    """Whether the shared layers get He initialisation (He et al., 2015), whose weights exceed PyTorch's default."""
    optimiser: Literal["sgd", "adam"] = "sgd"
    learning_rate: PositiveFloat = 0.03
    decay: bool = False
    """Whether the learning rate falls linearly over a task's epochs."""
    batch_size: PositiveInt = 10
    epochs: PositiveInt = 1
    tasks: PositiveInt | None = None
    """How many of the benchmark's tasks to train on; by default all."""
    validation: float = Field(default=0, ge=0, le=0.5)
    """The share of each task's training set that is held out."""
    tune: bool = False
    """Whether the held-out samples are recorded in place of the test set."""
    seed: int = Field(default=0, ge=0, lt=2**31)
