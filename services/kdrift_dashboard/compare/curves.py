"""One line for each experiment: the mean of its seeds, in a band of one standard deviation."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dash.development.base_component import Component

from kdrift_core.findings.comparison import mean_and_spread, merged
from kdrift_dashboard.compare.compared_runs import ComparedRuns, SeedGroup
from kdrift_dashboard.figures import MANY, Trace, axis, graph, hover, named_ticks, plain, stage_band
from kdrift_dashboard.scene import Scene
from kdrift_dashboard.theme import translucent
from kdrift_dashboard.view import Changes, Point
from kdrift_dashboard.wording import count, number, shorten

DASHES = ("solid", "dash", "dot")
"""For when the colours have come round."""


def plus_minus(values: Sequence[float], form: str = ".1f") -> str:
    """A mean, and its spread where there are several values."""
    mean, spread = mean_and_spread(values or [np.nan])
    return number(mean, form) + (f" ± {number(spread, form)}" if np.isfinite(spread) else "")


@dataclass(frozen=True)
class Curves:
    """Values by name (of a stage, task or layer), for each run that has `analysis`."""

    lineup: ComparedRuns
    analysis: str
    values: Callable[[Scene], Mapping[str, float]]
    chosen: str | None = None
    """The name to mark, where the selection leaves it open."""

    def measured(self) -> list[tuple[SeedGroup, dict[str, list[float]]]]:
        """For each group and name, the values of the seeds."""
        found = []
        for group in self.lineup.groups:
            seeds = defaultdict(list)
            for scene in (entry.scene for entry in group.runs if entry.scene.optional(self.analysis)):
                for name, value in self.values(scene).items():
                    seeds[name].append(float(value))
            found.append((group, dict(seeds)))
        return found

    def figure(self, name: str, key: str, up: dict[str, Any], form: str = ".1f", **across: Any) -> Component:
        """The names are values of the selection's `key`: the chosen one is marked, and a click chooses another."""
        theme, measured, traces = self.lineup.theme, self.measured(), list[Trace]()
        names = merged(list(seeds) for _, seeds in measured)
        places = {each: place for place, each in enumerate(names)}
        for index, (group, seeds) in enumerate(measured):
            if seeds:
                band, line = _traces(group, seeds, places, form)
                line["line"]["dash"] = DASHES[index // len(theme.classes) % len(DASHES)]
                traces = [*band, *traces, line | {"customdata": choices(key, list(seeds))}]
        ticks = named_ticks(names, 24, 24) if key == "layer" else named_ticks(names, 10)
        return graph(
            name,
            theme,
            traces,
            self.lineup.selection.runs,
            xaxis=axis(theme, key.capitalize(), range=[-0.4, len(names) - 0.6], showgrid=False, fixedrange=True)
            | ticks
            | across,
            yaxis=up | {"fixedrange": True},
            # A downloaded figure needs its own key.
            showlegend=True,
            legend={"orientation": "h", "x": 0, "y": 1.03, "yanchor": "bottom", "traceorder": "normal"},
            shapes=stage_band(theme, places.get(self.chosen or getattr(self.lineup.selection, key))),
        )


def _traces(
    group: SeedGroup, seeds: dict[str, list[float]], places: dict[str, int], form: str
) -> tuple[list[Trace], Trace]:
    x = np.array([places[name] for name in seeds])
    mean, spread = np.array([mean_and_spread(values) for values in seeds.values()]).T
    texts = (
        f"{group.label}\n{name}: {plus_minus(values, form)}" + f" over {count(len(values), 'seed')}" * (len(values) > 1)
        for name, values in seeds.items()
    )
    line = {
        "name": plain(shorten(group.label, 32)),
        "meta": {"series": plain(group.label)},
        "legendgroup": group.label,
        "x": x,
        "y": mean,
        "mode": "lines+markers",
        "cliponaxis": False,
        "line": {"color": group.colour, "width": 2},
        "marker": {"size": 6 if len(x) <= MANY else 3},
    } | hover(*texts)
    if not (known := np.isfinite(spread)).any():
        return [], line
    band = {
        "name": plain(f"{group.label} ± sd"),
        "x": np.r_[x[known], x[known][::-1]],
        "y": np.r_[(mean + spread)[known], (mean - spread)[known][::-1]],
        "mode": "lines",
        "legendgroup": group.label,
        "showlegend": False,
        "fill": "toself",
        "fillcolor": translucent(group.colour, 0.16),
        "line": {"width": 0, "color": group.colour},
        "hoverinfo": "skip",
    }
    return [band], line


def choices(key: str, names: Sequence[str]) -> list[str]:
    """The `customdata` of marks that each stand for a value of a key of the selection."""
    return [f"{key}={name}" for name in names]


def pick(marks: list[Point]) -> Changes:
    """What a click on such a mark chooses."""
    custom = marks[0].custom if marks else None
    key, _, name = custom.partition("=") if isinstance(custom, str) else ("", "", "")
    return {key: name} if key in ("task", "stage", "layer") else {}
