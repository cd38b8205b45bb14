"""The hooks through which a method changes the training loop."""

from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple, TypeVar, cast

import torch
from pydantic import BaseModel, ConfigDict, PrivateAttr
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from kdrift_train.networks.multihead import MultiHead

if TYPE_CHECKING:
    from kdrift_train.loop import TaskTrainer

Model = TypeVar("Model", bound=nn.Module)
Tensors = dict[str, Tensor]


class Batch(NamedTuple):
    """Inputs `x[sample, ...]` of one task, and `y[sample]`, their columns in that task's head."""

    x: Tensor
    y: Tensor
    task: int
    through: Tensor | float = 1.0
    """From 0 at an epoch's first step to 1 at its last."""


class Method(BaseModel, Generic[Model]):
    """A way to train a model that is called as `model(x, task)`. Its fields are its options."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    static: ClassVar[bool] = False
    """Whether each step of a task launches the same kernels and reads nothing back, so that CUDA may replay it."""

    _generator: torch.Generator = PrivateAttr(default_factory=torch.Generator)
    _kept: Tensors = PrivateAttr(default_factory=dict)
    """All that the method carries from one task to the next, besides the model. A checkpoint saves it."""

    def seed(self, seed: int) -> None:
        """Seed the method's own draws. The loop has others, so all methods see the same batches."""
        self._generator.manual_seed(seed)

    def build(self, new_network: Callable[[], MultiHead]) -> Model:
        """The model before the first task."""
        return cast(Model, new_network())

    def add_task(self, model: Model, task: int) -> None:
        """Give the model the modules and buffers that a task adds. Resuming repeats this, and then loads them."""

    def learn(self, model: Model, data: Batch, course: "TaskTrainer") -> None:
        """Train on a task. A method may prepare first, or fit several times."""
        course.fit(model, self, data)

    def trained(self, model: Model, task: int) -> list[Tensor]:
        """What the optimiser moves."""
        return list(model.parameters())

    def loss(self, model: Model, batch: Batch) -> Tensor:
        """What one step minimises."""
        return cross_entropy(model(batch.x, batch.task), batch.y)

    def after_backward(self, model: Model, batch: Batch) -> None:
        """May change the gradients before the optimiser uses them."""

    def after_step(self, model: Model, batch: Batch) -> None:
        """Follows each update."""

    def end_task(self, model: Model, data: Batch) -> None:
        """Sees the task's whole training set, after its last update and before the stage is recorded."""

    def impressions(self) -> dict[int, tuple[Tensor, Tensor]]:
        """Inputs that the last task's end made up for earlier tasks, and their soft labels, to be recorded."""
        return {}

    def state(self) -> Tensors:
        """What `restore` needs to go on with the next task."""
        return self._kept | {"generator": self._generator.get_state()}

    def restore(self, state: Tensors) -> None:
        """Take up a `state`, which is on the model's device."""
        self._kept = dict(state)
        self._generator.set_state(self._kept.pop("generator").cpu())
