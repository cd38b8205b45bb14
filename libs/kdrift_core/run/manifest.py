"""The manifest: all that a run holds, with tensors and graphs named by their SHA-256."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Annotated, Any, Literal
from unicodedata import normalize

from pydantic import Field, JsonValue, StringConstraints, ValidationError, model_validator
from typing_extensions import Self

from kdrift_core import limits
from kdrift_core.base.bounded_json import read_json
from kdrift_core.base.records import List, Record, cause
from kdrift_core.errors import InvalidRunError, UsageError
from kdrift_core.limits import MAX_MANIFEST_BYTES, LimitError, require_at_most
from kdrift_core.run.consistency import check_counts
from kdrift_core.run.manifest_parts import Name, Scenario, Stage, Task

FORMAT_VERSION = 1


class Manifest(Record):
    """A whole run. Recording only ever appends tasks and stages."""

    format: Literal[1]
    id: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]
    name: Name
    scenario: Scenario
    task_head: Name | None = None
    batch_size: int = Field(ge=1, le=65536)
    config: dict[str, JsonValue] = Field(default={})
    tasks: List[Task] = Field(max_length=limits.MAX_TASKS)
    stages: List[Stage] = Field(max_length=limits.MAX_STAGES)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _check_counts(self.tasks, [stage.evaluations for stage in self.stages])
        _require_distinct("task name", (task.name for task in self.tasks))
        _require_distinct("stage name", (stage.name for stage in self.stages))
        for task in self.tasks:
            _require_distinct(f"class of task {task.name}", task.classes)
            if len(task.class_names) != len(task.classes):
                raise ValueError(f"task {task.name} needs one name for each of its classes")
        ended = 0
        for stage in self.stages:
            if stage.ends_task not in (None, ended):
                raise ValueError(f"stage {stage.name} ends task {stage.ends_task}, but task {ended} is next")
            ended += stage.ends_task is not None
            if not set(range(ended)) <= set(stage.evaluations) <= set(range(len(self.tasks))):
                raise ValueError(f"stage {stage.name} must evaluate every ended task, and no unknown one")
            _require_distinct(f"class of stage {stage.name}", stage.classes)
            if max([-1, *stage.masks, *stage.impressions]) >= ended:
                raise ValueError(f"stage {stage.name} has masks or impressions of a task that has not ended")
            for shape in stage.mask_shapes.values():
                if not 0 < len(shape) <= limits.MAX_RANK or 0 in shape:
                    raise ValueError(f"stage {stage.name} has a mask without entries, or with too many axes")
                require_at_most(math.prod(shape), limits.MAX_MASK_ENTRIES, "entries in a mask")
        self._check_columns()
        require_at_most(len(self.blobs()), limits.MAX_BLOBS, "blobs")
        return self

    def _check_columns(self) -> None:
        highest = [max(task.classes) for task in self.tasks]
        for stage, counts in zip(self.stages, allowed_counts(self), strict=True):
            seen = 0 if self.scenario == "task" else max(stage.classes)
            for task, evaluation in stage.evaluations.items():
                where, columns = f"stage {stage.name}, task {self.tasks[task].name}", evaluation.columns or []
                if evaluation.graph is None and evaluation.live != "all":
                    raise ValueError(f"{where} has neither a graph nor the logits of its test set")
                if len(set(columns)) != len(columns) or max(columns or [seen, highest[task]]) >= evaluation.width:
                    raise ValueError(f"{where} names a column twice, or one that its output lacks")
                if columns and len(columns) != counts[task]:
                    raise ValueError(f"{where} needs one column for each allowed class")

    @property
    def task_ends(self) -> list[int]:
        """The stage that ends each task, for the tasks that have ended."""
        return [index for index, stage in enumerate(self.stages) if stage.ends_task is not None]

    def stages_since(self, task: int) -> range:
        """The stage that ended a task, and all later ones."""
        return range(self.task_ends[task], len(self.stages))

    def tasks_so_far(self, stage: int) -> range:
        """The tasks that have ended by a stage, and the one that it is in the middle of."""
        ended = sum(record.ends_task is not None for record in self.stages[: stage + 1])
        return range(ended + (self.stages[stage].ends_task is None and ended in self.stages[stage].evaluations))

    def allowed_classes(self, task: int, stage: int) -> list[int]:
        """The labels among which a stage predicts on a task, in the order of its logits."""
        return allowed_classes(self.scenario, self.tasks[task].classes, self.stages[stage].classes)

    def columns(self, task: int, stage: int) -> list[int]:
        """The output column of each allowed class."""
        return self.stages[stage].evaluations[task].columns or self.allowed_classes(task, stage)

    def weight_blobs(self, task: int | None, stage: int) -> dict[str, tuple[str, str]]:
        """For each state-dict key, its blob and its name there. With `task_head`, the head is the task's."""
        record = self.stages[stage]
        found = {key: (blob, key) for blob, keys in record.weights.items() for key in keys}
        found |= {alias: found[key] for alias, key in record.ties.items() if key in found}
        ends = self.task_ends
        if self.task_head is None or task is None or task >= len(ends) or ends[task] >= stage:
            return found
        prefix, own = f"{self.task_head}.", self.weight_blobs(None, ends[task])
        shared = {key: place for key, place in found.items() if not key.startswith(prefix)}
        return shared | {key: place for key, place in own.items() if key.startswith(prefix)}

    @property
    def has_masks(self) -> bool:
        """Whether any stage records the tasks' subnetworks."""
        return any(stage.mask_shapes for stage in self.stages)

    @property
    def has_impressions(self) -> bool:
        """Whether any stage records impressions of an old task."""
        return any(stage.impressions for stage in self.stages)

    @property
    def evaluation_count(self) -> int:
        """How many pairs of a stage and a task were evaluated."""
        return sum(len(stage.evaluations) for stage in self.stages)

    @property
    def has_subnetworks(self) -> bool:
        """Whether it has either."""
        return self.has_masks or self.has_impressions

    def masks_at(self, stage: int) -> dict[int, dict[str, str]]:
        """By task and layer, the blob of each mask as it is at a stage. A layer that is absent is unused."""
        found: dict[int, dict[str, str | None]] = {}
        for record in self.stages[: stage + 1]:
            for task, layers in record.masks.items():
                found.setdefault(task, {}).update(layers)
        return {task: {layer: blob for layer, blob in layers.items() if blob} for task, layers in found.items()}

    def class_names(self, task: int) -> dict[int, str]:
        """Names by label, as seen from one task: other tasks may use the same labels for other things."""
        names = {label: str(label) for stage in self.stages[-1:] for label in stage.classes}
        for source in [*self.tasks, self.tasks[task]]:
            names.update(zip(source.classes, source.class_names, strict=True))
        return names

    def pair_name(self, task: int, stage: int) -> str:
        """How messages name a stage's evaluation on a task."""
        return f"{self.stages[stage].name} on {self.tasks[task].name}"

    def task_index(self, task: int | str) -> int:
        """The index of a task given by index or by name."""
        return _find("task", task, [task.name for task in self.tasks])

    def stage_index(self, stage: int | str) -> int:
        """The index of a stage given by index or by name."""
        return _find("stage", stage, [stage.name for stage in self.stages])

    def blobs(self) -> list[str]:
        """Every blob that the run needs, once each."""
        found: list[str | None] = []
        for split in (split for task in self.tasks for split in (task.test, task.train) if split):
            found += [*split.inputs, split.labels]
        for stage in self.stages:
            found += [*stage.weights, stage.logits, *stage.impressions.values()]
            found += [blob for layers in stage.masks.values() for blob in layers.values()]
            for evaluation in stage.evaluations.values():
                found += [evaluation.graph, evaluation.constants]
        return [blob for blob in dict.fromkeys(found) if blob is not None]

    def extends(self, earlier: "Manifest") -> bool:
        """Whether this is the recording `earlier`, as it was or with more tasks and stages."""
        return (
            (self.id, self.scenario, self.task_head, self.batch_size)
            == (earlier.id, earlier.scenario, earlier.task_head, earlier.batch_size)
            and self.tasks[: len(earlier.tasks)] == earlier.tasks
            and self.stages[: len(earlier.stages)] == earlier.stages
        )


