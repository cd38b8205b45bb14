"""Drives the recorder through one checkpoint for each task."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from torch import nn

from kdrift_core.errors import UsageError
from kdrift_core.importing.checkpoints import in_order
from kdrift_core.importing.matching import listed
from kdrift_core.importing.series import Models, Series
from kdrift_core.importing.staging import staged
from kdrift_core.recording.live_upload import LiveUpload
from kdrift_core.recording.recorder import Recorder
from kdrift_core.run.folder import RunFolder
from kdrift_core.run.manifest_parts import Scenario

_TASK_KEYS = {"test", "train", "classes", "class_names", "name"}


class _QuietRecorder(Recorder):
    """Keeps the reason for a stop. The usual warning says that the finished stages stay, and an import's do not."""

    reason: BaseException | None = None

    def stop(self, reason: BaseException) -> None:
        self.stopped = True
        self.reason = reason


def import_run(
    checkpoints: Sequence[str | os.PathLike[str]] | os.PathLike[str],
    build: Callable[[], Sequence[Any]],
    out: str | os.PathLike[str],
    *,
    scenario: Scenario,
    prefix: str | None = None,
    keep: Sequence[str] = (),
    ignore: Sequence[str] = (),
    as_listed: bool = False,
    name: str | None = None,
    upload: bool = False,
    report: Callable[[str], None] = lambda line: None,
    **options: Any,
) -> None:
    """Write a run folder from checkpoints. All are checked before anything is recorded, and a failure leaves no run.

    Args:
        build: Returns `(model, tasks)` or `(model, tasks, forward)`. Each task is a dict of the arguments of
            `Recorder.end_task`. The model may be a function from a task's index to the model after that task.
        prefix: Under which the checkpoints hold the model, where they hold several.
        keep: Keys, modules or patterns that the checkpoints lack, and for which the built model has the right values.
        ignore: Keys, modules or patterns in the checkpoints that the model does not use.
        as_listed: The checkpoints are given in the order of training, whatever their names and counters say.
        options: Like `name` and `upload`, those of `Recorder`.
    """
    paths = in_order([Path(path).expanduser() for path in _several(checkpoints)], as_listed)
    models, tasks, forward = _built(build)
    if len(paths) != len(tasks):
        raise UsageError(
            f"There are {len(paths)} checkpoints and {len(tasks)} tasks. Give one checkpoint for each task, "
            "saved at its end."
        )

    folder = RunFolder(out)
    is_new = not folder.manifest_path.exists()
    if is_new:
        name = name or folder.path.name
    # The recorder refuses or resumes a run that is there already.
    with staged(folder) if is_new else nullcontext(folder.path) as draft:
        recorder = _QuietRecorder(draft, scenario=scenario, forward=forward, name=name, **options)
        series = Series(paths, models, lambda: _built(build)[0], prefix, _several(keep), _several(ignore))
        for stage, path in enumerate(paths):
            with series.at(stage) as (model, unused):
                report(f"M{stage + 1}: {path}" + (f" (not used: {listed(unused)})" if unused else ""))
                recorder.end_task(model, **tasks[stage])
                if recorder.stopped:
                    raise UsageError(
                        f"The recording has stopped ({recorder.reason}). Free memory or disk space, and import again."
                    ) from recorder.reason
                manifest = recorder.manifest
                series.require_in_state(model, manifest.weight_blobs(None, manifest.task_ends[stage]))
    if upload:
        LiveUpload(folder.path).notify()


def _several(given: Any) -> tuple[Any, ...]:
    """A lone name is one entry. Taken letter by letter, it would match nearly any key."""
    return (given,) if isinstance(given, str | os.PathLike) else tuple(given)


def _built(build: Callable[[], Sequence[Any]]) -> tuple[Models, list[Any], Any]:
    parts = build()
    if not isinstance(parts, tuple | list) or len(parts) not in (2, 3) or not callable(parts[0]):
        raise UsageError("The build function must return `(model, tasks)` or `(model, tasks, forward)`.")
    model, tasks, forward = parts[0], list(parts[1]), parts[2] if len(parts) == 3 else None
    if not all(isinstance(task, Mapping) and {"test", "train"} <= set(task) <= _TASK_KEYS for task in tasks):
        raise UsageError(f'Each task must be a dict with "test" and "train", and no keys but {sorted(_TASK_KEYS)}.')
    return (lambda stage: model) if isinstance(model, nn.Module) else model, tasks, forward
