"""Tries the recording of a task before it is trained, in a folder that is thrown away."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from kdrift_core.errors import UsageError
from kdrift_core.recording.in_progress import Recording
from kdrift_core.recording.model.weights import WeightWriter
from kdrift_core.run.folder import ScratchFolder


class _NoWeights(WeightWriter):
    """Writing them would take most of the time, and cannot go wrong for a reason that the user could mend."""

    def __init__(self) -> None:
        pass

    def write(self, state: object) -> tuple[dict[str, list[str]], dict[str, str]]:
        return {}, {}


@contextmanager
def rehearsal(recording: Recording, task: int) -> Iterator[Recording]:
    """The recording as it was before a task. What is added to it is gone after the block."""
    manifest = recording.manifest
    ends = manifest.task_ends
    if not 0 <= task <= len(ends):
        raise UsageError(f"The next task has the index {len(ends)}, not {task}. Check the tasks in order.")
    stages = [
        stage.model_copy(update={"evaluations": {t: e for t, e in stage.evaluations.items() if t < task}})
        for stage in manifest.stages[: ends[task - 1] + 1 if task else 0]
    ]
    with tempfile.TemporaryDirectory() as path:
        yield replace(
            recording,
            folder=ScratchFolder(path, recording.folder),
            manifest=manifest.model_copy(update={"tasks": manifest.tasks[:task], "stages": stages}),
            options=replace(recording.options, masks=None),
            weights=_NoWeights(),
            replay=None,
            given={index: stored for index, stored in recording.given.items() if index < task},
        )
