"""Which task a fit is, also when each fit runs in a process of its own, or the script has been restarted."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from torch import nn

from kdrift_core.base.files import write_atomically
from kdrift_core.errors import UsageError
from kdrift_core.recording.capture.preserve_state import own_randomness
from kdrift_core.recording.data.sources import is_stream, open_source
from kdrift_core.recording.model.weights import fingerprint
from kdrift_core.recording.resuming.lineage import ended_task_with
from kdrift_core.run.reader import Run

_FILE = ".fits.json"


class Progress(BaseModel):
    """How far a callback has come. It is kept in the run folder, since a forked process takes its memory with it."""

    callback: str = ""
    """Tells the callback that wrote this from that of an earlier start of the script."""
    process: int = 0
    task: int = 0
    """The index of the next fit."""
    stopped: bool = False
    first_weights: str | None = None
    """The fingerprint of the model before the first task."""
    trained_on: dict[int, str | None] = {}
    """The fingerprint of the training data of each task that has begun."""

    def task_trained_on(self, data: str | None) -> int | None:
        """The task with this training data, if there is exactly one."""
        tasks = [task for task, known in self.trained_on.items() if known == data]
        return tasks[0] if data is not None and len(tasks) == 1 else None

    def is_other_task(self, data: str | None, task: int) -> bool:
        """Whether a fit's training data is known as that of another task than this one."""
        return data is not None and data != self.trained_on.get(task) and data in self.trained_on.values()

    @classmethod
    def read(cls, folder: Path) -> "Progress":
        """What was last written, if anything."""
        with suppress(OSError, ValidationError):
            return cls.model_validate_json((folder / _FILE).read_bytes())
        return cls()

    def write(self, folder: Path) -> None:
        """A full disk shows, and is reported, when the stage is written."""
        self.process = os.getpid()
        with suppress(OSError):
            write_atomically(folder / _FILE, self.model_dump_json().encode())


def weights_fingerprint(model: nn.Module) -> str | None:
    """None for a model that has lazy layers."""
    parameters = dict(model.named_parameters())
    return None if any(map(nn.parameter.is_lazy, parameters.values())) else fingerprint(parameters)


def data_fingerprint(data: Any) -> str | None:
    """Of a data set's size and first samples. None for a stream, and for what the recorder cannot read."""
    if is_stream(data):
        return None
    with suppress(Exception), own_randomness(data):
        source = open_source(data, "The training data")
        if source.positions is not None:
            for x, y, _ in source.batches():
                return fingerprint({"x": x, "y": torch.from_numpy(y), "size": torch.tensor(len(source.positions))})
    return None


def task_by_weights(run: Run, model: nn.Module, first_weights: str | None, steps: range) -> int | None:
    """The task that a restarted script is about to train, or None if its weights do not tell.

    `steps` are those that remain of the fit. It starts above 0 if the trainer has loaded a checkpoint.
    """
    now = weights_fingerprint(model)
    if now is None:
        return None
    if now == first_weights:
        return 0
    trained = {key: parameter for key, parameter in model.named_parameters() if parameter.requires_grad}
    if (ended := ended_task_with(run, trained)) is not None:
        return ended + 1 if steps else ended
    return len(run.manifest.task_ends) if steps.start else None


def unclear_restart(ended: int) -> UsageError:
    """For a restarted script whose first fit could be any task."""
    return UsageError(
        f"The recording holds {ended} task{'s' if ended > 1 else ''}, and it is not clear which task this fit is: "
        "its model and data neither repeat the first start nor go on from the end of a task. Seed the script, or "
        "load the checkpoint of the last task and skip those that are done. Or say which it is: give the callback "
        f"`first_task={ended}` for the next task."
    )
