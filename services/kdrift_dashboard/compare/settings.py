"""The table of the settings in which the compared experiments differ."""

from typing import Any

from dash import html
from dash.development.base_component import Component

from kdrift_core.findings.comparison import differing
from kdrift_dashboard.charts.tables import TableColumn, table, with_tooltip
from kdrift_dashboard.compare.columns import coloured_label
from kdrift_dashboard.compare.compared_runs import ComparedRuns
from kdrift_dashboard.compare.comparison_view import ComparisonView
from kdrift_dashboard.compare.seed_groups import SeedGroup
from kdrift_dashboard.states import notice
from kdrift_dashboard.widgets import caption
from kdrift_dashboard.wording import MISSING, setting


def draw(compared: ComparedRuns) -> list[Component | None]:
    """A row for each setting that differs, and a column for each experiment. Seeds are not counted as settings."""
    settings = [_settings_with_scenario(group) for group in compared.groups]
    keys = differing(settings)
    same = ", ".join(f"{key}={setting(value)}" for key, value in settings[0].items() if key not in keys)
    shared = caption(f"The same in all: {same}") if same else None
    if not keys:
        return [notice("empty", "No setting differs", "Seeds aside, the configurations are the same."), shared]
    columns = [TableColumn("Setting", with_tooltip), *map(_column, compared.groups, settings)]
    return [html.Div(table(columns, keys), className="scroll settings"), shared]


def _settings_with_scenario(group: SeedGroup) -> dict[str, Any]:
    """The group's settings and its recorded scenario. If the user's config has another `scenario`, both are kept."""
    recorded = group.shown.scene.manifest.scenario
    key = "scenario" if group.settings.get("scenario", recorded) == recorded else "recorded scenario"
    return {key: recorded} | group.settings


def _column(group: SeedGroup, settings: dict[str, Any]) -> TableColumn[str]:
    def cell(key: str) -> Component | str:
        return with_tooltip(setting(settings[key])) if key in settings else MISSING

    return TableColumn(coloured_label(group), cell)


SETTINGS = ComparisonView(key="settings", title="Configuration", hint="The settings that differ.", draw=draw, columns=6)
