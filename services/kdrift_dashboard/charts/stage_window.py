"""The window of consecutive stages that a figure shows when a task has too many later stages to show at once."""

from dataclasses import dataclass

from dash import html
from dash.development.base_component import Component

from kdrift_dashboard.scene import Scene
from kdrift_dashboard.view import Changes
from kdrift_dashboard.widgets import arrows, menu

WINDOW_SIZE = 11


@dataclass(frozen=True)
class StageWindow:
    """The window starts at the selection's `window`. By default it is centred on the chosen stage."""

    scene: Scene

    @property
    def _later_stages(self) -> range:
        return self.scene.stages[1:]

    @property
    def stages(self) -> range:
        """The stages in the window. The task's own stage is never among them."""
        requested = self.scene.selection.window
        if requested is not None and requested in self.scene.stages_on_offer[1:]:
            return self._starting_at(self.scene.stage_names.index(requested))
        return self._starting_at((self.scene.stage or 0) - WINDOW_SIZE // 2)

    def _starting_at(self, stage: int) -> range:
        """The window that starts at a stage, shifted if it would reach beyond either end of the later stages."""
        later = self._later_stages
        offset = max(0, min(stage - later.start, len(later) - WINDOW_SIZE))
        return later[offset : offset + WINDOW_SIZE]

    @property
    def shows_all(self) -> bool:
        """Whether every later stage fits into the window."""
        return len(self._later_stages) <= WINDOW_SIZE

    def choose(self, stage: int) -> Changes:
        """The change that selects a stage and leaves the window where it is."""
        names = self.scene.stage_names
        if self.shows_all:
            return {"stage": names[stage]}
        return {"stage": names[stage], "window": names[self.stages[0]]}

    def controls(self) -> Component | None:
        """A menu and two arrows that move the window, unless it shows all stages."""
        if self.shows_all:
            return None
        names = self.scene.stage_names
        later = self._later_stages
        first_stage = menu("window", names[later.start : later.stop - WINDOW_SIZE + 1], names[self.stages[0]])
        extent = html.Span(f"{WINDOW_SIZE} of {len(later)} stages", className="muted")
        buttons = arrows(self._move(-WINDOW_SIZE), self._move(WINDOW_SIZE), "Earlier stages", "Later stages")
        return html.Span([first_stage, extent, *buttons], className="pager window")

    def _move(self, distance: int) -> Changes | None:
        """The change that moves the window by this many stages, or None if it is already at that end."""
        moved = self._starting_at(self.stages.start + distance)
        return None if moved == self.stages else {"window": self.scene.stage_names[moved[0]]}
