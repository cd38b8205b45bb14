"""Records a run from the user's own training loop."""

import errno
import os
import secrets
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from torch import nn
from torch.utils.data import DataLoader

from kdrift_core.errors import RecordingWarning, UsageError, first_problem
from kdrift_core.run.config import plain_config
from kdrift_core.run.folder import RunFolder
from kdrift_core.run.live import LiveUpload
from kdrift_core.run.manifest import FORMAT_VERSION, Manifest, Scenario, Stage, Task
from kdrift_core.run.resume import Replay
from kdrift_core.run.stages import Forward, StageWriter
from kdrift_core.run.subnetworks import Impressions, Masks, store_impressions, store_masks
from kdrift_core.run.tasks import ClassNames, store_task
from kdrift_core.run.weights import WeightWriter, dump_tensors, model_state

DEFAULT_BATCH = 128
_UNSAID: Any = object()
_STORAGE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.ESTALE)


class Recorder:
    """Writes a run folder, one stage at a time. It never changes the model, the data or the random state.

    Args:
        path: The run folder. One that already holds a run is an error, unless `resume` is set.
        scenario: `"task"` predicts among a task's own classes, `"class"` among all classes seen so far, and
            `"domain"` among one shared set.
        forward: `(model, x, task index) -> logits`, by default `model(x)`. It may also return a list with one
            tensor a head, or a mapping or object with `logits`.
        task_head: A submodule that training replaces for each task. Each task keeps its own copy.
        name: Shown in the dashboard; by default the folder's name.
        config: Your settings, shown beside the results.
        upload: Upload each stage as it ends, in the background, to the server that you are logged in to.
        resume: Continue the recording in `path`, if there is one.
        batch_size: Of your own evaluation; by default that of the first test loader. It matters only where
            the samples of a batch affect each other.
        all_columns: In the class scenario, predict among all output columns, also those of classes not yet seen.
            Set it if your own evaluation does.
        masks: `(model, task index) -> {layer name: mask}`, the task's subnetwork. A mask has an entry from 0 to 1
            for each unit or each weight. It is asked for at every stage, for every task that has ended.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        scenario: Scenario,
        forward: Forward | None = None,
        task_head: str | None = None,
        name: str | None = None,
        config: Mapping[str, Any] | Any | None = None,
        upload: bool = False,
        resume: bool = False,
        batch_size: int | None = None,
        all_columns: bool = False,
        masks: Masks | None = None,
    ) -> None:
        if masks is not None and not callable(masks):
            raise UsageError(f"`masks` is a {type(masks).__name__}. Give `lambda model, task: {{layer name: mask}}`.")
        self._folder = RunFolder(path)
        self.path = self._folder.path
        self._forward, self._masks = forward or _call_model, masks
        self._batch_size, self._all_columns = batch_size, all_columns
        if all_columns and scenario == "task":
            raise UsageError("The task scenario predicts among a task's own classes. Leave out `all_columns`.")
        self.manifest = _checked(
            format=FORMAT_VERSION,
            id=secrets.token_hex(8),
            name=name or self.path.name,
            scenario=scenario,
            task_head=task_head,
            batch_size=batch_size or DEFAULT_BATCH,
            config=plain_config(config),
            tasks=[],
            stages=[],
        )
        if self._folder.manifest_path.exists():
            self.manifest = self._resumed(resume)
        self.path.mkdir(parents=True, exist_ok=True)
        self._weights = WeightWriter(self._folder, self.manifest)
        self._on_disk = self.manifest if self._folder.manifest_path.exists() else None
        self._replay = Replay(self.manifest) if self._on_disk else None
        self._unordered: set[int] = set()
        self._classes_listed = any(len(s.classes) < s.evaluations[0].width for s in self.manifest.stages[-1:])
        self._stopped = False
        self._upload = LiveUpload(self.path) if upload else None

    @property
    def tasks_ended(self) -> int:
        """How many tasks the recording holds to their end: the index of the task to train next."""
        return len(self.manifest.task_ends)

    def declare_task(
        self,
        *,
        test: Any,
        train: Any,
        classes: Iterable[int] | None = None,
        class_names: ClassNames | None = None,
        name: str | None = None,
    ) -> None:
        """Give the next task's data ahead of time. The arguments are those of `end_task`."""
        with self._step():
            if not self._stopped:
                task = store_task(self._folder, self.manifest, test, train, classes, class_names, name)
                if self._recorded_before(task) is None:
                    self._add_task(task, test, listed=classes is not None)

    def end_task(
        self,
        model: nn.Module,
        *,
        test: Any = _UNSAID,
        train: Any = _UNSAID,
        classes: Iterable[int] | None = None,
        class_names: ClassNames | None = None,
        name: str | None = None,
        task: int | None = None,
        impressions: Impressions | None = None,
    ) -> None:
        """Record the model as it is after a task. A task that was declared needs no data here.

        Args:
            test: The task's test set: a Dataset, a DataLoader or an `(x, y)` pair.
            train: Its training set, of which 2,000 samples are kept; or None, said explicitly.
            classes: The task's labels. Where the output is only as wide as the task, in column order.
            class_names: One for each class in that order, or all names by label.
            name: Of the task; by default T1, T2 and so on.
            task: Its index. Only a resumed recording may need it, to tell a new task from one that is repeated.
            impressions: `{old task index: (x, soft_labels)}`, the inputs that the method crafted during this task,
                with a probability for each of the old task's classes. 200 of each old task are kept.
        """
        with self._step():
            if self._stopped:
                return
            described = classes is not None or class_names is not None or name is not None
            if described or test is not _UNSAID or train is not _UNSAID:
                if test is _UNSAID or test is None or train is _UNSAID:
                    raise UsageError("end_task needs both `test=` and `train=`. Say `train=None` if there is none.")
                stored = store_task(self._folder, self.manifest, test, train, classes, class_names, name)
                repeats = None if task == len(self.manifest.tasks) else self._recorded_before(stored)
                if repeats is None and self.tasks_ended < len(self.manifest.tasks):
                    waiting = self.manifest.tasks[self.tasks_ended].name
                    raise UsageError(f"{waiting} is declared already. End it with `end_task(model)` alone.")
                if repeats is None:
                    self._add_task(stored, test, listed=classes is not None)
                if task is None:
                    task = self.tasks_ended if repeats is None else repeats
            self._add_stage(model, ends=True, name=None, task=task, impressions=impressions)

    def snapshot(self, model: nn.Module, *, name: str | None = None) -> None:
        """Record a stage that ends no task: before all training, or within a declared task."""
        with self._step():
            if not self._stopped:
                self._add_stage(model, ends=False, name=name, task=None)

    def check(self, model: nn.Module, *, test: Any, classes: Iterable[int] | None = None) -> str | None:
        """Try the first task's recording before any training, and write nothing.

        Raises what `end_task` would raise. Returns why the forward pass cannot be captured, or None if it can.
        """
        manifest = self.manifest
        with tempfile.TemporaryDirectory() as folder:
            trial = Recorder(folder, scenario=manifest.scenario, forward=self._forward, task_head=manifest.task_head)
            trial.declare_task(test=test, train=None, classes=classes)
            trial.snapshot(model)
        return trial.manifest.stages[0].evaluations[0].problem

    def _add_task(self, task: Task, test: Any, listed: bool) -> None:
        manifest, first = self.manifest, min(task.classes)
        if not listed and task.classes != list(range(first, first + len(task.classes))):
            self._unordered = self._unordered | {len(manifest.tasks)}
        self._classes_listed |= listed
        earlier = {label for other in manifest.tasks for label in other.classes}
        if manifest.scenario == "class" and earlier.intersection(task.classes):
            _warn(
                f"{task.name} has labels of earlier tasks, which count as the same classes. Unless classes "
                "really recur, give each task only its own test samples, with labels that no other task uses."
            )
        changes: dict[str, Any] = {"tasks": [*manifest.tasks, task]}
        if not manifest.tasks and self._batch_size is None and isinstance(test, DataLoader):
            changes["batch_size"] = min(test.batch_size or DEFAULT_BATCH, 65536)
        self.manifest = _checked(**dict(manifest) | changes)

    def _add_stage(
        self, model: nn.Module, ends: bool, name: str | None, task: int | None, impressions: Impressions | None = None
    ) -> None:
        manifest, ended = self.manifest, self.tasks_ended
        if not isinstance(model, nn.Module):
            raise UsageError(f"The model is a {type(model).__name__}. Give the torch.nn.Module itself.")
        if manifest.task_head is not None and manifest.task_head not in dict(model.named_modules()):
            children = [child for child, _ in model.named_children()]
            raise UsageError(f"The model has no submodule {manifest.task_head!r}. It has {children}.")
        weights, ties = self._weights.write(model_state(model))
        if self._replay and (index := self._replay.find_stage(weights, ends, task)) is not None:
            self._replay = replace(self._replay, stage=index + 1)
            return
        if task not in (None, ended):
            raise UsageError(f"The next task to end has the index {ended}, not {task}. End the tasks in order.")
        if len(manifest.tasks) < (ended + 1 if ends else 1):
            raise UsageError("There is no task to record: give `test=` and `train=`, or call declare_task first.")

        all_columns = self._all_columns or (manifest.scenario == "domain" and not self._classes_listed)
        writer = StageWriter(self._folder, manifest, model, self._forward, self._unordered, all_columns)
        evaluations = writer.evaluations()
        stage: dict[str, Any] = {
            "name": name or (f"M{ended + 1}" if ends else self._snapshot_name()),
            "ends_task": ended if ends else None,
            "classes": writer.classes,
            "weights": weights,
            "ties": ties,
            "logits": self._folder.add(dump_tensors(writer.logits)),
            "evaluations": evaluations,
            "diverged": writer.diverged,
        }
        if self._masks is not None:
            stage |= store_masks(self._folder, manifest, model, self._masks, ended + ends)
        if impressions is not None:
            stage["impressions"] = store_impressions(self._folder, manifest.tasks[: ended + 1], impressions)
        self.manifest = _checked(**dict(manifest) | {"stages": [*manifest.stages, stage]})
        self._replay = None
        self._warn_about(self.manifest.stages[-1])
        if ends and not writer.diverged:
            writer.warn_if_at_chance(ended, evaluations[ended])

    def _warn_about(self, stage: Stage) -> None:
        if stage.diverged:
            _warn(f"The output of {stage.name} is not finite. The stage is marked, and left out of the analyses.")
        told = {e.problem for earlier in self.manifest.stages[:-1] for e in earlier.evaluations.values()}
        for problem in {evaluation.problem for evaluation in stage.evaluations.values()} - told - {None}:
            _warn(
                f"The forward pass of {stage.name} cannot be captured: {problem}. Accuracy and label drift are "
                "recorded; the other analyses need a `forward=` that stays within PyTorch."
            )

    def _snapshot_name(self) -> str:
        ends = self.manifest.task_ends
        step = len(self.manifest.stages) - (ends[-1] if ends else 0)
        return f"M{len(ends)}.{step}" if step else "M0"

    def _recorded_before(self, task: Task) -> int | None:
        """The index of this task, if a restarted script gives it again."""
        if not self._replay or (index := self._replay.find_task(task)) is None:
            return None
        self._replay = replace(self._replay, task=index + 1)
        return index

    def _resumed(self, resume: bool) -> Manifest:
        if not resume:
            raise UsageError(
                f"{self.path} already holds a run. Choose another folder, delete that one, or continue it with "
                "`resume=True`."
            )
        stored = self._folder.read_manifest()
        if (stored.scenario, stored.task_head) != (self.manifest.scenario, self.manifest.task_head):
            raise UsageError(
                f"{self.path} was recorded with scenario={stored.scenario!r} and task_head={stored.task_head!r}. "
                "Resume it with the same."
            )
        return stored

    @contextmanager
    def _step(self) -> Iterator[None]:
        """All or nothing: a call that fails leaves the recording as it was."""
        before = dict(vars(self))
        try:
            yield
            if self.manifest.stages and self.manifest is not self._on_disk:
                if (self._folder.read_manifest() if self._folder.manifest_path.exists() else None) != self._on_disk:
                    raise UsageError(f"Another recorder writes to {self.path}. Give each run its own folder.")
                self._folder.write_manifest(self.manifest)
                self._on_disk = self.manifest
                if self._upload:
                    self._upload.notify()
        except BaseException as error:
            vars(self).update(before)
            if not (isinstance(error, OSError) and error.errno in _STORAGE_FAULTS):
                raise
            self._stopped = True
            _warn(f"Recording into {self.path} has stopped ({error}). Its finished stages are intact.")


def _call_model(model: nn.Module, x: Any, task: int) -> Any:
    return model(x)


def _checked(**fields: Any) -> Manifest:
    try:
        return Manifest(**fields)
    except ValidationError as error:
        raise UsageError(f"The run cannot be recorded: {first_problem(error)}.") from None


def _warn(message: str) -> None:
    warnings.warn(message, RecordingWarning, stacklevel=2)
