"""Backing up a running server, and restoring a backup into an empty server of either profile."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from tempfile import TemporaryDirectory

from alembic.migration import MigrationContext
from sqlalchemy import Connection, select

from kdrift_core.base.files import sha256_of
from kdrift_core.errors import InvalidRunError
from kdrift_store.blobs.blob_store import CHUNK, KINDS, BlobStore, Kind
from kdrift_store.blobs.checked_reads import stored_manifest
from kdrift_store.blobs.ownership import claim_store, renew_mark
from kdrift_store.db.database import Database
from kdrift_store.db.tables import jobs, results, runs
from kdrift_store.errors import ConflictError, NotFoundError
from kdrift_store.private_files import private_files
from kdrift_store.queue.replanning import replan_outdated
from kdrift_store.runs.pins import paused
from kdrift_store.store import Store
from kdrift_store.stored_secrets import hide_stored_secrets
from kdrift_store.upkeep.archive import Archive, BackupIndex
from kdrift_store.upkeep.table_copies import load_tables, require_no_runs, save_tables

Progress = Callable[[int, int], None]
"""Called with the number of objects done, and the total number."""

log = logging.getLogger(__name__)


def backup(store: Store, folder: Path, progress: Progress = lambda *_: None) -> BackupIndex:
    """Add the server's current state to a backup folder. Objects that the folder has are verified, not copied."""
    archive = Archive(folder)
    with private_files(), archive.writing(), paused(store) as renew_pause, TemporaryDirectory() as scratch:
        earlier_result_hashes = archive.index().objects.get("results", {}) if archive.names() else {}
        created_at = datetime.now(timezone.utc)
        database_file = Path(scratch, "backup.db")
        with closing(Database(f"sqlite:///{database_file}")) as copy:
            save_tables(store.database, copy)
            with copy.read() as connection:
                revision = MigrationContext.configure(connection).get_current_revision()
                needed = _needed_objects(store, connection, renew_pause)
        objects: dict[Kind, dict[str, str]] = {kind: {} for kind in KINDS}
        sources = {blob_store.kind: blob_store for blob_store in store.storage}
        for done, ((kind, name), run_id) in enumerate(needed.items(), 1):
            renew_pause()
            if kind == "results":
                # A result that the server has lost is skipped. It is recomputed when needed, also after a restore.
                with suppress(NotFoundError):
                    objects[kind][name] = _save_result(archive, sources[kind], name, earlier_result_hashes.get(name))
            else:
                _save_upload(archive, sources[kind], name, run_id)
                objects[kind][name] = name
            progress(done, len(needed))
        index = BackupIndex(
            format=1,
            created_at=created_at,
            revision=str(revision),
            runs=len(objects["manifests"]),
            database=_save_file(archive, database_file),
            objects=objects,
        )
        archive.complete(index)
    return index


def restore(store: Store, folder: Path, name: str | None = None, progress: Progress = lambda *_: None) -> BackupIndex:
    """Restore the backup called `name`, or else the newest, into a server that holds no runs.

    The objects are copied first, and all rows follow in one transaction. So an interrupted restore leaves no run.
    """
    archive = Archive(folder)
    index = archive.index(name)
    with store.database.read() as connection:
        require_no_runs(connection)
    archive.verify("blobs", index.database, index.database)
    owns_store = claim_store(store.database, store.storage)
    with paused(store) as renew_pause, TemporaryDirectory() as scratch:
        database_file = shutil.copyfile(archive.stores["blobs"].path(index.database), Path(scratch, "backup.db"))
        with closing(Database(f"sqlite:///{database_file}")) as copy:
            copy.migrate()
            objects = [
                (target, object_name, digest)
                for target in store.storage
                for object_name, digest in index.objects.get(target.kind, {}).items()
            ]
            for done, (target, object_name, digest) in enumerate(objects, 1):
                renew_pause()
                archive.verify(target.kind, object_name, digest)
                source = archive.stores[target.kind]
                with source.open(object_name) as file:
                    target.put_file(object_name, file, source.size(object_name) or 0)
                progress(done, len(objects))
            hide_stored_secrets(copy, store.storage.manifests, owns_store=owns_store)
            existing_users = load_tables(copy, store.database)
    if existing_users:
        log.warning(
            "These users were on this server already, and keep its roles and tokens instead of the backup's: %s.",
            ", ".join(sorted(existing_users)),
        )
    renew_mark(store.database, store.storage)
    replan_outdated(store)
    store.broker.wake()
    return index


def _needed_objects(
    store: Store, connection: Connection, renew_pause: Callable[[], None]
) -> dict[tuple[Kind, str], str]:
    """Map the kind and name of each object that the tables refer to, to the id of one run that needs it."""
    needed: dict[tuple[Kind, str], str] = {}
    for run_id, revision in connection.execute(select(runs.c.id, runs.c.revision)):
        renew_pause()
        needed["manifests", revision] = run_id
        with _naming_damaged_run(run_id):
            needed |= {("blobs", blob): run_id for blob in stored_manifest(store.storage.manifests, revision).blobs()}
    stored = select(jobs.c.key, jobs.c.run_id).where(jobs.c.key.in_(select(results.c.key)))
    return needed | {("results", key): run_id for key, run_id in connection.execute(stored)}


def _save_upload(archive: Archive, source: BlobStore, sha256: str, run_id: str) -> None:
    """Copy a blob or a manifest, unless the archive has an intact copy."""
    if archive.digest(source.kind, sha256) != sha256:
        with _naming_damaged_run(run_id):
            archive.add(source.kind, sha256, source.chunks(sha256), expected=sha256)


def _save_result(archive: Archive, source: BlobStore, key: str, earlier_hash: str | None) -> str:
    """Copy a result, unless the archive has an intact copy. Returns the hash of its bytes.

    A result's key is not the hash of its bytes, so a copy is checked against `earlier_hash` from the previous index.
    A copy that this index does not list is trusted: an interrupted backup left it, and every write is atomic.
    """
    archived_hash = archive.digest(source.kind, key)
    if archived_hash is not None and earlier_hash in (None, archived_hash):
        return archived_hash
    return archive.add(source.kind, key, source.chunks(key), expected=None)


def _save_file(archive: Archive, path: Path) -> str:
    """Store a file among the archive's blobs, and return its hash."""
    with path.open("rb") as file:
        sha256 = sha256_of(file)
        file.seek(0)
        return archive.add("blobs", sha256, iter(lambda: file.read(CHUNK), b""), expected=sha256)


@contextmanager
def _naming_damaged_run(run_id: str) -> Iterator[None]:
    try:
        yield
    except (NotFoundError, InvalidRunError) as error:
        raise ConflictError(
            f"No backup was made, since run {run_id} is damaged on the server: {error} "
            "Earlier backups are untouched. See docs/upkeep.md for how to mend it."
        ) from error
