"""The order of training, from the checkpoints' names and from the counters in them. A doubtful order is refused."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from kdrift_core.errors import UsageError

TASK_COUNTERS = ("task", "tasks", "task_id", "task_idx", "task_index", "current_task", "cur_task")
STEP_COUNTERS = ("global_step", "step", "epoch")
Counters = Mapping[str, float]

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
_VERSIONED = re.compile(r"-v\d+\.ckpt$")
_REMEDY = "List the files yourself, one for each task and in the order of training, and add --as-listed."


@dataclass(frozen=True)
class _Column:
    """A number that differs between the names of a series, and the word before it."""

    word: str
    values: list[int]

    @property
    def is_distinct(self) -> bool:
        return len(set(self.values)) == len(self.values)

    @property
    def counts_up(self) -> bool:
        return self.is_distinct and max(self.values) - min(self.values) == len(self.values) - 1


def arrange(paths: Sequence[Path], counters: Sequence[Counters], from_folder: bool) -> list[Path]:
    """The paths, first task first. `counters` has what each file says of its progress."""
    if len(paths) < 2:
        return list(paths)
    names, given = _with_first_version([str(path) for path in paths]), list(range(len(paths)))
    columns = _columns(names)
    task_column = _task_column(columns)
    by_name = _sorting(task_column.values) if task_column else _common_order(columns)
    tasks = _distinct_counter(counters, TASK_COUNTERS)

    def shown(order: Sequence[int]) -> str:
        return ", ".join(str(paths[index]) for index in order[:8])

    if not from_folder and not _is_alphabetical(paths):
        order = given
        if by_name not in (None, given) and task_column and task_column.counts_up:
            raise UsageError(f"The checkpoints are numbered, but given in the order {shown(given)}. {_REMEDY}")
    elif by_name is not None:
        order = by_name
    elif tasks:
        order = _sorting(tasks[1])
    elif from_folder:
        raise UsageError(f"The folder holds no numbered series of checkpoints, but {shown(given)}. {_REMEDY}")
    elif _alphabet_misleads(names):
        raise UsageError(f"The alphabetical order {shown(given)} may not be that of training. {_REMEDY}")
    else:
        order = given

    # Steps and epochs start again with each task in many loops, so they do not overrule a name that numbers the task.
    named_by_task = task_column is not None and order == by_name
    counter = tasks or (None if named_by_task else _distinct_counter(counters, STEP_COUNTERS))
    if counter and _sorting(counter[1]) != order:
        name, values = counter
        found = ", ".join(f"{values[index]:.10g}" for index in order[:8])
        raise UsageError(f"In the order {shown(order)}, the checkpoints' own `{name}` is {found}. {_REMEDY}")
    return [paths[index] for index in order]


def _with_first_version(names: list[str]) -> list[str]:
    """Lightning writes `last.ckpt`, then `last-v1.ckpt`. This calls the first `last-v0.ckpt`."""
    if not any(map(_VERSIONED.search, names)):
        return names
    return [name if _VERSIONED.search(name) else re.sub(r"\.ckpt$", "-v0.ckpt", name) for name in names]


def _columns(names: Sequence[str]) -> list[_Column]:
    """The numbers in which the names differ, if they differ in nothing else. Scores and seeds are no order."""
    parts = [_NUMBER.split(name) for name in names]
    if len({tuple(each[::2]) for each in parts}) > 1:
        return []
    columns = []
    for place in range(1, len(parts[0]), 2):
        numbers = [each[place] for each in parts]
        word = "".join(re.findall(r"[a-z]+", parts[0][place - 1].lower())[-1:])
        is_score = re.search("acc|loss|score|top|seed", word) or not all(map(str.isdecimal, numbers))
        if len(set(numbers)) > 1 and not is_score:
            columns.append(_Column(word, [int(number) for number in numbers]))
    return columns


def _task_column(columns: Sequence[_Column]) -> _Column | None:
    """The number that is called a task, or else the first, if it counts up by one and is no step of training."""
    for column in columns:
        if column.is_distinct and re.fullmatch(r"t|\w*task|exp|experience|session|phase|stage", column.word):
            return column
    if columns and columns[0].counts_up and not re.search("^ep?$|epoch|step|iter", columns[0].word):
        return columns[0]
    return None


def _common_order(columns: Sequence[_Column]) -> list[int] | None:
    """The order in which no number falls, such as that of an epoch and a step."""
    rows = list(zip(*(column.values for column in columns), strict=True))
    if not rows or len(set(rows)) < len(rows):
        return None
    order = sorted(range(len(rows)), key=rows.__getitem__)
    rises = all(column.values[a] <= column.values[b] for column in columns for a, b in pairwise(order))
    # A new version means that a step came up again, so the steps do not run on from task to task.
    restarts = any(column.word == "v" for column in columns)
    return order if rises and not restarts else None


def _is_alphabetical(paths: Sequence[Path]) -> bool:
    """Whether a shell may have given this order. It sorts by character, with or without punctuation and case."""
    names = [str(path) for path in paths]
    return any(each == sorted(each) for each in (names, [re.sub(r"\W|_", "", name.lower()) for name in names]))


def _alphabet_misleads(names: Sequence[str]) -> bool:
    """Whether there is 10 before 2, a score, a version, `final` before the rest, or `model` beside `model_1`."""
    padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), name) for name in names]
    patterns = {_NUMBER.sub("0", name) for name in names}
    if sorted(range(len(names)), key=padded.__getitem__) != sorted(range(len(names)), key=names.__getitem__):
        return True
    if (len(patterns) == 1 and not _columns(names)) or any(map(_VERSIONED.search, names)):
        return True
    stems = [Path(name).stem for name in names]
    is_final = [bool(re.search(r"(?<![a-z])(final|last)(?![a-z])", stem.lower())) for stem in stems]
    unnumbered = any(re.fullmatch(rf"{re.escape(stem)}[\W_]*\d+\W*", other) for stem in stems for other in stems)
    return is_final != sorted(is_final) or unnumbered


def _distinct_counter(counters: Sequence[Counters], names: Sequence[str]) -> tuple[str, list[float]] | None:
    """The first of these counters that every file has, with its values, unless two files share a value."""
    for name in names:
        if all(name in each for each in counters):
            values = [each[name] for each in counters]
            return (name, values) if len(set(values)) == len(values) else None
    return None


def _sorting(values: Sequence[float]) -> list[int]:
    return sorted(range(len(values)), key=values.__getitem__)