def allowed_classes(scenario: Scenario, own: Sequence[int], seen: Sequence[int]) -> list[int]:
    """The labels to predict among, for a task with the classes `own` at a stage that has `seen` these."""
    return list(own) if scenario == "task" else list(dict.fromkeys([*seen, *own]))


def allowed_counts(manifest: Manifest) -> Iterator[dict[int, int]]:
    """For each stage, how many classes each of its tasks allows. Listing them for every pair would take minutes."""
    labels = dict.fromkeys(chain(*(task.classes for task in manifest.tasks), *(s.classes for s in manifest.stages)))
    require_at_most(len(labels), limits.MAX_CLASSES, "classes")
    places = {label: place for place, label in enumerate(labels)}

    def as_bits(classes: list[int]) -> int:
        bits = bytearray(len(places) // 8 + 1)
        for place in map(places.__getitem__, classes):
            bits[place >> 3] |= 1 << (place & 7)
        return int.from_bytes(bits, "little")

    own = [as_bits(task.classes) for task in manifest.tasks]
    for stage in manifest.stages:
        if manifest.scenario == "task":
            yield {task: len(manifest.tasks[task].classes) for task in stage.evaluations}
        else:
            seen = as_bits(stage.classes)
            yield {task: (seen | own[task]).bit_count() for task in stage.evaluations}


def parse_manifest(data: bytes) -> Manifest:
    """Read a manifest, or raise `InvalidRunError` with what is wrong in it."""
    try:
        fields = read_json(data.removeprefix(b"\xef\xbb\xbf"), MAX_MANIFEST_BYTES, limits.MAX_MANIFEST_VALUES)
        if isinstance(fields, dict) and type(fields.get("format")) is int and fields["format"] != FORMAT_VERSION:
            raise InvalidRunError(
                f"The run is not in format {FORMAT_VERSION}, the one that this release reads. Upgrade KnowledgeDrift."
            )
        # Counting comes before building. What has the wrong shape for it is left to pydantic to name.
        with suppress(TypeError, KeyError):
            check_counts(fields["tasks"], [stage["evaluations"] for stage in fields["stages"]])
        return Manifest.model_validate(fields)
    except ValueError as error:
        raised = error.errors()[0].get("ctx", {}).get("error") if isinstance(error, ValidationError) else error
        if isinstance(raised, LimitError):
            raise InvalidRunError(f"The manifest is too large: {raised}. {limits.RECORD_LESS}") from None
        raise InvalidRunError(
            f"The manifest is not valid ({cause(error)}). Restore manifest.json or record again."
        ) from None


def _check_counts(tasks: Sequence[Any], evaluations: Sequence[dict[Any, Any]]) -> None:
    require_at_most(len(tasks), limits.MAX_TASKS, "tasks")
    require_at_most(len(evaluations), limits.MAX_STAGES, "stages")
    require_at_most(len(tasks) * len(evaluations), limits.MAX_PAIRS, "tasks times stages")
    require_at_most(sum(map(len, evaluations)), limits.MAX_EVALUATIONS, "evaluations of a stage on a task")


def _require_distinct(what: str, values: Iterable[object]) -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise ValueError(f"the {what} {value!r} appears twice")
        seen.add(value)


def _find(kind: str, wanted: int | str, names: list[str]) -> int:
    if isinstance(wanted, str):
        if wanted in names:
            return names.index(wanted)
        # An accent may be stored as a character of its own, and typed as a part of its letter.
        composed = [normalize("NFC", name) for name in names]
        if normalize("NFC", wanted) in composed:
            return composed.index(normalize("NFC", wanted))
    elif -len(names) <= wanted < len(names):
        return int(wanted) % len(names)
    listed = ", ".join(names if len(names) <= 12 else [*names[:3], "...", names[-1]]) or "none yet"
    raise UsageError(f"The run has no {kind} {wanted!r:.220}. Its {kind}s are: {listed}.")
