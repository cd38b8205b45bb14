"""Loads a checkpoint into a model as strictly as `load_state_dict` does, except that growing layers are resized."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from kdrift_core.errors import UsageError
from kdrift_core.importing.growth import Growth
from kdrift_core.importing.matching import EARLIER_COPY, listed
from kdrift_core.recording.capture.tape import Place, place_of
from kdrift_core.recording.model.weights import model_state

_BATCH_NORM_COUNTER = "num_batches_tracked"
_TRAINING_STATE = re.compile(r"(^|_)(ewc|si|fisher|omega|importances?|optimi[sz]er|scheduler)(_|$)", re.IGNORECASE)


@contextmanager
def loaded(
    model: nn.Module, weights: Mapping[str, Tensor], kept: Collection[str], growth: Growth, stage: int
) -> Iterator[None]:
    """Give the model a stage's weights for the block, and restore the built model afterwards.

    The `kept` keys may be absent from `weights`. They then have the built values, never those of another stage.
    """
    is_complete = all(key in weights or key in kept for key in model_state(model))
    with _without(model, [] if is_complete else growth.later_heads(model, stage)):
        state = model_state(model)
        _require_all_of_the_model(model, state, weights, kept)
        _require_all_of_the_checkpoint(model, state, weights)
        given = {key: weights[key] for key in state if key in weights}
        _require_ties(state, given)
        resized = [key for key, tensor in given.items() if tensor.shape != state[key].shape]
        for key in resized:
            growth.require_resizable(model, key, state[key], given[key])
        with _restored([state[key] for key in given]):
            for key in resized:
                state[key].data = state[key].new_empty(given[key].shape)
            try:
                # Call the base class's method, since an override may take other arguments. The modules' load hooks
                # still run.
                nn.Module.load_state_dict(model, given, strict=False)
            except RuntimeError as error:
                raise UsageError(f"{error} Build the model that was trained.") from error
            yield


@contextmanager
def _without(model: nn.Module, paths: list[str]) -> Iterator[None]:
    """Remove the submodules at these paths for the block."""
    entries = [(model.get_submodule(parent), name) for parent, _, name in (path.rpartition(".") for path in paths)]
    before = {container: dict(container._modules) for container, _ in entries}
    try:
        for container, name in entries:
            del container._modules[name]
        yield
    finally:
        for container, modules in before.items():
            container._modules.clear()
            container._modules.update(modules)


@contextmanager
def _restored(tensors: list[Tensor]) -> Iterator[None]:
    """After the block, give these tensors back their original storage, shape and values."""
    before = [(tensor, tensor.data, tensor.detach().to("cpu", copy=True)) for tensor in tensors]
    try:
        yield
    finally:
        for tensor, memory, values in before:
            tensor.data = memory.copy_(values)


def _require_all_of_the_model(
    model: nn.Module, state: Mapping[str, Tensor], weights: Mapping[str, Tensor], kept: Collection[str]
) -> None:
    """Raise if a tensor of the model is neither in the checkpoint, nor tied to one that is, nor `kept`."""
    given = {place_of(tensor) for key, tensor in state.items() if key in weights or key in kept}
    if missing := [
        key for key, tensor in state.items() if place_of(tensor) not in given and _BATCH_NORM_COUNTER not in key
    ]:
        raise UsageError(
            f"It lacks {listed(missing)}. It has {listed(list(weights))}. Build the model that was trained; or, "
            "if the built model already has the right values for some keys, name them with --keep."
        )
    others = {key for key, value in model.state_dict().items() if value is not None} - state.keys()
    if unreadable := sorted(others.difference(kept)):
        raise UsageError(
            f"The model's state has {listed(unreadable)}, and only dense tensors are read from a checkpoint. "
            "Set the right values in your function, and name them with --keep."
        )


def _require_all_of_the_checkpoint(
    model: nn.Module, state: Mapping[str, Tensor], weights: Mapping[str, Tensor]
) -> None:
    """Raise if the checkpoint has weights that the model lacks, other than a training method's bookkeeping."""
    unset = (name for name, value in vars(model).items() if value is None)
    attributes = {*model._modules, *model._parameters, *model._buffers, *unset}

    def is_bookkeeping(key: str) -> bool:
        """Whether a key holds training state: a count, an earlier network, a Fisher matrix or the optimiser."""
        first = key.partition(".")[0]
        if first in attributes or first.isdigit():
            return False
        is_count = first == key and not weights[key].is_floating_point()
        return is_count or bool(EARLIER_COPY.search(first) or _TRAINING_STATE.search(first))

    known = model.state_dict().keys()
    extra = [key for key in weights if key not in state and key not in known and _BATCH_NORM_COUNTER not in key]
    extra = [key for key in extra if not is_bookkeeping(key)]
    if extra:
        raise UsageError(
            f"It has {listed(extra)}, which the model lacks. Build the model that was trained; or, if the forward "
            "pass does not use them, name them with --ignore."
        )


def _require_ties(state: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> None:
    """Raise if the checkpoint has different values for tied weights. Loading would silently keep the last one."""
    first: dict[Place, str] = {}
    for key, tensor in weights.items():
        other = first.setdefault(place_of(state[key]), key)
        if other != key and state[key].numel() and not torch.equal(tensor.nan_to_num(), weights[other].nan_to_num()):
            raise UsageError(
                f"Its {other} and {key} differ, and are one tensor in the model. Build it without the tie."
            )
