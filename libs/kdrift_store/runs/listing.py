"""Reading runs: one by its id, or a filtered and sorted page of them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select

from kdrift_core.protocol.schemas import JobCounts, Page, RunFilter, RunInfo, RunOrder
from kdrift_store.db.rows import run_row
from kdrift_store.db.search import search_conditions
from kdrift_store.db.statements import VALUES_PER_QUERY
from kdrift_store.db.tables import runs, tags
from kdrift_store.queue.workers import live_workers
from kdrift_store.queue.workload import workloads
from kdrift_store.store import Store

_TAGS_OF_RUNS = select(tags).where(tags.c.run_id.in_(bindparam("runs", expanding=True)))
_SORT_COLUMNS: dict[str, ColumnElement[Any]] = {
    "name": func.lower(runs.c.name),
    "owner": func.lower(runs.c.owner),
    "date": runs.c.updated_at,
    "tasks": runs.c.tasks,
    "accuracy": runs.c.metrics["final_accuracy"].as_float(),
    "forgetting": runs.c.metrics["forgetting"].as_float(),
}


def get_run(store: Store, run_id: str) -> RunInfo:
    """One run, with the state of its jobs."""
    with store.database.read() as connection:
        return run_info(store, connection, run_id)


def run_info(store: Store, connection: Connection, run_id: str) -> RunInfo:
    """Do what `get_run` does, inside the caller's transaction."""
    (info,) = _run_infos(store, connection, [run_row(connection, run_id)])
    return info


def run_revision(store: Store, run_id: str) -> str:
    """The SHA-256 of a run's current manifest."""
    with store.database.read() as connection:
        return run_row(connection, run_id).revision


def list_runs(
    store: Store, offset: int, limit: int, wanted: RunFilter | None = None, sort: RunOrder = ""
) -> Page[RunInfo]:
    """A page of the runs that pass the filter `wanted`.

    `sort` names a column, with "-" in front for descending order. Runs that lack its value come last in both
    directions, and ties go to the newest run.
    """
    conditions = _filter_conditions(wanted) if wanted else []
    order: list[ColumnElement[Any]] = [runs.c.created_at.desc(), runs.c.id]
    if sort:
        column = _SORT_COLUMNS[sort.removeprefix("-")]
        directed = column.desc() if sort.startswith("-") else column.asc()
        order = [column.is_(None), directed, *order]
    with store.database.read() as connection:
        query = select(runs).where(*conditions).order_by(*order).offset(offset).limit(limit)
        total = connection.execute(select(func.count()).select_from(runs).where(*conditions)).scalar_one()
        batches = list(connection.execute(query).partitions(VALUES_PER_QUERY))
        return Page(items=[info for rows in batches for info in _run_infos(store, connection, rows)], total=total)


def _filter_conditions(wanted: RunFilter) -> list[ColumnElement[bool]]:
    conditions = search_conditions(wanted.search)
    if wanted.owner:
        conditions.append(runs.c.owner == wanted.owner)
    if wanted.project:
        conditions.append(runs.c.project == wanted.project)
    if wanted.tag:
        conditions.append(runs.c.id.in_(select(tags.c.run_id).where(tags.c.tag == wanted.tag)))
    return conditions


def _run_infos(store: Store, connection: Connection, rows: Sequence[Row[Any]]) -> list[RunInfo]:
    """Add the tags, the job counts and the time left to each row, with at most three queries for all rows."""
    run_ids = [row.id for row in rows]
    tags_by_run = defaultdict(list)
    for run_id, tag in connection.execute(_TAGS_OF_RUNS, {"runs": run_ids}):
        tags_by_run[run_id].append(tag)
    workload_by_run = workloads(connection, run_ids)
    has_jobs_left = any(workload.jobs_left for workload in workload_by_run.values())
    workers = len(live_workers(store.database, connection, store.settings.lease_seconds)) if has_jobs_left else 0
    return [
        RunInfo(
            **row._asdict(),
            tags=sorted(tags_by_run[row.id]),
            jobs=JobCounts(**workload_by_run[row.id].counts),
            seconds_left=workload_by_run[row.id].seconds_left(workers),
        )
        for row in rows
    ]
