"""Text search over runs. The column `runs.words` holds all the searchable text of a run."""

import json
import unicodedata

from sqlalchemy import ColumnElement, Connection, select, update

from kdrift_store.db.rows import run_row
from kdrift_store.db.tables import runs, tags


def index_run(connection: Connection, run_id: str) -> None:
    """Rebuild a run's searchable text. Call this after changing its name, config, owner, project, notes or tags."""
    run = run_row(connection, run_id)
    parts = [run.id, run.name, json.dumps(run.config, ensure_ascii=False), run.owner or "", run.project, run.notes]
    parts += connection.scalars(select(tags.c.tag).where(tags.c.run_id == run_id))
    connection.execute(update(runs).where(runs.c.id == run_id).values(words=_case_folded(" ".join(parts))))


def search_conditions(search: str) -> list[ColumnElement[bool]]:
    """One condition for each word of `search`: the run's text contains that word, in any case."""
    return [runs.c.words.contains(word, autoescape=True) for word in _case_folded(search).split()]


def _case_folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
