"""The cards and tables of the pages that are not a run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from dash import html
from dash.development.base_component import Component

Row = TypeVar("Row")


@dataclass(frozen=True)
class TableColumn(Generic[Row]):
    """A heading, and what it shows of a row."""

    title: str | Component
    cell: Callable[[Row], Any]
    style: str = ""
    """`number` aligns it, `clipped` bounds its width, and `rest` gives it the width that is left."""


def table(columns: Sequence[TableColumn[Row]], rows: Iterable[Row]) -> Component:
    """One line for each row."""
    head = html.Tr([html.Th(column.title, className=column.style) for column in columns])
    body = [html.Tr([html.Td(column.cell(row), className=column.style) for column in columns]) for row in rows]
    return html.Table([html.Thead(head), html.Tbody(body)])


def sheet(title: str, note: str, *content: Component | None) -> Component:
    """A white card under a heading."""
    attributes: dict[str, Any] = {"aria-label": title}
    head = html.Header([html.H2(title), html.Span(note, className="muted")])
    return html.Section([head, *content], className="sheet", **attributes)


def with_tooltip(text: str) -> Component:
    """Text that may be cut off, and is then read by pointing at it."""
    return html.Span(text, title=text)
