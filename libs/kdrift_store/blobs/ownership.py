"""A blob store belongs to one database. To any other, its objects would look like garbage.

The store holds a mark: the id of its database, and a random stamp that changes with each upload. The stamp exposes a
copy of the right database that lacks the latest runs. It is committed before it is written to the mark, and the mark is
read before the database, so the right database always knows it.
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


class Mark(BaseModel):
    """Which database a store belongs to, and the latest stamp that it gave."""

    database: str
    stamp: str


def check_mark(database: Database, storage: Storage) -> bool:
    """Whether the store has a mark. Raises `UnavailableError` if that is another database's, or a later copy's."""
    place = storage.blobs.place
    data = storage.blobs.read_mark()
    if data is None:
        return False
    try:
        found = Mark.model_validate_json(data)
    except ValidationError:
        raise UnavailableError(f"The blob store {place} has a damaged owner.json. {_ADOPT}") from None
    with database.read() as connection:
        if connection.scalar(select(server.c.id)) != found.database:
            raise UnavailableError(_FOREIGN.format(place=place))
        if connection.scalar(select(stamps.c.stamp).where(stamps.c.stamp == found.stamp)) is None:
            raise UnavailableError(_OUTDATED.format(place=place))
    return True


def claim_store(database: Database, storage: Storage) -> bool:
    """Whether the store is this database's own. One without a mark gets it, if the database accounts for its runs.

    Raises `UnavailableError` if it is clearly another's. In doubt the store may be used, but nothing deleted from it.
    """
    if check_mark(database, storage):
        return True
    known, unknown = count_manifests(database, storage)
    with database.read() as connection:
        has_runs = connection.scalar(select(runs.c.id).limit(1)) is not None
        has_users = connection.scalar(select(users.c.name).limit(1)) is not None
    is_new = not (has_runs or has_users)
    holds_objects = any(next(shelf.entries(), None) for shelf in storage)
    if not known and ((is_new and holds_objects) or (has_runs and unknown)):
        raise UnavailableError(_FOREIGN.format(place=storage.blobs.place))
    if not unknown:
        mark_store(database, storage)
    return not unknown


def count_manifests(database: Database, storage: Storage) -> tuple[int, int]:
    """How many of the store's manifests the database knows of, and how many it does not."""
    listed = {entry.sha256 for entry in storage.manifests.entries()}
    with database.read() as connection:
        rows = connection.execute(select(runs.c.id, runs.c.revision, runs.c.stages)).all()
        # The pin of an upload outlasts the deletion of its run.
        known = listed & {*(row.revision for row in rows), *connection.scalars(select(pins.c.sha256))}
    stages = {row.id: row.stages for row in rows}
    unknown = 0
    for revision in listed - known:
        try:
            manifest = stored_manifest(storage.manifests, revision)
        except (NotFoundError, InvalidRunError):
            continue
        if len(manifest.stages) <= stages.get(manifest.id, -1):
            known.add(revision)
        else:
            unknown += 1
    return len(known), unknown


def renew_mark(database: Database, storage: Storage) -> None:
    """Call it once new runs or stages are committed. From now on the store refuses older copies of the database."""
    if check_mark(database, storage):
        mark_store(database, storage)


def mark_store(database: Database, storage: Storage) -> None:
    """Give the store to this database as it is now, whoever had it."""
    stamp = secrets.token_hex(16)
    with database.write() as connection:
        connection.execute(insert(stamps).values(stamp=stamp))
        mark = Mark(database=connection.execute(select(server.c.id)).scalar_one(), stamp=stamp)
    database.checkpoint()
    storage.blobs.write_mark(mark.model_dump_json().encode())
