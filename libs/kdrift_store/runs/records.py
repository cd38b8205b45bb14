"""Registering, listing, changing and deleting runs."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, func, select, update

from kdrift_core.loading.validation import check_run
from kdrift_core.planning.upload_limits import check_upload
from kdrift_core.protocol.schemas import Identity, JobCounts, Page, RunChange, RunFilter, RunInfo, RunOrder
from kdrift_core.run.config import masked
from kdrift_core.run.manifest import Manifest
from kdrift_store.blobs.checked_reads import as_stored
from kdrift_store.blobs.ownership import check_mark, renew_mark
from kdrift_store.db.rows import check_owner, run_row
from kdrift_store.db.statements import VALUES_PER_QUERY, insert_if_absent
from kdrift_store.db.tables import runs, tags
from kdrift_store.errors import ConflictError
from kdrift_store.queue.planning import plan_jobs
from kdrift_store.queue.replanning import replan_outdated
from kdrift_store.queue.workers import live_workers
from kdrift_store.queue.workload import workloads
from kdrift_store.runs.labels import conditions, index_run, label_run
from kdrift_store.runs.pins import REGISTERING, paused, pin
from kdrift_store.store import Store

_TAGS = select(tags).where(tags.c.run_id.in_(bindparam("runs", expanding=True)))
_SORTED_BY: dict[str, ColumnElement[Any]] = {
    "name": func.lower(runs.c.name),
    "owner": func.lower(runs.c.owner),
    "date": runs.c.updated_at,
    "tasks": runs.c.tasks,
    "accuracy": runs.c.metrics["final_accuracy"].as_float(),
    "forgetting": runs.c.metrics["forgetting"].as_float(),
}


def register_run(store: Store, uploaded: Manifest, user: Identity) -> tuple[RunInfo, bool]:
    """Store a run, its continuation or its new name and config, with its jobs. Also says whether the run is new."""
    check_upload(uploaded)
    check_mark(store.database, store.storage)
    manifest = masked(uploaded)
    revision, data = as_stored(manifest)
    with store.database.read() as connection:
        known = connection.execute(select(runs).where(runs.c.id == manifest.id)).first()
    # The same bytes again mend a copy that is lost or corrupt. One lost before an upgrade was never masked.
    copies = dict([(revision, data), as_stored(uploaded)])
    if known and known.revision in copies:
        store.storage.manifests.put(known.revision, copies[known.revision])
    if known and not _changes(store, known, manifest, user):
        replan_outdated(store, manifest.id)
        return get_run(store, manifest.id), False

    with paused(store, REGISTERING):
        pin(store, [*manifest.blobs(), revision])
        check_run(manifest, store.storage.blobs)
        store.storage.manifests.put(revision, data)
        registered = _commit(store, revision, user)
    renew_mark(store.database, store.storage)
    store.broker.wake()
    return registered


def _commit(store: Store, revision: str, user: Identity) -> tuple[RunInfo, bool]:
    manifest = store.planner(revision).manifest
    values = {
        "revision": revision,
        "name": manifest.name,
        "scenario": manifest.scenario,
        "config": manifest.config,
        "tasks": len(manifest.tasks),
        "stages": len(manifest.stages),
        "updated_at": store.database.now,
    }
    with store.database.write() as connection:
        first = {"id": manifest.id, "owner": user.name, "created_at": store.database.now}
        created = insert_if_absent(connection, runs, **first, **values)
        # Another upload of this run may have come first, so the comparison is repeated under the lock.
        if created or _changes(store, run_row(connection, manifest.id, lock=True), manifest, user):
            connection.execute(update(runs).where(runs.c.id == manifest.id).values(values))
            index_run(connection, manifest.id)
            plan_jobs(store, connection, run_row(connection, manifest.id))
        (info,) = _infos(store, connection, [run_row(connection, manifest.id)])
    return info, created


def get_run(store: Store, run_id: str) -> RunInfo:
    """One run, with the state of its jobs."""
    with store.database.read() as connection:
        return _infos(store, connection, [run_row(connection, run_id)])[0]


def list_runs(
    store: Store, offset: int, limit: int, wanted: RunFilter | None = None, sort: RunOrder = ""
) -> Page[RunInfo]:
    """Runs in the order `sort`, and newest first among equals. Those that lack the value come last either way."""
    chosen = conditions(wanted) if wanted else []
    order: list[ColumnElement[Any]] = [runs.c.created_at.desc(), runs.c.id]
    if sort:
        column = _SORTED_BY[sort.removeprefix("-")]
        order = [column.is_(None), column.desc() if sort.startswith("-") else column.asc(), *order]
    with store.database.read() as connection:
        query = select(runs).where(*chosen).order_by(*order).offset(offset).limit(limit)
        total = connection.execute(select(func.count()).select_from(runs).where(*chosen)).scalar_one()
        parts = list(connection.execute(query).partitions(VALUES_PER_QUERY))
        return Page(items=[info for rows in parts for info in _infos(store, connection, rows)], total=total)


def edit_run(store: Store, run_id: str, change: RunChange, user: Identity) -> RunInfo:
    """Change a run's owner, project, tags or notes."""
    with store.database.write() as connection:
        check_owner(user, run_row(connection, run_id, lock=True), "change it")
        label_run(connection, run_id, change)
        return _infos(store, connection, [run_row(connection, run_id)])[0]


def run_revision(store: Store, run_id: str) -> str:
    """The SHA-256 of a run's present manifest."""
    with store.database.read() as connection:
        return run_row(connection, run_id).revision


def delete_run(store: Store, run_id: str, user: Identity) -> None:
    """Delete a run and its jobs. Other runs may share its blobs and results, so those are left to collection."""
    with store.database.write() as connection:
        check_owner(user, run_row(connection, run_id, lock=True), "delete it")
        connection.execute(delete(runs).where(runs.c.id == run_id))


def _changes(store: Store, run: Row[Any], manifest: Manifest, user: Identity) -> bool:
    """Whether the manifest takes the stored one's place. Raises if it differs, and may not."""
    stored = store.planner(run.revision).manifest
    is_part = stored.extends(manifest)
    if is_part and _description(manifest) == _description(stored):
        return False
    check_owner(user, run, "upload more of it, or change its name or config")
    if manifest.extends(stored):
        return True
    if is_part:
        raise ConflictError(
            f"The server holds more of run {manifest.id} than this folder, under another name or config. "
            f"To change those, run `kdrift download {manifest.id} FOLDER`, edit its manifest.json, and upload that."
        )
    raise ConflictError(
        f"The server holds a different recording with the id {manifest.id}. "
        f"To replace it, run `kdrift delete {manifest.id}` and upload again."
    )


def _description(manifest: Manifest) -> str:
    # As text, since Python takes 1, 1.0 and true for equal.
    return json.dumps([manifest.name, manifest.config], sort_keys=True)


def _infos(store: Store, connection: Connection, rows: Sequence[Row[Any]]) -> list[RunInfo]:
    ids, tagged = [row.id for row in rows], defaultdict(list)
    for run_id, tag in connection.execute(_TAGS, {"runs": ids}):
        tagged[run_id].append(tag)
    work = workloads(connection, ids)
    busy = any(load.left for load in work.values())
    workers = len(live_workers(store.database, connection, store.settings.lease_seconds)) if busy else 0
    return [
        RunInfo(
            **row._asdict(),
            tags=sorted(tagged[row.id]),
            jobs=JobCounts(**work[row.id].counts),
            seconds_left=work[row.id].seconds_left(workers),
        )
        for row in rows
    ]
