"""Copying rows between a server's database and the SQLite file of a backup."""

from sqlalchemy import Connection, Table, func, select, text, update

from kdrift_store.db.database import Database
from kdrift_store.db.statements import insert_if_absent, upsert
from kdrift_store.db.tables import jobs, metadata, pins, results, runs, server, sessions, stamps, tokens, users, workers
from kdrift_store.errors import ConflictError

_BACKED_UP = [table for table in metadata.sorted_tables if table not in (pins, server, sessions, stamps, workers)]
_ROWS_PER_BATCH = 2000


def save_tables(database: Database, copy: Database) -> None:
    """Copy a consistent snapshot of the server's tables into the empty database `copy`."""
    copy.migrate()
    with database.snapshot() as source, copy.write() as target:
        for table in _BACKED_UP:
            _copy_rows(table, source, target)
        # A backup has no files for results that no job uses, so their rows are deleted from the copy too.
        target.execute(results.delete().where(results.c.key.not_in(select(jobs.c.key))))


def load_tables(copy: Database, database: Database) -> set[str]:
    """Copy a backup's rows into a server that holds no runs, in one transaction.

    Returns the names of the backup's users that the server already had. They keep the server's role and gain none of
    the backup's tokens, since a user of the same name may be another person or have another role.
    """
    with copy.read() as source, database.write() as target:
        if target.dialect.name == "postgresql":
            target.execute(text("LOCK TABLE runs IN EXCLUSIVE MODE"))
        require_no_runs(target)
        existing_users = set()
        for user in source.execute(select(users)).mappings().all():
            if not insert_if_absent(target, users, **user):
                existing_users.add(user["name"])
        for token in source.execute(select(tokens).where(tokens.c.user.not_in(existing_users))).mappings():
            insert_if_absent(target, tokens, **token)
        for table in _BACKED_UP:
            if table not in (users, tokens):
                _copy_rows(table, source, target)
        # Jobs that were running during the backup have no worker here. Queue them without counting a lost attempt.
        target.execute(update(jobs).where(jobs.c.state == "running").values(state="queued", progress=0))
    return existing_users


def require_no_runs(connection: Connection) -> None:
    """Refuse to restore into a server that holds runs."""
    count = connection.scalar(select(func.count()).select_from(runs))
    if count:
        raise ConflictError(f"This server holds {count:,} run(s), so nothing was restored. Restore into an empty one.")


def _copy_rows(table: Table, source: Connection, target: Connection) -> None:
    # Conflicts are skipped, because a server without runs may still list the results of deleted runs.
    for rows in source.execute(select(table).execution_options(yield_per=_ROWS_PER_BATCH)).partitions():
        target.execute(upsert(target, table).on_conflict_do_nothing(), [row._asdict() for row in rows])
