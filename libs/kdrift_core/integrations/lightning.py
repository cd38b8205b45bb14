"""Records each Lightning fit as one task: `Trainer(callbacks=[RecorderCallback("runs/mine", scenario="class")])`."""

import copy
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import nn
from torch.utils.data import DataLoader, Dataset

from kdrift_core.errors import UsageError, warn
from kdrift_core.integrations.fit_data import FitData, no_test_data
from kdrift_core.integrations.fits import FitRecorder
from kdrift_core.recording.capture.preserve_state import nested_objects, own_randomness, preserved_contents
from kdrift_core.recording.distributed.sharding import is_fsdp_wrapper
from kdrift_core.recording.in_progress import DEFAULT_BATCH
from kdrift_core.recording.resuming.lineage import ended_task_with

# Lightning is published as `lightning` and as `pytorch_lightning`, and each refuses the other's callbacks.
if not TYPE_CHECKING and "pytorch_lightning" in sys.modules and "lightning" not in sys.modules:
    from pytorch_lightning import Callback
else:
    from lightning.pytorch import Callback


class RecorderCallback(FitRecorder, Callback):
    """See `FitRecorder` for the arguments. `forward` is given the LightningModule."""

    _has_begun = False
    _pending_device: Any = None
    """The device of a fit whose training has ended but is not yet recorded. At any other time it is None."""

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        """Reset the state.

        The set-up is checked only at the first batch, since later hooks may still grow the model.
        """
        self._has_begun = False
        self._pending_device = None

    def on_train_batch_start(self, trainer: Any, pl_module: Any, *args: Any) -> None:
        """Check the set-up before the first step. A `fast_dev_run` is not recorded."""
        if not self._has_begun and not trainer.fast_dev_run:
            self._has_begun = True
            # Lightning starts no batch of a fit that is finished, so at least one step remains.
            steps = range(trainer.global_step, trainer.global_step + 1)
            with _as_in_validation(trainer, pl_module):
                self._begin(_model(trainer), _fit_data(trainer), trainer.is_global_zero, steps)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """Store the task's data."""
        if self._has_begun:
            self._has_begun = False
            self._pending_device = pl_module.device
            with _as_in_validation(trainer, pl_module):
                self._store_data(_fit_data(trainer))

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        """Handle a fit that resumed from its own final checkpoint, and so had no step to train.

        Its task may still need recording, if the script died between saving that checkpoint and recording the stage.
        """
        if self._pending_device is None and trainer.ckpt_path and not trainer.fast_dev_run:
            self._pending_device = trainer.strategy.root_device
            steps = range(trainer.global_step, trainer.global_step)
            with _as_in_validation(trainer, pl_module), _on_device(self._pending_device, pl_module):
                self._begin(_model(trainer), _fit_data(trainer), trainer.is_global_zero, steps)
                self._store_data(_fit_data(trainer))

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Record the stage.

        This is the last hook: in earlier ones, other code may still load averaged or best weights.
        """
        device = self._pending_device
        self._pending_device = None
        if device is not None:
            with _as_in_validation(trainer, pl_module):
                self._end(_model(trainer), partial(_on_device, device, pl_module))
        elif stage in ("validate", "test") and trainer.ckpt_path:
            self._warn_if_not_recorded(_model(trainer), trainer.ckpt_path)

    def _warn_if_not_recorded(self, model: Any, checkpoint: Any) -> None:
        """Warn if the trainer has evaluated weights that were not recorded, as `trainer.test(ckpt_path="best")` may."""
        if self.recorder is None or self.recorder.stopped or not self.recorder.tasks_ended:
            return
        trained = {key: parameter for key, parameter in model.named_parameters() if parameter.requires_grad}
        is_whole = not is_fsdp_wrapper(model) and all(type(each) is nn.Parameter for each in trained.values())
        if is_whole and ended_task_with(self.recorder.recording.run, trained) is None:
            warn(
                f"The trainer has evaluated {checkpoint}, but the recording has the weights that the fit left, so "
                "their accuracies differ. To record the best weights, load them in your module's `on_fit_end`."
            )


def _model(trainer: Any) -> Any:
    """The LightningModule. Under FSDP it is the outer wrapper instead, since that holds some of the weights."""
    return trainer.model if is_fsdp_wrapper(trainer.model) else trainer.lightning_module


@contextmanager
def _as_in_validation(trainer: Any, module: Any) -> Iterator[None]:
    """Make the trainer report that it is validating, since batch hooks often augment the data during training.

    Anything that the hooks log, or store on the module or the data module, is discarded.
    """
    stage = trainer.state.stage
    held = nested_objects(vars(owner) for owner in (module, trainer.datamodule) if owner is not None)
    with preserved_contents(item for item in held if isinstance(item, dict | list | set | deque)):
        vars(module)["log"] = lambda *args, **kwargs: None
        trainer.validating = True
        try:
            yield
        finally:
            trainer.state.stage = stage


@contextmanager
def _on_device(device: Any, module: Any) -> Iterator[None]:
    """Move the module to `device` for the block. Lightning has moved it to the CPU by the end of a fit."""
    present = module.device
    if present == device:
        yield
        return
    try:
        module.to(device)
        yield
    finally:
        module.to(present)


def _fit_data(trainer: Any) -> FitData:
    loaders = _loaders(trainer.train_dataloader)
    train = loaders[0] if len(loaders) == 1 else dict(enumerate(loaders))
    return FitData(train, partial(_validation, trainer), partial(_through_hooks, trainer.lightning_module))


def _validation(trainer: Any) -> Any:
    if not trainer.enable_validation:
        raise no_test_data("Give `fit` one validation loader, and a `validation_step`")
    if (found := trainer.val_dataloaders) is None:
        # The trainer has no loaders until it first validates.
        with own_randomness():
            found = trainer.fit_loop.epoch_loop.val_loop._data_source.dataloader()
    if len(loaders := _loaders(found)) != 1:
        raise UsageError(
            f"The fit has {len(loaders)} validation loaders, and it is not clear which is this task's. "
            "Give the callback `test=`, with each task's own data."
        )
    return loaders[0]


def _loaders(loaders: Any) -> list[Any]:
    several = list(loaders.values()) if isinstance(loaders, dict) else loaders
    return list(several) if isinstance(several, list | tuple) else [several]


def _through_hooks(module: Any, data: Any) -> Any:
    """The data as the model receives it, after the batch-transfer hooks of the module or the data module."""
    precision = module.trainer.precision_plugin
    # Only double precision is applied here. For a half-precision model, the recorder converts the inputs itself.
    to_precision = precision.convert_input if precision.precision == "64-true" else lambda batch: batch
    if not isinstance(data, DataLoader | Dataset):
        return to_precision(data)
    loader = copy.copy(data) if isinstance(data, DataLoader) else DataLoader(data, DEFAULT_BATCH)
    collate = loader.collate_fn

    def transferred(rows: Any) -> Any:
        with _not_training(module):
            return module._apply_batch_transfer_handler(module._on_before_batch_transfer(to_precision(collate(rows))))

    loader.collate_fn = transferred
    return loader


@contextmanager
def _not_training(module: Any) -> Iterator[None]:
    """Clear the modules' `training` flags for the block, since batch hooks may test them too.

    `eval` is not called, because some modules override it to merge their adapters.
    """
    training = [part for part in module.modules() if part.training]
    try:
        for part in training:
            part.training = False
        yield
    finally:
        for part in training:
            part.training = True
