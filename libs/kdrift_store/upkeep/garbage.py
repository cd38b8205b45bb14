"""Deletes the blobs, manifests and results that no run needs, while the server is in use.

A search without locks finds candidates. Each batch of them is judged again and deleted in a transaction that
has `pins` and `results` to itself, so whoever relies on an object comes wholly before that or wholly after:

- an upload or a registration pins a blob, and only then looks whether it is there;
- planning reads `results` in the transaction that makes the job, and a worker writes only the result of a job;
- a backup or a restore pauses collection, and a registration pauses one that disregards pins.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, select, text

from kdrift_core.errors import InvalidRunError
from kdrift_store.blobs.blob_store import BlobStore, StoredObject
from kdrift_store.blobs.checked_reads import stored_manifest
from kdrift_store.blobs.ownership import UNPROVEN, check_mark, claim_store
from kdrift_store.db.tables import jobs, pins, results, runs
from kdrift_store.errors import NotFoundError, UnavailableError
from kdrift_store.runs.pins import PAUSE, REGISTERING
from kdrift_store.store import Store

GRACE_SECONDS = 3600
_BATCH = 500


@dataclass
class Collected:
    """How many objects of each kind were deleted, and their size. `paused` if a pause cut it short."""

    objects: Counter[str] = field(default_factory=Counter)
    bytes: int = 0
    paused: bool = False


def collect(
    store: Store, *, grace_seconds: float = GRACE_SECONDS, spare_pinned: bool = True, dry_run: bool = False
) -> Collected:
    """Delete what no run needs and was written over `grace_seconds` ago, if the blob store is this database's own."""
    if not claim_store(store.database, store.storage):
        raise UnavailableError(UNPROVEN.format(place=store.storage.blobs.place))
    return _Collector(store, grace_seconds, spare_pinned, dry_run).run()


class _PausedError(Exception):
    pass


class _Collector:
    def __init__(self, store: Store, grace_seconds: float, spare_pinned: bool, dry_run: bool) -> None:
        self.spare_pinned = spare_pinned
        self.store, self.dry_run, self.report = store, dry_run, Collected()
        self.cutoff = time.time() - grace_seconds
        self.revisions: set[str] = set()
        self.blobs: set[str] = set()

    def run(self) -> Collected:
        try:
            self._uploads()
            self._results()
        except _PausedError:
            self.report.paused = True
        if not self.dry_run:
            for shelf in self.store.storage:
                # A write in progress has a partial file too, so a shorter grace does not apply.
                shelf.delete_partials(min(self.cutoff, time.time() - GRACE_SECONDS))
            with self._alone(pausable=False) as connection:
                connection.execute(delete(pins).where(pins.c.until <= self.store.database.now))
        return self.report

    def _uploads(self) -> None:
        storage, now = self.store.storage, self.store.database.now
        with self.store.database.read() as connection:
            present = connection.execute(select(runs.c.id, runs.c.revision)).all()
        self._mark(present)
        for shelf, needed in ((storage.manifests, self.revisions), (storage.blobs, self.blobs)):
            found = self._old(shelf, needed)
            if shelf is storage.manifests:
                found = [entry for entry in found if not self._just_replaced(entry.sha256)]
            for batch in _batches(found):
                with self._alone() as connection:
                    self._mark(connection.execute(select(runs.c.id, runs.c.revision)).all())
                    live = pins.c.sha256.in_([entry.sha256 for entry in batch]) & (pins.c.until > now)
                    pinned = set(connection.scalars(select(pins.c.sha256).where(live))) if self.spare_pinned else set()
                    self._delete(connection, shelf, [e for e in batch if e.sha256 not in needed], pinned)

    def _results(self) -> None:
        shelf = self.store.storage.results
        with self.store.database.read() as connection:
            needed = set(connection.scalars(select(jobs.c.key)))
        for batch in _batches(self._old(shelf, needed)):
            keys = [entry.sha256 for entry in batch]
            used = select(jobs.c.key).where(jobs.c.key.in_(keys))
            # A row promises its object. So the rows go first, in a transaction of their own.
            if not self.dry_run:
                with self._alone() as connection:
                    connection.execute(delete(results).where(results.c.key.in_(keys), results.c.key.not_in(used)))
            with self._alone() as connection:
                spared = set(connection.scalars(used))
                if not self.dry_run:
                    spared.update(connection.scalars(select(results.c.key).where(results.c.key.in_(keys))))
                self._delete(connection, shelf, batch, spared)

    def _mark(self, present: Iterable[Sequence[str]]) -> None:
        for run_id, revision in present:
            if revision not in self.revisions:
                try:
                    self.blobs.update(stored_manifest(self.store.storage.manifests, revision).blobs())
                except (NotFoundError, InvalidRunError) as error:
                    with self.store.database.read() as connection:
                        if connection.scalar(select(runs.c.id).where(runs.c.revision == revision)) is None:
                            continue  # It was deleted, and another collection came first.
                    raise UnavailableError(
                        f"Collection stopped, since it cannot tell what run {run_id} needs. {error} "
                        "Upload that run again, or delete it."
                    ) from error
                self.revisions.add(revision)

    def _just_replaced(self, revision: str) -> bool:
        """Whether its run has grown so recently that a job or a request may still ask for this revision."""
        try:
            run_id = stored_manifest(self.store.storage.manifests, revision).id
        except (NotFoundError, InvalidRunError):
            return False
        recent = runs.c.updated_at > self.store.database.now - GRACE_SECONDS
        with self.store.database.read() as connection:
            return connection.scalar(select(runs.c.id).where(runs.c.id == run_id, recent)) is not None

    def _old(self, shelf: BlobStore, needed: set[str]) -> list[StoredObject]:
        return [entry for entry in shelf.entries() if entry.sha256 not in needed and entry.written_at <= self.cutoff]

    @contextmanager
    def _alone(self, *, pausable: bool = True) -> Iterator[Connection]:
        database = self.store.database
        check_mark(database, self.store.storage)  # Another database may have adopted the store meanwhile.
        with database.read() if self.dry_run else database.write() as connection:
            if connection.dialect.name == "postgresql" and not self.dry_run:
                # Others queue behind a waiting lock, so it gives up soon.
                connection.execute(text("SET LOCAL lock_timeout = '5s'"))
                connection.execute(text("LOCK TABLE pins, results IN ACCESS EXCLUSIVE MODE"))
            pauses = pins.c.sha256.startswith(PAUSE)
            if not self.spare_pinned:
                pauses |= pins.c.sha256.startswith(REGISTERING)
            if pausable and connection.scalar(select(pins.c.sha256).where(pauses, pins.c.until > database.now)):
                raise _PausedError
            yield connection

    def _delete(
        self, connection: Connection, shelf: BlobStore, batch: Sequence[StoredObject], spared: set[str]
    ) -> None:
        if doomed := [entry for entry in batch if entry.sha256 not in spared]:
            if not self.dry_run:
                # Postgres ends the transaction of a process that froze, and its locks with it. This notices.
                connection.execute(select(1))
                shelf.delete([entry.sha256 for entry in doomed])
            self.report.objects[shelf.kind] += len(doomed)
            self.report.bytes += sum(entry.size for entry in doomed)


def _batches(entries: Sequence[StoredObject]) -> Iterator[Sequence[StoredObject]]:
    return (entries[start : start + _BATCH] for start in range(0, len(entries), _BATCH))
