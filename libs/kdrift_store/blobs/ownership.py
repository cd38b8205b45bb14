"""Ties a blob store to one database, since garbage collection with any other would delete the store's objects.

The blob store holds a file, the mark, with the id of its database and a random stamp that changes with each upload.
The id detects a different database. The stamp detects an outdated copy of the right one, which lacks the latest runs.

A stamp is committed to the database before it is written to the mark, and a check reads the mark before the database.
So the right database always knows the stamp that a check finds.
"""

import secrets

from pydantic import BaseModel, ValidationError
from sqlalchemy import insert, select

from kdrift_core.errors import InvalidRunError
from kdrift_store.blobs.checked_reads import stored_manifest
from kdrift_store.blobs.storage import Storage
from kdrift_store.db.database import Database
from kdrift_store.db.tables import pins, runs, server, stamps, users
from kdrift_store.errors import NotFoundError, UnavailableError

_ADOPT = "`kdrift admin adopt` gives the store to this database, which then deletes the files of runs that it lacks."
_FOREIGN = (
    "The blob store {place} belongs to another database. Put that database back (for `kdrift up`: kdrift.db, with "
    f"kdrift.db-wal if there is one), or give this one an empty store. If that database is lost, {_ADOPT}"
)
_OUTDATED = (
    "The database is a copy of the one that the blob store {place} belongs to, and lacks its latest uploads. "
    f"Put that one back (for `kdrift up`: kdrift.db, with kdrift.db-wal if there is one). If it is lost, {_ADOPT}"
)
UNPROVEN = (
    "Nothing is collected from the blob store {place}, since it holds runs that the database does not know. "
    "If kdrift.db was moved without kdrift.db-wal, stop the server and move both again. "
    f"If they are deleted runs, and no other server uses the store, {_ADOPT}"
)


class OwnerMark(BaseModel):
    """The content of the mark: the id of the store's database, and that database's latest stamp."""

    database: str
    stamp: str


def check_mark(database: Database, storage: Storage) -> bool:
    """Return whether the blob store has a mark.

    Raises `UnavailableError` if the mark was written by another database, or by a more recent copy of this one.
    """
    place = storage.blobs.place
    data = storage.blobs.read_mark()
    if data is None:
        return False
    try:
        found = OwnerMark.model_validate_json(data)
    except ValidationError:
        raise UnavailableError(f"The blob store {place} has a damaged owner.json. {_ADOPT}") from None
    with database.read() as connection:
        if connection.scalar(select(server.c.id)) != found.database:
            raise UnavailableError(_FOREIGN.format(place=place))
        if connection.scalar(select(stamps.c.stamp).where(stamps.c.stamp == found.stamp)) is None:
            raise UnavailableError(_OUTDATED.format(place=place))
    return True


def claim_store(database: Database, storage: Storage) -> bool:
    """Return whether the blob store belongs to this database. Raises `UnavailableError` if it clearly does not.

    A store without a mark is given one if the database knows all its manifests. False means that ownership is
    unproven: the caller may use the store, but must not delete from it.
    """
    if check_mark(database, storage):
        return True
    known, unknown = count_manifests(database, storage)
    with database.read() as connection:
        has_runs = connection.scalar(select(runs.c.id).limit(1)) is not None
        has_users = connection.scalar(select(users.c.name).limit(1)) is not None
    is_new = not (has_runs or has_users)
    holds_objects = any(next(blob_store.entries(), None) for blob_store in storage)
    new_database_on_used_store = is_new and holds_objects
    holds_other_runs = has_runs and unknown > 0
    if not known and (new_database_on_used_store or holds_other_runs):
        raise UnavailableError(_FOREIGN.format(place=storage.blobs.place))
    if not unknown:
        mark_store(database, storage)
    return not unknown


def count_manifests(database: Database, storage: Storage) -> tuple[int, int]:
    """Count the store's manifests that the database knows, and those that it does not know.

    An earlier revision of one of the database's runs counts as known.
    """
    listed = {entry.sha256 for entry in storage.manifests.entries()}
    with database.read() as connection:
        rows = connection.execute(select(runs.c.id, runs.c.revision, runs.c.stages)).all()
        # An upload pins its manifest, so the pins also cover runs that were uploaded recently and then deleted.
        pinned = set(connection.scalars(select(pins.c.sha256)))
    known = listed & ({row.revision for row in rows} | pinned)
    stages = {row.id: row.stages for row in rows}
    unknown = 0
    for revision in listed - known:
        try:
            manifest = stored_manifest(storage.manifests, revision)
        except (NotFoundError, InvalidRunError):
            continue
        if manifest.id in stages and len(manifest.stages) <= stages[manifest.id]:
            known.add(revision)
        else:
            unknown += 1
    return len(known), unknown


def renew_mark(database: Database, storage: Storage) -> None:
    """Write a new stamp, so that older copies of the database are refused. Call this after committing an upload."""
    if check_mark(database, storage):
        mark_store(database, storage)


def mark_store(database: Database, storage: Storage) -> None:
    """Write a mark for this database with a new stamp, even if the store belonged to another database."""
    stamp = secrets.token_hex(16)
    with database.write() as connection:
        connection.execute(insert(stamps).values(stamp=stamp))
        mark = OwnerMark(database=connection.execute(select(server.c.id)).scalar_one(), stamp=stamp)
    database.checkpoint()
    storage.blobs.write_mark(mark.model_dump_json().encode())
