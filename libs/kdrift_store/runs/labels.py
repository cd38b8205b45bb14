"""A run's owner, project, tags and notes, and finding runs by them."""

import json
import unicodedata

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from kdrift_core.protocol.schemas import RunChange, RunFilter
from kdrift_store.db.rows import run_row, user_row
from kdrift_store.db.tables import runs, tags


def label_run(connection: Connection, run_id: str, change: RunChange) -> None:
    """Apply a change. The caller holds the run's lock."""
    if change.owner is not None:
        user_row(connection, change.owner)
    if values := change.model_dump(exclude={"tags"}, exclude_none=True):
        connection.execute(update(runs).where(runs.c.id == run_id).values(values))
    if change.tags is not None:
        connection.execute(delete(tags).where(tags.c.run_id == run_id))
        if change.tags:
            connection.execute(insert(tags), [{"run_id": run_id, "tag": tag} for tag in set(change.tags)])
    index_run(connection, run_id)


def index_run(connection: Connection, run_id: str) -> None:
    """Bring the text that a search looks through up to date."""
    run = run_row(connection, run_id)
    parts = [run.id, run.name, json.dumps(run.config, ensure_ascii=False), run.owner or "", run.project, run.notes]
    parts += connection.scalars(select(tags.c.tag).where(tags.c.run_id == run_id))
    connection.execute(update(runs).where(runs.c.id == run_id).values(words=_folded(" ".join(parts))))


def conditions(wanted: RunFilter) -> list[ColumnElement[bool]]:
    """What a row of `runs` must meet to pass a filter."""
    chosen = [runs.c.words.contains(word, autoescape=True) for word in _folded(wanted.search).split()]
    chosen += [runs.c[name] == value for name in ("owner", "project") if (value := getattr(wanted, name))]
    if wanted.tag:
        chosen.append(runs.c.id.in_(select(tags.c.run_id).where(tags.c.tag == wanted.tag)))
    return chosen


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
