"""What a view declares. `panel` does the rest: its frame, its states and when to draw it again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from dash.development.base_component import Component
from pydantic import BaseModel

from kdrift_core.protocol.schemas import Job
from kdrift_core.run.manifest import Manifest
from kdrift_dashboard.scene import Scene

Changes = dict[str, Any]
"""Keys of the `Selection`, with their new values."""


class Point(BaseModel):
    """A mark that was clicked or caught in a lasso."""

    custom: Any = None
    """Its `customdata`."""
    cell: tuple[int, int] | None = None
    """Its row and column in a heat map."""


@dataclass(frozen=True)
class View:
    """One panel."""

    key: str
    """Names it in URLs and in the page."""
    letter: str
    """Its part of the paper's Figure 1; empty for a view that the paper lacks."""
    title: str
    hint: str
    """One line on how to read it."""
    draw: Callable[[Scene], list[Component | None]]
    size: tuple[int, int]
    """Its width in twelfths of the page, and its height in pixels."""
    needs: tuple[str, ...] = ()
    """The analyses without which `draw` is not called."""
    extras: tuple[str, ...] = ()
    """The analyses that it shows once they are there."""
    watches: Callable[[Scene], list[Job | None]] = lambda _: []
    """The jobs that it shows of other tasks, stages or parameters."""
    asks: Callable[[Scene], list[tuple[str, Scene]]] = lambda _: []
    """The analyses that are requested as soon as it wants them, each with the scene that it is of."""
    follows: tuple[str, ...] = ()
    """The keys of the selection that `draw` reads."""
    about: Literal["run", "task", "stage"] = "run"
    """What the title names. It is drawn only once that is chosen."""
    instead: Callable[[Scene], Component | None] = lambda _: None
    """A state that replaces the view, whatever its jobs do."""
    pick: Callable[[Scene, list[Point]], Changes] | None = None
    """What a click or a lasso in its graphs selects."""
    usage: str = ""
    """What to click. It follows the hint, except in a report."""
    applies: Callable[[Manifest], bool] = lambda _: True
    """Whether a run has this panel at all."""

    @property
    def analyses(self) -> tuple[str, ...]:
        """Those that it shows of the chosen task and stage."""
        return self.needs + self.extras
