"""Garbage collection: deletes the blobs, manifests and results that no run needs, while the server is in use.

It is a mark and sweep (McCarthy, 1960). A scan without locks finds candidates. Each batch of candidates is checked
again and deleted in a transaction that locks the tables `pins` and `results`. That is safe because everything which
relies on an object runs wholly before or wholly after such a transaction:

- An upload or a registration pins a blob first, and only then checks that the blob exists.
- Planning reads `results` in the transaction that creates the job, and a worker writes only results that have a job.
- A backup or a restore pauses garbage collection. A registration pauses a collection that ignores pins.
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
"""By default, an object that is younger than this is never deleted."""
_BATCH = 500


@dataclass
class Collected:
    """What a garbage collection deleted."""

    objects: Counter[str] = field(default_factory=Counter)
    """The number of objects of each kind."""
    bytes: int = 0
    paused: bool = False
    """True if the collection stopped early, because a backup, a restore or a registration had paused it."""


def collect(
    store: Store, *, grace_seconds: float = GRACE_SECONDS, spare_pinned: bool = True, dry_run: bool = False
) -> Collected:
    """Delete the objects that no run needs and that are older than `grace_seconds`. A dry run only counts them.

    Raises `UnavailableError` unless the blob store is known to belong to this database.
    """
    if not claim_store(store.database, store.storage):
        raise UnavailableError(UNPROVEN.format(place=store.storage.blobs.place))
    return _Collector(store, grace_seconds, spare_pinned, dry_run).run()


class _PausedError(Exception):
    pass


class _Collector:
    def __init__(self, store: Store, grace_seconds: float, spare_pinned: bool, dry_run: bool) -> None:
        self.store = store
        self.spare_pinned = spare_pinned
        self.dry_run = dry_run
        self.cutoff = time.time() - grace_seconds
        self.report = Collected()
        self.needed_manifests: set[str] = set()
        self.needed_blobs: set[str] = set()

    def run(self) -> Collected:
        try:
            self._collect_uploads()
            self._collect_results()
        except _PausedError:
            self.report.paused = True
        if not self.dry_run:
            for blob_store in self.store.storage:
                # A write in progress also has a temporary file, so these files always get the full grace period.
                blob_store.delete_partials(min(self.cutoff, time.time() - GRACE_SECONDS))
            with self._exclusive(pausable=False) as connection:
                connection.execute(delete(pins).where(pins.c.until <= self.store.database.now))
        return self.report

    def _collect_uploads(self) -> None:
        storage = self.store.storage
        all_runs = select(runs.c.id, runs.c.revision)
        with self.store.database.read() as connection:
            run_revisions = connection.execute(all_runs).all()
        self._mark_needed(run_revisions)
        for blob_store, needed in ((storage.manifests, self.needed_manifests), (storage.blobs, self.needed_blobs)):
            candidates = self._candidates(blob_store, needed)
            if blob_store is storage.manifests:
                candidates = [entry for entry in candidates if not self._was_just_replaced(entry.sha256)]
            for batch in _batches(candidates):
                with self._exclusive() as connection:
                    # Runs may have been registered since the scan. Marking their objects adds to `needed`.
                    self._mark_needed(connection.execute(all_runs).all())
                    unneeded = [entry for entry in batch if entry.sha256 not in needed]
                    pinned = self._pinned(connection, batch) if self.spare_pinned else set()
                    self._delete(connection, blob_store, unneeded, spared=pinned)

    def _collect_results(self) -> None:
        blob_store = self.store.storage.results
        with self.store.database.read() as connection:
            needed = set(connection.scalars(select(jobs.c.key)))
        for batch in _batches(self._candidates(blob_store, needed)):
            keys = [entry.sha256 for entry in batch]
            used = select(jobs.c.key).where(jobs.c.key.in_(keys))
            # A row in `results` must never outlive its object, so the rows are deleted and committed first.
            if not self.dry_run:
                with self._exclusive() as connection:
                    connection.execute(delete(results).where(results.c.key.in_(keys), results.c.key.not_in(used)))
            with self._exclusive() as connection:
                spared = set(connection.scalars(used))
                if not self.dry_run:
                    spared.update(connection.scalars(select(results.c.key).where(results.c.key.in_(keys))))
                self._delete(connection, blob_store, batch, spared)

    def _mark_needed(self, run_revisions: Iterable[Sequence[str]]) -> None:
        """Add the manifests of these runs, and the blobs that they list, to the needed objects."""
        for run_id, revision in run_revisions:
            if revision in self.needed_manifests:
                continue
            try:
                self.needed_blobs.update(stored_manifest(self.store.storage.manifests, revision).blobs())
            except (NotFoundError, InvalidRunError) as error:
                with self.store.database.read() as connection:
                    if connection.scalar(select(runs.c.id).where(runs.c.revision == revision)) is None:
                        continue  # The run was deleted meanwhile, and another collection has removed its manifest.
                raise UnavailableError(
                    f"Collection stopped, since it cannot tell what run {run_id} needs. {error} "
                    "Upload that run again, or delete it."
                ) from error
            self.needed_manifests.add(revision)

    def _was_just_replaced(self, revision: str) -> bool:
        """Whether this manifest's run was updated so recently that a running job or a request may still read it."""
        try:
            run_id = stored_manifest(self.store.storage.manifests, revision).id
        except (NotFoundError, InvalidRunError):
            return False
        recent = runs.c.updated_at > self.store.database.now - GRACE_SECONDS
        with self.store.database.read() as connection:
            return connection.scalar(select(runs.c.id).where(runs.c.id == run_id, recent)) is not None

    def _candidates(self, blob_store: BlobStore, needed: set[str]) -> list[StoredObject]:
        entries = blob_store.entries()
        return [entry for entry in entries if entry.sha256 not in needed and entry.written_at <= self.cutoff]

    def _pinned(self, connection: Connection, batch: Sequence[StoredObject]) -> set[str]:
        in_batch = pins.c.sha256.in_([entry.sha256 for entry in batch])
        return set(connection.scalars(select(pins.c.sha256).where(in_batch, pins.c.until > self.store.database.now)))

    @contextmanager
    def _exclusive(self, *, pausable: bool = True) -> Iterator[Connection]:
        """A transaction that locks `pins` and `results`, except in a dry run. Raises `_PausedError` during a pause."""
        database = self.store.database
        check_mark(database, self.store.storage)  # Another database may have adopted the blob store meanwhile.
        transaction = database.read() if self.dry_run else database.write()
        with transaction as connection:
            if connection.dialect.name == "postgresql" and not self.dry_run:
                # While this transaction waits for the lock, other queries wait behind it. So it gives up soon.
                connection.execute(text("SET LOCAL lock_timeout = '5s'"))
                connection.execute(text("LOCK TABLE pins, results IN ACCESS EXCLUSIVE MODE"))
            is_pause = pins.c.sha256.startswith(PAUSE)
            if not self.spare_pinned:
                is_pause |= pins.c.sha256.startswith(REGISTERING)
            if pausable and connection.scalar(select(pins.c.sha256).where(is_pause, pins.c.until > database.now)):
                raise _PausedError
            yield connection

    def _delete(
        self, connection: Connection, blob_store: BlobStore, batch: Sequence[StoredObject], spared: set[str]
    ) -> None:
        garbage = [entry for entry in batch if entry.sha256 not in spared]
        if not garbage:
            return
        if not self.dry_run:
            # If this process froze for long, Postgres has ended its transaction and released the locks.
            # This query then raises, so that nothing is deleted without them.
            connection.execute(select(1))
            blob_store.delete([entry.sha256 for entry in garbage])
        self.report.objects[blob_store.kind] += len(garbage)
        self.report.bytes += sum(entry.size for entry in garbage)


def _batches(entries: Sequence[StoredObject]) -> Iterator[Sequence[StoredObject]]:
    return (entries[start : start + _BATCH] for start in range(0, len(entries), _BATCH))
