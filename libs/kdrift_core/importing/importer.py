"""Drives the recorder through one checkpoint for each task."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kdrift_core.errors import UsageError
from kdrift_core.importing.checkpoints import in_order, read_checkpoint
from kdrift_core.importing.matching import loaded, match_keys, unborn_modules
from kdrift_core.run.manifest import Scenario
from kdrift_core.run.recorder import Recorder
from kdrift_core.run.weights import model_state

_TASK_KEYS = {"test", "train", "classes", "class_names", "name"}


def import_run(
    checkpoints: Sequence[str | os.PathLike[str]] | os.PathLike[str],
    build: Callable[[], Sequence[Any]],
    out: str | os.PathLike[str],
    *,
    scenario: Scenario,
    prefix: str | None = None,
    keep: Sequence[str] = (),
    ignore: Sequence[str] = (),
    report: Callable[[str], None] = lambda line: None,
    **options: Any,
) -> None:
    """Write a run folder from checkpoints. All of them are checked before anything is recorded.

    Args:
        build: Returns `(model, tasks)` or `(model, tasks, forward)`. Each task is a dict of the arguments of
            `Recorder.end_task`. The model may be a function from a task's index to the model after that task.
        prefix: Under which the checkpoints hold the model, where they hold several.
        keep: Starts of keys that the checkpoints lack, and for which the built model has the right values.
        ignore: Starts of keys in the checkpoints that the model does not use.
        options: Those of `Recorder`.
    """
    paths = in_order([Path(path).expanduser() for path in _several(checkpoints)])
    keep, ignore = _several(keep), _several(ignore)
    models, tasks, forward = _built(build)
    if len(paths) != len(tasks):
        raise UsageError(
            f"There are {len(paths)} checkpoints and {len(tasks)} tasks. Give one checkpoint for each task, "
            "saved at its end."
        )

    def weights_of(model: nn.Module, path: Path) -> dict[str, Tensor]:
        found = match_keys(model, read_checkpoint(path), prefix)
        return {key: tensor for key, tensor in found.items() if not key.startswith(ignore)}

    base: set[str] | None = None
    recorder = Recorder(out, scenario=scenario, forward=forward, **options)
    for recording in (False, True):
        for stage, path in enumerate(paths):
            model = models(stage)
            try:
                weights = weights_of(model, path)
                kept = {key for key in model_state(model) if key.startswith(keep)}
                if _is_adapter(model, weights):
                    base = _pretrained_keys(model, _built(build)[0](stage)) if base is None else base
                    kept |= base
                unborn = []
                if model_state(model).keys() - weights.keys() - kept:
                    unborn = unborn_modules(model, weights, weights_of(model, paths[-1]), stage)
                with loaded(model, weights, kept, unborn):
                    if recording:
                        beside = sorted({key.partition(".")[0] for key in weights.keys() - model_state(model).keys()})
                        report(f"M{stage + 1}: {path}" + (f" (not used: {', '.join(beside[:8])})" if beside else ""))
                        recorder.end_task(model, **tasks[stage])
            except UsageError as error:
                raise UsageError(f"Cannot import {path}. {error}") from error


def _several(given: Any) -> tuple[Any, ...]:
    """A lone name is one entry. Taken letter by letter, it would match nearly any key."""
    return (given,) if isinstance(given, str | os.PathLike) else tuple(given)


def _built(build: Callable[[], Sequence[Any]]) -> tuple[Callable[[int], nn.Module], list[Any], Any]:
    parts = build()
    if not isinstance(parts, tuple | list) or len(parts) not in (2, 3) or not callable(parts[0]):
        raise UsageError("The build function must return `(model, tasks)` or `(model, tasks, forward)`.")
    model, tasks, forward = parts[0], list(parts[1]), parts[2] if len(parts) == 3 else None
    if not all(isinstance(task, Mapping) and {"test", "train"} <= set(task) <= _TASK_KEYS for task in tasks):
        raise UsageError(f'Each task must be a dict with "test" and "train", and no keys but {sorted(_TASK_KEYS)}.')
    return (lambda stage: model) if isinstance(model, nn.Module) else model, tasks, forward


def _is_adapter(model: nn.Module, weights: Mapping[str, Tensor]) -> bool:
    """peft saves what it trains, and leaves the frozen base to the model hub."""
    return hasattr(model, "peft_config") and not weights.keys() >= model_state(model).keys()


def _pretrained_keys(model: nn.Module, twin: nn.Module) -> set[str]:
    """The keys that an adapter need not hold: frozen, the same in a second build, and not the head."""
    heads = [name for name, module in model.named_modules() if isinstance(module, nn.Linear)][-1:]
    state, again = model_state(model), model_state(twin)
    adapters = tuple(f".{name}" for name in getattr(model, "peft_config", ()))
    return {
        key
        for key, tensor in state.items()
        # peft keeps the untrained original of a head that it saves, and never calls it.
        if ".original_module." in key
        or (
            not tensor.requires_grad
            and key.rpartition(".")[0] not in heads
            and not key.rpartition(".")[0].endswith(adapters)
            and torch.equal(tensor, again[key])
        )
    }
