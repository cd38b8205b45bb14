"""What a run's owner may do to it: change its owner, project, tags or notes, or delete it."""

from sqlalchemy import delete, insert, update

from kdrift_core.protocol.schemas import Identity, RunChange, RunInfo
from kdrift_store.authorization import check_owner
from kdrift_store.db.rows import run_row, user_row
from kdrift_store.db.search import index_run
from kdrift_store.db.tables import runs, tags
from kdrift_store.runs.listing import run_info
from kdrift_store.store import Store


def edit_run(store: Store, run_id: str, change: RunChange, user: Identity) -> RunInfo:
    """Change a run's owner, project, tags or notes. Fields of `change` that are None stay as they are."""
    with store.database.write() as connection:
        check_owner(user, run_row(connection, run_id, lock=True), "change it")
        if change.owner is not None:
            user_row(connection, change.owner)  # Raises if the new owner does not exist.
        values = change.model_dump(exclude={"tags"}, exclude_none=True)
        if values:
            connection.execute(update(runs).where(runs.c.id == run_id).values(values))
        if change.tags is not None:
            connection.execute(delete(tags).where(tags.c.run_id == run_id))
            if change.tags:
                connection.execute(insert(tags), [{"run_id": run_id, "tag": tag} for tag in set(change.tags)])
        index_run(connection, run_id)
        return run_info(store, connection, run_id)


def delete_run(store: Store, run_id: str, user: Identity) -> None:
    """Delete a run and its jobs. Its blobs and results are left to garbage collection, as other runs may share them."""
    with store.database.write() as connection:
        check_owner(user, run_row(connection, run_id, lock=True), "delete it")
        connection.execute(delete(runs).where(runs.c.id == run_id))
