"""Finds the order of training from the checkpoints' names and saved counters, and refuses if it is in doubt."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from kdrift_core.errors import UsageError

TASK_COUNTERS = ("task", "tasks", "task_id", "task_idx", "task_index", "current_task", "cur_task")
STEP_COUNTERS = ("global_step", "step", "epoch")
Counters = Mapping[str, float]

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
_VERSIONED = re.compile(r"-v\d+\.ckpt$")
_REMEDY = "List the files yourself, one for each task and in the order of training, and add --as-listed."


@dataclass(frozen=True)
class _NameNumber:
    """A number that differs between the file names, such as the 1, 2, 3 of `task1.pt`, `task2.pt`, `task3.pt`."""

    word: str
    """The word before the number, in lower case."""
    values: list[int]
    """The number's value in each name."""

    @property
    def is_distinct(self) -> bool:
        return len(set(self.values)) == len(self.values)

    @property
    def is_consecutive(self) -> bool:
        return self.is_distinct and max(self.values) - min(self.values) == len(self.values) - 1


class _SavedCounter(NamedTuple):
    """A counter such as `global_step`, with the value that each checkpoint has saved."""

    name: str
    values: list[float]


def arrange(paths: Sequence[Path], counters: Sequence[Counters], from_folder: bool) -> list[Path]:
    """The paths, first task first. `counters` has the task and step counters that each checkpoint has saved.

    An order that the user typed is kept. An alphabetical one may come from a folder or a shell pattern, so the numbers
    in the names decide, or else the saved task counter. Either way, an order that contradicts the counters is refused.
    """
    if len(paths) < 2:
        return list(paths)
    names = _with_first_version([str(path) for path in paths])
    given = list(range(len(paths)))
    name_numbers = _name_numbers(names)
    task_number = _task_number(name_numbers)
    by_name = _argsort(task_number.values) if task_number else _common_order(name_numbers)
    task_counter = _distinct_counter(counters, TASK_COUNTERS)

    def shown(order: Sequence[int]) -> str:
        return ", ".join(str(paths[index]) for index in order[:8])

    if not from_folder and not _is_alphabetical(paths):
        order = given
        if by_name not in (None, given) and task_number and task_number.is_consecutive:
            raise UsageError(f"The checkpoints are numbered, but given in the order {shown(given)}. {_REMEDY}")
    elif by_name is not None:
        order = by_name
    elif task_counter:
        order = _argsort(task_counter.values)
    elif from_folder:
        raise UsageError(f"The folder holds no numbered series of checkpoints, but {shown(given)}. {_REMEDY}")
    elif _alphabet_misleads(names):
        raise UsageError(f"The alphabetical order {shown(given)} may not be that of training. {_REMEDY}")
    else:
        order = given

    # Steps and epochs start again with each task in many loops, so they do not overrule a name that numbers the task.
    named_by_task = task_number is not None and order == by_name
    counter = task_counter
    if counter is None and not named_by_task:
        counter = _distinct_counter(counters, STEP_COUNTERS)
    if counter and _argsort(counter.values) != order:
        name, values = counter
        found = ", ".join(f"{values[index]:.10g}" for index in order[:8])
        raise UsageError(f"In the order {shown(order)}, the checkpoints' own `{name}` is {found}. {_REMEDY}")
    return [paths[index] for index in order]


def _with_first_version(names: list[str]) -> list[str]:
    """Rename `last.ckpt` to `last-v0.ckpt`, so that it sorts before the `last-v1.ckpt` that Lightning writes next."""
    if not any(map(_VERSIONED.search, names)):
        return names
    return [name if _VERSIONED.search(name) else re.sub(r"\.ckpt$", "-v0.ckpt", name) for name in names]


def _name_numbers(names: Sequence[str]) -> list[_NameNumber]:
    """The numbers that differ between the names. There are none if the names also differ in their text.

    Scores and seeds are left out, since they say nothing about the order.
    """
    # Splitting gives the text at the even positions, and the numbers at the odd ones.
    parts = [_NUMBER.split(name) for name in names]
    if len({tuple(each[::2]) for each in parts}) > 1:
        return []
    name_numbers = []
    for place in range(1, len(parts[0]), 2):
        digits = [each[place] for each in parts]
        word = "".join(re.findall(r"[a-z]+", parts[0][place - 1].lower())[-1:])
        is_score = re.search("acc|loss|score|top|seed", word) or not all(map(str.isdecimal, digits))
        if len(set(digits)) > 1 and not is_score:
            name_numbers.append(_NameNumber(word, [int(number) for number in digits]))
    return name_numbers


def _task_number(name_numbers: Sequence[_NameNumber]) -> _NameNumber | None:
    """The number in the names that counts the tasks, if there is one.

    It follows a word such as `task`. Failing that, the first number serves if it is consecutive and no epoch or step.
    """
    for number in name_numbers:
        if number.is_distinct and re.fullmatch(r"t|\w*task|exp|experience|session|phase|stage", number.word):
            return number
    if name_numbers and name_numbers[0].is_consecutive and not re.search("^ep?$|epoch|step|iter", name_numbers[0].word):
        return name_numbers[0]
    return None


def _common_order(name_numbers: Sequence[_NameNumber]) -> list[int] | None:
    """The order in which all numbers in the names rise together, as epoch and step do. None if there is none."""
    rows = list(zip(*(number.values for number in name_numbers), strict=True))
    if not rows or len(set(rows)) < len(rows):
        return None
    order = sorted(range(len(rows)), key=rows.__getitem__)
    rises = all(
        number.values[before] <= number.values[after] for number in name_numbers for before, after in pairwise(order)
    )
    # Lightning adds a version, as in `-v1`, when a name comes up again. So the steps started again with a new task.
    restarts = any(number.word == "v" for number in name_numbers)
    return order if rises and not restarts else None


def _is_alphabetical(paths: Sequence[Path]) -> bool:
    """Whether a shell pattern may have produced this order.

    Depending on its locale, a shell sorts either by character code, or without regard to punctuation and case.
    """
    names = [str(path) for path in paths]
    return any(each == sorted(each) for each in (names, [re.sub(r"\W|_", "", name.lower()) for name in names]))


def _alphabet_misleads(names: Sequence[str]) -> bool:
    """Whether the alphabetical order of these names is likely to differ from the order of training.

    The signs are: `10` sorts before `2`; the names differ only in a score; a name has a version; `final` or `last`
    sorts before other names; or `model` stands beside `model_1`.
    """
    padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), name) for name in names]
    patterns = {_NUMBER.sub("0", name) for name in names}
    if sorted(range(len(names)), key=padded.__getitem__) != sorted(range(len(names)), key=names.__getitem__):
        return True
    if (len(patterns) == 1 and not _name_numbers(names)) or any(map(_VERSIONED.search, names)):
        return True
    stems = [Path(name).stem for name in names]
    is_final = [bool(re.search(r"(?<![a-z])(final|last)(?![a-z])", stem.lower())) for stem in stems]
    unnumbered = any(re.fullmatch(rf"{re.escape(stem)}[\W_]*\d+\W*", other) for stem in stems for other in stems)
    return is_final != sorted(is_final) or unnumbered


def _distinct_counter(counters: Sequence[Counters], names: Sequence[str]) -> _SavedCounter | None:
    """The first of the named counters that every checkpoint has. None if two checkpoints share a value of it."""
    for name in names:
        if all(name in each for each in counters):
            values = [each[name] for each in counters]
            return _SavedCounter(name, values) if len(set(values)) == len(values) else None
    return None


def _argsort(values: Sequence[float]) -> list[int]:
    return sorted(range(len(values)), key=values.__getitem__)
