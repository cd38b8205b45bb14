"""Which panels the viewer can see. Those are drawn first, and the page then asks for the rest."""

from collections.abc import Collection, Sequence

from pydantic import BaseModel

from kdrift_dashboard.view import View


class Viewport(BaseModel):
    """As assets/screen.js reports it. By default everything is in sight."""

    away: list[str] = []
    """The panels that lie above or below the window."""
    height: float = float("inf")
    """Of the window, in pixels."""

    def can_wait(self, views: Sequence[View], on_page: Collection[str]) -> set[str]:
        """The ids of panels out of sight. One that is not yet `on_page` is placed by the sizes of those before it."""
        waiting, area = set(), 0.0
        for view in views:
            slot, (columns, height) = f"panel-{view.key}", view.size
            if slot in self.away if slot in on_page else area >= self.height:
                waiting.add(slot)
            area += columns / 12 * height
        return waiting
