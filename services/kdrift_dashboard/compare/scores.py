"""The compared experiments with their ACC and BWT, and the settings in which they differ."""

from typing import Any

from dash import html
from dash.development.base_component import Component

from kdrift_core.findings.comparison import differing
from kdrift_core.findings.seeds import OTHER_TESTS
from kdrift_core.numerics.metrics import METRICS
from kdrift_core.results.predictions import PERFORMANCE
from kdrift_dashboard.charts.tables import TableColumn, table, with_tooltip
from kdrift_dashboard.compare.columns import named
from kdrift_dashboard.compare.compared_runs import GAP, ComparedRuns, SeedGroup
from kdrift_dashboard.compare.comparison_view import ComparisonView
from kdrift_dashboard.compare.curves import plus_minus
from kdrift_dashboard.states import notice
from kdrift_dashboard.widgets import caption, choice, link
from kdrift_dashboard.wording import MISSING, count, setting

SCORES = {"final_accuracy": "ACC (%)", "bwt": "BWT (pp)"}


def draw_scores(lineup: ComparedRuns) -> list[Component | None]:
    """One row for each experiment, and why the rows may not be comparable."""
    columns: list[TableColumn[SeedGroup]] = [
        TableColumn("Experiment", named, "rest"),
        TableColumn("Runs", _links, "seeds"),
        TableColumn("Tasks", lambda group: len(group.shown.scene.ended), "number"),
        *map(_score, SCORES),
        TableColumn("", lambda group: _remove(lineup, [entry.id for entry in group.runs], "×", "remove", GAP)),
    ]
    gone = None
    if lineup.deleted:
        title, detail = f"{count(len(lineup.deleted), 'run')} deleted", "No longer on this server, and left out."
        gone = notice("cancelled", title, detail, _remove(lineup, lineup.deleted, "Remove", "button"))
    return [html.Div(table(columns, lineup.groups), className="scroll lineup"), gone, caption(*_caveats(lineup))]


def _links(group: SeedGroup) -> list[Component]:
    return [link(e.seed, e.page(), className="chip", title=f"Open {e.source.name}") for e in group.runs]


def _score(metric: str) -> TableColumn[SeedGroup]:
    def cell(group: SeedGroup) -> str:
        results = [result for entry in group.runs if (result := entry.scene.optional(PERFORMANCE))]
        partial = f" ({len(results)} of {len(group.runs)})" if 0 < len(results) < len(group.runs) else ""
        return plus_minus([100 * result[metric] for result in results]) + partial

    return TableColumn(html.Span(SCORES[metric], title=METRICS[metric].definition), cell, "number")


def _remove(lineup: ComparedRuns, ids: list[str], label: str, style: str, gap: str = "") -> Component:
    listed = (lineup.selection.runs or "").replace(ids[0], gap).split(",")
    rest = [each for each in listed if each and each not in ids]
    return choice(label, {"runs": ",".join(rest)}, style, title="Take out of the comparison")


def _caveats(lineup: ComparedRuns) -> list[Component]:
    manifests = [entry.scene.manifest for entry in lineup.runs]
    tests = [[task.test for task in manifest.tasks] for manifest in manifests]
    found = {
        "The scenarios differ, so the accuracies measure different things.": len({m.scenario for m in manifests}) > 1,
        "ACC and BWT cover different numbers of tasks.": len({len(m.task_ends) for m in manifests}) > 1,
        "The test sets differ: tasks are matched by name alone.": any(
            one != other for each in tests for one, other in zip(each, tests[0], strict=False)
        ),
        OTHER_TESTS: any(group.other_tests for group in lineup.groups),
    }
    return [html.Span(text, className="harm") for text, holds in found.items() if holds]


def _with_scenario(group: SeedGroup) -> dict[str, Any]:
    """A `scenario` of the user's own must not hide the recorded one."""
    recorded = group.shown.scene.manifest.scenario
    key = "scenario" if group.settings.get("scenario", recorded) == recorded else "recorded scenario"
    return {key: recorded} | group.settings


def draw_settings(lineup: ComparedRuns) -> list[Component | None]:
    """A row for each setting that differs. Seeds are left out, since they form the groups."""
    settings = [_with_scenario(group) for group in lineup.groups]
    keys = differing(settings)
    same = ", ".join(f"{key}={setting(value)}" for key, value in settings[0].items() if key not in keys)
    shared = caption(f"The same in all: {same}") if same else None
    if not keys:
        return [notice("empty", "No setting differs", "Seeds aside, the configurations are the same."), shared]

    def column(group: SeedGroup, own: dict[str, Any]) -> TableColumn[str]:
        head = named(group)
        return TableColumn(head, lambda key: with_tooltip(setting(own[key])) if key in own else MISSING)

    columns = [TableColumn("Setting", with_tooltip), *map(column, lineup.groups, settings)]
    return [html.Div(table(columns, keys), className="scroll settings"), shared]


SCORE_TABLE = ComparisonView(
    "scores",
    "Experiments",
    "Runs that differ only in a seed share a row: mean ± standard deviation.",
    draw_scores,
    ("performance",),
    follows=("task", "stage", "layer", "seeds"),
    columns=6,
)
SETTINGS = ComparisonView("settings", "Configuration", "The settings that differ.", draw_settings, columns=6)
