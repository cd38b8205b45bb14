"""Which panels are inside the browser's window. Those are drawn first, and the page then asks for the rest."""

from collections.abc import Collection, Sequence

from pydantic import BaseModel

from kdrift_dashboard.pages.panel import element_id
from kdrift_dashboard.view import View

GRID_COLUMNS = 12


class Viewport(BaseModel):
    """The browser's window, as assets/screen.js reports it. The default is a window that shows the whole page."""

    away: list[str] = []
    """The element ids of the panels that lie above or below the window."""
    height: float = float("inf")
    """The height of the window, in pixels."""

    def can_wait(self, views: Sequence[View], on_page: Collection[str]) -> set[str]:
        """The element ids of the panels that are outside the window.

        The browser reports only on the panels that are already `on_page`. The position of any other panel is estimated
        from the sizes of the panels before it.
        """
        outside = set()
        estimated_top = 0.0
        for view in views:
            slot = element_id(view)
            is_outside = (slot in self.away) if slot in on_page else (estimated_top >= self.height)
            if is_outside:
                outside.add(slot)
            columns, height = view.size
            estimated_top += columns / GRID_COLUMNS * height
        return outside
