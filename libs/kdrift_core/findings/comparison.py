"""Which runs are seeds of one experiment, and what tells experiments apart."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

_SEED = re.compile(r"(.*[._-])?seed", re.IGNORECASE)
_OUTPUT = re.compile(
    r"(.*\.)?(out|(out|output|log|logging|save|results?|run|work)[_-]?(dir|folder|path)|run[_-]?name)", re.IGNORECASE
)
"""Where a run was written. That tells experiments apart only by its words: `sgd-0` is `sgd_seed1`, but not `ewc-1`."""
_NO_WORD = re.compile(r"seed|[\W\d_]", re.IGNORECASE)


class Described(Protocol):
    """A manifest, or what the server says of a run."""

    @property
    def name(self) -> str: ...

    @property
    def config(self) -> Mapping[str, Any]: ...


@dataclass(frozen=True)
class Experiment:
    """Runs whose configurations differ in nothing but a seed, and where they were written."""

    name: str
    details: list[str]
    """What tells it from other experiments of this name."""
    settings: dict[str, Any]
    """The configuration with dotted keys, and without seeds."""
    members: list[int]
    """The places of its runs in the list that was given."""
    other_tests: bool = False
    """Whether further seeds of it are kept apart for their test sets."""

    @property
    def label(self) -> str:
        """Such as `sgd (rate=0.1)`."""
        return f"{self.name} ({', '.join(self.details)})" if self.details else self.name

    def part(self, members: list[int], runs: Sequence[Described], details: list[str]) -> "Experiment":
        """Some of its runs, and what tells them from the rest."""
        name = _name([runs[place] for place in members])
        return replace(self, name=name, details=[*self.details, *details], members=members)


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested configuration with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {prefix + key: value}
    return flat


def seeds_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """The seeds in a configuration, by dotted key."""
    return {key: value for key, value in flattened(config).items() if _SEED.fullmatch(key)}


def merged(lists: Iterable[Sequence[str]]) -> list[str]:
    """All names once. One that is new goes before the next of its own list that is known, or else to the end."""
    names: list[str] = []
    for each in lists:
        known, waiting = set(names), []
        for name in each:
            if name not in known:
                waiting.append(name)
            elif waiting:
                place = names.index(name)
                names[place:place], waiting = waiting, []
        names += waiting
    return names


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys on which these do not all agree. One that some lack is among them."""
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(key not in each or each[key] != settings[0].get(key) for each in settings)]


def experiments(runs: Sequence[Described]) -> list[Experiment]:
    """Group runs by their configuration without its seeds. A run whose configuration is only that goes by its name."""
    groups = []
    for settings, members in _grouped(runs, range(len(runs)), outputs=False):
        seeds = {json.dumps(seeds_of(runs[place].config), sort_keys=True) for place in members}
        # Runs with one seed and other folders differ in something that their configurations do not hold.
        groups += [(settings, members)] if len(seeds) == len(members) else _grouped(runs, members, outputs=True)
    named = [(_name([runs[place] for place in members]), settings, members) for settings, members in groups]
    found = []
    for name, settings, members in named:
        telling = differing([other for same, other, _ in named if same == name])
        details = [f"{key}={settings[key]}" for key in telling if key in settings]
        found.append(Experiment(name, details, settings, members))
    return found


def _grouped(runs: Sequence[Described], places: Iterable[int], outputs: bool) -> list[tuple[dict[str, Any], list[int]]]:
    groups: dict[str, tuple[dict[str, Any], list[int]]] = {}
    for place in places:
        config, seeds = flattened(runs[place].config), seeds_of(runs[place].config)
        written = [key for key, value in config.items() if isinstance(value, str) and _OUTPUT.fullmatch(key)]
        settings = {key: value for key, value in config.items() if key not in seeds and (outputs or key not in written)}
        words = {key: _NO_WORD.sub("", config[key]) for key in written}
        # Without a seed in the configuration nothing says that two runs repeat each other.
        apart = place if not seeds else words if settings or words else runs[place].name
        shown = {key: re.sub(r"\d+", "*", config[key]) for key in written} | settings
        groups.setdefault(json.dumps([settings, apart], sort_keys=True), (shown, []))[1].append(place)
    return list(groups.values())


def mean_and_spread(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and the sample standard deviation. One value has no spread: NaN."""
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else float("nan")


def _name(runs: Sequence[Described]) -> str:
    return runs[0].name if len({run.name for run in runs}) == 1 else f"{runs[0].name} and {len(runs) - 1} more"
