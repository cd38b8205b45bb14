"""The later stages that are in sight, where a task has too many to show at once."""

from dataclasses import dataclass

from dash import html
from dash.development.base_component import Component

from kdrift_dashboard.scene import Scene
from kdrift_dashboard.view import Changes
from kdrift_dashboard.widgets import arrows, menu

WINDOW = 11


@dataclass(frozen=True)
class StageWindow:
    """It starts where the selection says, or else lies around the chosen stage."""

    scene: Scene

    @property
    def stages(self) -> range:
        """Those in sight. The task's own stage is never among them."""
        later, names, asked = self.scene.stages[1:], self.scene.stages_on_offer[1:], self.scene.selection.window
        first = names.index(asked) if asked in names else (self.scene.stage or 0) - later.start - WINDOW // 2
        return self._from(first)

    def _from(self, first: int) -> range:
        later = self.scene.stages[1:]
        return later[max(0, min(first, len(later) - WINDOW)) :][:WINDOW]

    @property
    def whole(self) -> bool:
        """Whether every later stage is in sight."""
        return len(self.scene.stages) - 1 <= WINDOW

    def choose(self, stage: int) -> Changes:
        """The change that selects a stage and leaves the window where it is."""
        names = self.scene.stage_names
        return {"stage": names[stage]} | ({} if self.whole else {"window": names[self.stages[0]]})

    def controls(self) -> Component | None:
        """What moves it."""
        if self.whole:
            return None
        names, later, stages = self.scene.stage_names, self.scene.stages[1:], self.stages
        moved = (self._from(stages.start - later.start + step) for step in (-WINDOW, WINDOW))
        back, forward = (None if to == stages else {"window": names[to[0]]} for to in moved)
        steps = arrows(back, forward, "Earlier stages", "Later stages")
        starts = menu("window", names[later.start : later.stop - WINDOW + 1], names[stages[0]])
        extent = html.Span(f"{WINDOW} of {len(later)} stages", className="muted")
        return html.Span([starts, extent, *steps], className="pager window")
