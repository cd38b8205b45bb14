"""What the callbacks share for frameworks in which each task is one call of `fit` or `train`."""

import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from torch import nn

from kdrift_core.errors import TrainingDataError, warn
from kdrift_core.integrations.fit_data import FitData, PerTask, entry
from kdrift_core.integrations.progress import (
    Progress,
    data_fingerprint,
    task_by_weights,
    unclear_restart,
    weights_fingerprint,
)
from kdrift_core.integrations.safety import check_task, never_raising
from kdrift_core.recording.data.sources import is_stream
from kdrift_core.recording.data.tasks import TaskData
from kdrift_core.recording.distributed.sharding import unsharded
from kdrift_core.recording.recorder import Recorder
from kdrift_core.recording.rehearsal import rehearsal
from kdrift_core.run.folder import RunFolder
from kdrift_core.run.manifest_parts import Scenario


class FitRecorder:
    """Ends one task for each fit. Give the same callback to the trainer of every task.

    Args:
        test: Each task's test data; by default the fit's own validation data.
        train: Each task's training data; by default the fit's own, where its samples have plain labels.
        classes: Each task's labels, where `Recorder.end_task` needs them.
        class_names: All names by label, or a function from a task's index to its own.
        check: Try the model before each fit. Switch it off if the model can predict only afterwards.
        first_task: With `resume`, the index of the task that this script fits first, where its weights do not tell.
        options: Those of `Recorder`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        scenario: Scenario,
        test: PerTask | None = None,
        train: PerTask | None = None,
        classes: PerTask | None = None,
        class_names: Sequence[str] | Mapping[int, str] | Callable[[int], Any] | None = None,
        check: bool = True,
        first_task: int | None = None,
        **options: Any,
    ) -> None:
        self._path = RunFolder(path).path
        self._options: dict[str, Any] = {"scenario": scenario, **options}
        self._test = test
        self._train = train
        self._classes = classes
        self._class_names = dict(enumerate(class_names)) if isinstance(class_names, Sequence) else class_names
        self._check = check
        self._first_task = first_task
        self._id = secrets.token_hex(8)
        self._progress = Progress()
        self._is_recording_fit = False
        self.recorder: Recorder | None = None
        """Opened by the main process alone, when its first fit starts."""

    def _begin(self, model: nn.Module, fit: FitData, is_main: bool, steps: range) -> None:
        """Before the first step, on every rank. Raises whatever would keep this task from being recorded."""
        with unsharded(model) as whole:
            if not is_main:
                return
            progress = Progress.read(self._path)
            is_first_fit = self._id not in (progress.callback, self._progress.callback)
            if self.recorder is None or (progress.callback == self._id and progress.process != os.getpid()):
                options = self._options if is_first_fit else self._options | {"resume": True}
                self.recorder = Recorder(self._path, **options)
                self.recorder.stopped = progress.stopped and not is_first_fit
                self._progress = progress
            was_interrupted, self._is_recording_fit = self._is_recording_fit, False
            if self.recorder.stopped:
                return
            # With `train=`, the fit's own data is read only where a restart may have to know it again.
            may_read = self._train is None or self._options.get("resume")
            data = data_fingerprint(fit.load(fit.train)) if may_read else None
            known = self._progress.task_trained_on(data)
            if not steps and known is not None and known < self.recorder.tasks_ended:
                # The fit has only loaded the last checkpoint of a task that is recorded.
                self._note_progress(known + 1 if is_first_fit else max(known + 1, self._progress.task))
                return
            task = self._task_of_first_fit(whole, fit, steps, data) if is_first_fit else self._progress.task
            self._check_fit(whole, fit, task, task_stated=not is_first_fit or self._first_task is not None)
            if not self.recorder.tasks_ended and not steps.start:
                self._progress.first_weights = weights_fingerprint(whole)
            if was_interrupted and data != self._progress.trained_on.get(task):
                warn(
                    "The fit before this one was interrupted, and is not recorded. This one has other training data, "
                    f"and takes its place as the task of index {task}. If it is the next task, finish that fit first."
                )
            self._progress.trained_on[task] = data
            self._is_recording_fit = True
            self._note_progress(task)

    def _store_data(self, fit: FitData) -> None:
        """After the last step, while the fit still has its data."""
        if self.recorder is None or not self._is_recording_fit:
            return
        task = self._progress.task
        with never_raising(self.recorder):
            data = self._data(fit, task)
            try:
                self.recorder.declare_task(**vars(data), task=task)
            except TrainingDataError as error:
                # Mixed labels or several loaders are no mistake of the user's.
                self.recorder.declare_task(**vars(replace(data, train=None)), task=task)
                warn(f"The task is recorded without training data; give the callback `train=`. {error}")

    def _end(self, model: nn.Module, placed: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        """Once nothing will change the model any more, on every rank. `placed` puts it on its device."""
        if self.recorder is None or not self._is_recording_fit:
            # The main process reports what goes wrong in gathering the shards.
            with suppress(Exception), unsharded(model):
                return
        else:
            self._is_recording_fit = False
            with never_raising(self.recorder), placed():
                self.recorder.end_task(model, task=self._progress.task)
            self._note_progress(self._progress.task + 1)

    def _note_progress(self, task: int) -> None:
        assert self.recorder is not None
        self._progress.callback = self._id
        self._progress.task = task
        self._progress.stopped = self.recorder.stopped
        self._progress.write(self._path)

    def _task_of_first_fit(self, model: nn.Module, fit: FitData, steps: range, data: str | None) -> int:
        assert self.recorder is not None
        recording = self.recorder.recording
        ended = self.recorder.tasks_ended
        if self._first_task is not None:
            return self._first_task
        if recording.replay is None or not ended:
            return 0
        task = task_by_weights(recording.run, model, self._progress.first_weights, steps)
        if self._progress.is_other_task(data, ended if task is None else task):
            # A checkpoint from within a recorded task looks like one of the next task.
            raise unclear_restart(ended)
        if task is not None and (task < ended or self._test is not None):
            return task
        # Data that is looked up by the task's index cannot tell which task this is. The fit's own can.
        if self._test is not None or self._repeats_an_ended_task(fit):
            raise unclear_restart(ended)
        return ended

    def _repeats_an_ended_task(self, fit: FitData) -> bool:
        assert self.recorder is not None
        recording = self.recorder.recording
        ended = self.recorder.tasks_ended
        with rehearsal(recording, task=0) as trial:
            validation = trial.with_task(TaskData(fit.load(fit.validation()), None))[0].manifest.tasks[-1].test
        # Domains that share their test set are told apart by their weights alone.
        return [task.test for task in recording.manifest.tasks[:ended]].count(validation) == 1

    def _check_fit(self, model: nn.Module, fit: FitData, task: int, task_stated: bool) -> None:
        assert self.recorder is not None
        data = self._data(fit, task)
        if is_stream(data.train):
            # Reading it now might take its samples from the training.
            data = replace(data, train=None)
        tried = model if self._check else None
        try:
            check_task(self.recorder, tried, data, task, task_stated)
        except TrainingDataError:
            if self._train is not None:
                raise
            check_task(self.recorder, tried, replace(data, train=None), task, task_stated)

    def _data(self, fit: FitData, task: int) -> TaskData:
        names = self._class_names
        return TaskData(
            test=fit.load(fit.validation() if self._test is None else entry(self._test, task, "test")),
            train=fit.load(fit.train if self._train is None else entry(self._train, task, "train")),
            classes=None if self._classes is None else entry(self._classes, task, "classes"),
            class_names=names(task) if callable(names) else names,
        )
