"""Keeps a run's jobs in step with its manifest, and in order. The caller holds the run's lock."""

import hashlib
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

from sqlalchemy import Connection, Row, Text, bindparam, cast, delete, func, insert, select, update

from kdrift_core.catalog import ANALYSES
from kdrift_core.errors import UsageError
from kdrift_core.limits import MAX_VARIANT_JOBS
from kdrift_core.planning.planner import Planner
from kdrift_core.planning.requests import AnalysisRequest
from kdrift_core.results import Result, jsonable
from kdrift_core.run.manifest import Manifest
from kdrift_store.blobs.checked_reads import stored_result
from kdrift_store.db.statements import rows_with
from kdrift_store.db.tables import jobs, needs, results, runs
from kdrift_store.errors import ConflictError, NotFoundError
from kdrift_store.queue.dependants import stop_blocked
from kdrift_store.queue.results import compute_again, stored_results
from kdrift_store.store import Store

OVERVIEW = "performance"


def release_digest() -> str:
    """A hash of what the keys of jobs depend on besides the run: the analyses, their defaults, and the format."""
    analyses = [(name, spec.version, spec.planned, spec.options().model_dump()) for name, spec in ANALYSES.items()]
    return hashlib.sha256(f"{analyses} {_release()}".encode()).hexdigest()


@cache
def _release() -> str:
    return f"{version('knowledgedrift')} {Manifest.model_json_schema()}"


def plan_jobs(store: Store, connection: Connection, run: Row[Any], extra: Iterable[AnalysisRequest] = ()) -> None:
    """Give each unit that is planned, was asked for before or is in `extra` one job with its present key."""
    planner = store.planner(run.revision)
    performance = _overview(store, connection, run.id, planner)
    before = connection.execute(select(jobs).where(jobs.c.run_id == run.id).order_by(jobs.c.position)).all()
    askers = {unit: job.requested_by for job, unit in _units(planner, before)}
    wanted = _by_key(planner, [*planner.initial(performance), *askers, *extra])
    if stale := [{"stale": job.id} for job in before if job.key not in wanted]:
        connection.execute(delete(jobs).where(jobs.c.id == bindparam("stale")), stale)
    _add_jobs(connection, run.id, planner, wanted, {job.key: job for job in before}, askers)
    _rank_jobs(connection, run, planner, performance)
    connection.execute(update(runs).where(runs.c.id == run.id).values(planned_by=release_digest()))


def plan_request(store: Store, connection: Connection, run: Row[Any], unit: AnalysisRequest, user: str) -> None:
    """Add the jobs that one unit lacks, in a user's name. The rest of the run is not looked at."""
    planner = store.planner(run.revision)
    wanted, of_run = _by_key(planner, [unit]), select(jobs).where(jobs.c.run_id == run.id)
    present = {job.key: job for job in rows_with(connection, of_run, jobs.c.key, list(wanted))}
    askers = {part: user for key, part in wanted.items() if key not in present}
    _check_variants(connection, run.id, user, sum(bool(part.params) for part in askers))

    alike = of_run.where(jobs.c.analysis.in_({part.analysis for part in askers}))
    if unit.task is not None:
        alike = alike.where(jobs.c.task == planner.manifest.tasks[unit.task].name)
    outdated = any(part in askers for _, part in _units(planner, connection.execute(alike).all()))
    _add_jobs(connection, run.id, planner, wanted, present, askers)
    if outdated:
        # One of them had a job under another key. So another release planned the run, and all of it is due.
        plan_jobs(store, connection, run)


def _check_variants(connection: Connection, run_id: str, user: str, added: int) -> None:
    theirs = jobs.c.run_id == run_id, jobs.c.requested_by == user, cast(jobs.c.params, Text) != "{}"
    if added and added + connection.execute(select(func.count()).where(*theirs)).scalar_one() > MAX_VARIANT_JOBS:
        raise ConflictError(
            f"With this, {user} would have over {MAX_VARIANT_JOBS:,} jobs with changed parameters in run {run_id}, "
            "which is the limit. Download the run and sweep with `analyze`, or have it deleted and uploaded again."
        )


