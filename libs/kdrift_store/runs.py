"""Registering, listing, changing and deleting runs."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, func, select, update

from kdrift_core.plan import check_upload
from kdrift_core.run.manifest import Manifest
from kdrift_core.run.validate import check_run
from kdrift_core.schemas import Identity, JobCounts, Page, RunChange, RunFilter, RunInfo, RunOrder
from kdrift_store.database import insert_if_absent
from kdrift_store.errors import ConflictError
from kdrift_store.labels import conditions, index_run, label_run
from kdrift_store.pins import pin
from kdrift_store.planning import plan_jobs
from kdrift_store.rows import check_owner, run_row
from kdrift_store.store import Store
from kdrift_store.tables import runs, tags
from kdrift_store.workers import live_workers
from kdrift_store.workload import workloads

_TAGS = select(tags).where(tags.c.run_id.in_(bindparam("runs", expanding=True)))
_SORTED_BY: dict[str, ColumnElement[Any]] = {
    "name": func.lower(runs.c.name),
    "owner": func.lower(runs.c.owner),
    "date": runs.c.updated_at,
    "tasks": runs.c.tasks,
    "accuracy": runs.c.metrics["final_accuracy"].as_float(),
    "forgetting": runs.c.metrics["forgetting"].as_float(),
}


def register_run(store: Store, manifest: Manifest, user: Identity) -> tuple[RunInfo, bool]:
    """Store a run or its continuation together with its jobs, or nothing. Also says whether it is new."""
    with store.database.read() as connection:
        known = connection.execute(select(runs).where(runs.c.id == manifest.id)).first()
    data = manifest.model_dump_json(exclude_defaults=True).encode()
    revision = hashlib.sha256(data).hexdigest()
    if known and known.revision == revision:
        # The same bytes again, which mends a copy that is lost or corrupt.
        store.storage.manifests.put(revision, data)
    if known and not _adds_to(store, known, manifest, user):
        return get_run(store, manifest.id), False

    check_upload(manifest)
    pin(store, [*manifest.blobs(), revision])
    check_run(manifest, store.storage.blobs)
    store.storage.manifests.put(revision, data)
    values = {
        "revision": revision,
        "name": manifest.name,
        "scenario": manifest.scenario,
        "config": store.planner(revision).manifest.config,
        "tasks": len(manifest.tasks),
        "stages": len(manifest.stages),
        "updated_at": store.database.now,
    }
    with store.database.write() as connection:
        first = {"id": manifest.id, "owner": user.name, "created_at": store.database.now}
        created = insert_if_absent(connection, runs, **first, **values)
        # Another upload of this run may have come first, so the comparison is repeated under the lock.
        if created or _adds_to(store, run_row(connection, manifest.id, lock=True), manifest, user):
            connection.execute(update(runs).where(runs.c.id == manifest.id).values(values))
            index_run(connection, manifest.id)
            plan_jobs(store, connection, run_row(connection, manifest.id))
        (info,) = _infos(store, connection, [run_row(connection, manifest.id)])
    store.broker.wake()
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
        order.insert(0, (column.desc() if sort.startswith("-") else column.asc()).nulls_last())
    with store.database.read() as connection:
        query = select(runs).where(*chosen).order_by(*order).offset(offset).limit(limit)
        total = connection.execute(select(func.count()).select_from(runs).where(*chosen)).scalar_one()
        return Page(items=_infos(store, connection, connection.execute(query).all()), total=total)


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


def _adds_to(store: Store, run: Row[Any], manifest: Manifest, user: Identity) -> bool:
    stored = store.planner(run.revision).manifest
    if stored.extends(manifest):
        return False
    check_owner(user, run, "upload more of it")
    if manifest.extends(stored):
        return True
    raise ConflictError(
        f"The server holds a different recording with the id {manifest.id}. "
        f"To replace it, run `kdrift delete {manifest.id}` and upload again."
    )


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
