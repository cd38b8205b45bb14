"""Backing a running server up, and restoring into an empty one of either profile."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from tempfile import TemporaryDirectory

from alembic.migration import MigrationContext
from sqlalchemy import Connection, Table, func, select, text, update

from kdrift_core.base.files import sha256_of
from kdrift_core.errors import InvalidRunError
from kdrift_store.blobs.blob_store import CHUNK, KINDS, Kind
from kdrift_store.blobs.checked_reads import stored_manifest
from kdrift_store.blobs.ownership import claim_store, renew_mark
from kdrift_store.db.database import Database
from kdrift_store.db.statements import insert_if_absent, upsert
from kdrift_store.db.tables import jobs, metadata, pins, results, runs, server, sessions, stamps, tokens, users, workers
from kdrift_store.errors import ConflictError, NotFoundError
from kdrift_store.private_files import private_files
from kdrift_store.queue.replanning import replan_outdated
from kdrift_store.runs.pins import paused
from kdrift_store.store import Store
from kdrift_store.stored_secrets import hide_stored_secrets
from kdrift_store.upkeep.archive import Archive, BackupIndex

Progress = Callable[[int, int], None]
"""Called with the objects done and the objects in all."""

_KEPT = [table for table in metadata.sorted_tables if table not in (pins, server, sessions, stamps, workers)]
_ROWS = 2000

log = logging.getLogger(__name__)


def backup(store: Store, folder: Path, progress: Progress = lambda *_: None) -> BackupIndex:
    """Add the server's present state to a backup folder. Objects that are there already are checked, not copied."""
    archive = Archive(folder)
    with private_files(), archive.writing(), paused(store) as renew, TemporaryDirectory() as scratch:
        earlier = archive.index().objects.get("results", {}) if archive.names() else {}
        path, created_at = Path(scratch, "backup.db"), datetime.now(timezone.utc)
        with closing(Database(f"sqlite:///{path}")) as copy:
            _copy_tables(store.database, copy)
            with copy.read() as connection:
                revision = MigrationContext.configure(connection).get_current_revision()
                needed = _needed(store, connection, renew)
        objects: dict[Kind, dict[str, str]] = {kind: {} for kind in KINDS}
        shelves = {shelf.kind: shelf for shelf in store.storage}
        for done, ((kind, name), run_id) in enumerate(needed.items(), 1):
            renew()
            expected, digest = None if kind == "results" else name, archive.digest(kind, name)
            # A result that no index names yet was written whole by a backup that was cut off.
            if digest is not None and digest == (expected or earlier.get(name, digest)):
                objects[kind][name] = digest
            else:
                # A result that the server has lost is computed again when it is needed, after a restore too.
                with suppress(NotFoundError) if kind == "results" else _blaming(run_id):
                    objects[kind][name] = archive.add(kind, name, shelves[kind].chunks(name), expected)
            progress(done, len(needed))
        index = BackupIndex(
            format=1,
            created_at=created_at,
            revision=str(revision),
            runs=len(objects["manifests"]),
            database=_add_file(archive, path),
            objects=objects,
        )
        archive.complete(index)
    return index


def restore(store: Store, folder: Path, name: str | None = None, progress: Progress = lambda *_: None) -> BackupIndex:
    """Fill a server that holds no runs from the newest backup, or the one named.

    The objects go first, and all rows follow in one transaction: a restore that is cut off shows no run.
    """
    archive = Archive(folder)
    index = archive.index(name)
    with store.database.read() as connection:
        _require_empty(connection)
    archive.verify("blobs", index.database, index.database)
    own_store = claim_store(store.database, store.storage)
    with paused(store) as renew, TemporaryDirectory() as scratch:
        path = shutil.copyfile(archive.shelves["blobs"].path(index.database), Path(scratch, "backup.db"))
        with closing(Database(f"sqlite:///{path}")) as copy:
            copy.migrate()
            needed = [(shelf, *item) for shelf in store.storage for item in index.objects.get(shelf.kind, {}).items()]
            for done, (shelf, sha256, digest) in enumerate(needed, 1):
                renew()
                archive.verify(shelf.kind, sha256, digest)
                source = archive.shelves[shelf.kind]
                with source.open(sha256) as file:
                    shelf.put_file(sha256, file, source.size(sha256) or 0)
                progress(done, len(needed))
            hide_stored_secrets(copy, store.storage.manifests, own_store=own_store)
            _load_tables(copy, store.database)
    renew_mark(store.database, store.storage)
    replan_outdated(store)
    store.broker.wake()
    return index


def _copy_tables(database: Database, copy: Database) -> None:
    copy.migrate()
    with database.snapshot() as source, copy.write() as target:
        for table in _KEPT:
            _copy_rows(table, source, target)
        target.execute(results.delete().where(results.c.key.not_in(select(jobs.c.key))))


def _load_tables(copy: Database, database: Database) -> None:
    with copy.read() as source, database.write() as target:
        if target.dialect.name == "postgresql":
            target.execute(text("LOCK TABLE runs IN EXCLUSIVE MODE"))
        _require_empty(target)
        # A server without runs may have accounts, which stay as they are, and results of deleted runs.
        # An account of the same name may be another person's, or have another role, so it gains no token.
        accounts = source.execute(select(users)).mappings().all()
        taken = {user["name"] for user in accounts if not insert_if_absent(target, users, **user)}
        for token in source.execute(select(tokens).where(tokens.c.user.not_in(taken))).mappings():
            insert_if_absent(target, tokens, **token)
        for table in _KEPT:
            if table not in (users, tokens):
                _copy_rows(table, source, target)
        # Their workers are gone. That does not count against the jobs.
        target.execute(update(jobs).where(jobs.c.state == "running").values(state="queued", progress=0))
    if taken:
        log.warning(
            "These users were on this server already, and keep its roles and tokens instead of the backup's: %s.",
            ", ".join(sorted(taken)),
        )


def _copy_rows(table: Table, source: Connection, target: Connection) -> None:
    for rows in source.execute(select(table).execution_options(yield_per=_ROWS)).partitions():
        target.execute(upsert(target, table).on_conflict_do_nothing(), [row._asdict() for row in rows])


def _needed(store: Store, connection: Connection, renew: Callable[[], None]) -> dict[tuple[Kind, str], str]:
    """Each object that these tables rely on, and one run that needs it."""
    needed: dict[tuple[Kind, str], str] = {}
    for run_id, revision in connection.execute(select(runs.c.id, runs.c.revision)):
        renew()
        needed["manifests", revision] = run_id
        with _blaming(run_id):
            needed |= {("blobs", blob): run_id for blob in stored_manifest(store.storage.manifests, revision).blobs()}
    stored = select(jobs.c.key, jobs.c.run_id).where(jobs.c.key.in_(select(results.c.key)))
    return needed | {("results", key): run_id for key, run_id in connection.execute(stored)}


def _add_file(archive: Archive, path: Path) -> str:
    with path.open("rb") as file:
        name = sha256_of(file)
        file.seek(0)
        return archive.add("blobs", name, iter(lambda: file.read(CHUNK), b""), name)


def _require_empty(connection: Connection) -> None:
    if count := connection.scalar(select(func.count()).select_from(runs)):
        raise ConflictError(f"This server holds {count:,} run(s), so nothing was restored. Restore into an empty one.")


@contextmanager
def _blaming(run_id: str) -> Iterator[None]:
    try:
        yield
    except (NotFoundError, InvalidRunError) as error:
        raise ConflictError(
            f"No backup was made, since run {run_id} is damaged on the server: {error} "
            "Earlier backups are untouched. See docs/upkeep.md for how to mend it."
        ) from error