def _by_key(planner: Planner, units: Iterable[AnalysisRequest]) -> dict[str, AnalysisRequest]:
    return {planner.key(unit): unit for unit in planner.with_needs(units)}


def _add_jobs(
    connection: Connection,
    run_id: str,
    planner: Planner,
    wanted: Mapping[str, AnalysisRequest],
    present: Mapping[str, Row[Any]],
    askers: Mapping[AnalysisRequest, str | None],
) -> None:
    """Give a job to each wanted key that is not present. `wanted` holds the needs of all that it holds."""
    new = {key: unit for key, unit in wanted.items() if key not in present}
    ids = {key: job.id for key, job in present.items()} | {key: secrets.token_hex(8) for key in new}
    stored = stored_results(connection, list(new))
    done = {key for key, job in present.items() if job.state == "succeeded"} | set(stored)
    first = connection.scalar(select(func.max(jobs.c.position) + 1).where(jobs.c.run_id == run_id)) or 0
    rows, edges = [], []
    for position, (key, unit) in enumerate(new.items(), first):
        needed = [planner.key(need) for need in planner.needs(unit)]
        edges += [{"job_id": ids[key], "need_id": ids[need]} for need in needed]
        rows.append(
            {
                "id": ids[key],
                "run_id": run_id,
                "key": key,
                "analysis": unit.analysis,
                "task": None if unit.task is None else planner.manifest.tasks[unit.task].name,
                "stage": None if unit.stage is None else planner.manifest.stages[unit.stage].name,
                "params": unit.params,
                "position": position,
                "turn": position,
                "waiting": sum(need not in done for need in needed),
                "state": "succeeded" if key in stored else "queued",
                "progress": float(key in stored),
                "not_applicable": stored.get(key),
                "requested_by": askers.get(unit),
            }
        )
    for table, values in ((jobs, rows), (needs, edges)):
        if values:
            connection.execute(insert(table), values)
    stop_blocked(connection, run_id)


def _overview(store: Store, connection: Connection, run_id: str, planner: Planner) -> Result | None:
    """The run's `performance`, once it is stored. If it was lost, its job is queued again."""
    key = planner.key(planner.request(OVERVIEW))
    if stored := stored_results(connection, [key]):
        try:
            return stored_result(store.storage.results, key) if stored[key] is None else None
        except NotFoundError:
            connection.execute(delete(results).where(results.c.key == key))
    compute_again(store, connection, run_id, key)
    return None


def _rank_jobs(connection: Connection, run: Row[Any], planner: Planner, performance: Result | None) -> None:
    """Number a run's jobs in the order of `Planner.priority`, and copy the overview's metrics to the run.

    Workers take the lowest number of any run, so runs advance side by side however large each is.
    """
    metrics = {name: value for name, value in (performance or {}).items() if isinstance(value, float)}
    connection.execute(update(runs).where(runs.c.id == run.id).values(metrics=jsonable(metrics)))

    present = connection.execute(select(jobs).where(jobs.c.run_id == run.id).order_by(jobs.c.position))
    ranked = sorted(_units(planner, present), key=lambda pair: planner.priority(pair[1], performance))
    if moved := [{"job": job.id, "turn": turn} for turn, (job, _) in enumerate(ranked) if job.turn != turn]:
        connection.execute(update(jobs).where(jobs.c.id == bindparam("job")), moved)


def _units(planner: Planner, rows: Iterable[Row[Any]]) -> Iterator[tuple[Row[Any], AnalysisRequest]]:
    for job in rows:
        # Another release may have made a job that this one does not know. Planning drops it.
        with suppress(UsageError):
            yield job, planner.request(job.analysis, job.task, job.stage, job.params)
