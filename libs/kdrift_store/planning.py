"""Keeps a run's jobs in step with its manifest, and in order. The caller holds the run's lock."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from kdrift_core.errors import UsageError
from kdrift_core.plan import Planner, Unit
from kdrift_core.results import Result, jsonable
from kdrift_store.errors import NotFoundError
from kdrift_store.rows import run_row, title
from kdrift_store.store import Store
from kdrift_store.stored import stored_result
from kdrift_store.tables import STOPPED, jobs, needs, results, runs

OVERVIEW = "performance"
_KEYS_PER_QUERY = 5000


def plan_jobs(store: Store, connection: Connection, run: Row[Any], extra: Iterable[Unit] = ()) -> None:
    """Give each unit that is planned, was asked for before or is in `extra` one job with its present key."""
    planner = store.planner(run.revision)
    performance = _overview(store, connection, run.id, planner)
    before = connection.execute(select(jobs).where(jobs.c.run_id == run.id).order_by(jobs.c.position)).all()
    asked = [unit for _, unit in _units(planner, before)]
    wanted = {planner.key(unit): unit for unit in planner.with_needs([*planner.initial(performance), *asked, *extra])}
    if stale := [{"stale": job.id} for job in before if job.key not in wanted]:
        connection.execute(delete(jobs).where(jobs.c.id == bindparam("stale")), stale)

    ids = {job.key: job.id for job in before if job.key in wanted}
    new = {key: unit for key, unit in wanted.items() if key not in ids}
    ids |= {key: secrets.token_hex(8) for key in new}
    stored = stored_results(connection, list(new))
    done = {job.key for job in before if job.state == "succeeded"} | set(stored)
    rows, edges = [], []
    for position, (key, unit) in enumerate(new.items(), before[-1].position + 1 if before else 0):
        needed = [planner.key(need) for need in planner.needs(unit)]
        edges += [{"job_id": ids[key], "need_id": ids[need]} for need in needed]
        rows.append(
            {
                "id": ids[key],
                "run_id": run.id,
                "key": key,
                "analysis": unit.analysis,
                "task": None if unit.task is None else planner.manifest.tasks[unit.task].name,
                "stage": None if unit.stage is None else planner.manifest.stages[unit.stage].name,
                "params": unit.params,
                "position": position,
                "waiting": sum(need not in done for need in needed),
                "state": "succeeded" if key in stored else "queued",
                "progress": float(key in stored),
                "not_applicable": stored.get(key),
            }
        )
    for table, values in ((jobs, rows), (needs, edges)):
        if values:
            connection.execute(insert(table), values)
    stop_blocked(connection, run.id)
    _rank_jobs(connection, run, planner, performance)


def _overview(store: Store, connection: Connection, run_id: str, planner: Planner) -> Result | None:
    """The run's `performance`, once it is stored. If it was lost, its job is queued again."""
    key = planner.key(planner.unit(OVERVIEW))
    if stored := stored_results(connection, [key]):
        try:
            return stored_result(store.storage.results, key) if stored[key] is None else None
        except NotFoundError:
            connection.execute(delete(results).where(results.c.key == key))
    _compute_again(store, connection, run_id, key)
    return None


def forget_result(store: Store, key: str) -> None:
    """Have a result computed again, ahead of other jobs, because the blob store has lost it. Takes its own locks."""
    with store.database.write() as connection:
        connection.execute(delete(results).where(results.c.key == key))
        affected = connection.scalars(select(jobs.c.run_id).where(jobs.c.key == key)).all()
    for run_id in affected:
        with store.database.write() as connection, suppress(NotFoundError):
            run_row(connection, run_id, lock=True)
            _compute_again(store, connection, run_id, key)
    store.broker.wake()


def _compute_again(store: Store, connection: Connection, run_id: str, key: str) -> None:
    lost = update(jobs).where(jobs.c.run_id == run_id, jobs.c.key == key, jobs.c.state == "succeeded")
    lost = lost.values(
        state="queued", progress=0, losses=0, seconds=None, not_applicable=None, requested_at=store.database.now
    )
    if job_id := connection.scalar(lost.returning(jobs.c.id)):
        shift_waiting(connection, job_id, 1)
        stop_blocked(connection, run_id)


def shift_waiting(connection: Connection, need_id: str, change: int) -> Sequence[int]:
    """Add to `waiting` of every job that needs this one, whatever its state, and return the new counts."""
    dependants = update(jobs).where(jobs.c.id.in_(select(needs.c.job_id).where(needs.c.need_id == need_id)))
    return connection.scalars(dependants.values(waiting=jobs.c.waiting + change).returning(jobs.c.waiting)).all()


def stored_results(connection: Connection, keys: list[str]) -> dict[str, str | None]:
    """Those of the keys whose result is stored, each with its reason if it is not applicable."""
    found: dict[str, str | None] = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        query = select(results).where(results.c.key.in_(keys[start : start + _KEYS_PER_QUERY]))
        found |= {row.key: row.not_applicable for row in connection.execute(query)}
    return found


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


def stop_blocked(connection: Connection, run_id: str) -> None:
    """End each queued job that needs a failed or cancelled one, in that job's state and with its cause."""
    need = jobs.alias("need")
    query = (
        select(needs.c.job_id, need.c.analysis, need.c.task, need.c.stage, need.c.state, need.c.error)
        .join_from(need, needs, needs.c.need_id == need.c.id)
        .join(jobs, jobs.c.id == needs.c.job_id)
        .where(need.c.run_id == run_id, need.c.state.in_(STOPPED), jobs.c.state == "queued")
        .order_by(need.c.position.desc())
    )
    while causes := {cause.job_id: cause for cause in connection.execute(query)}:
        connection.execute(
            update(jobs).where(jobs.c.id == bindparam("job")).values(blocked=True),
            [
                {"job": job, "state": cause.state, "error": f"It needs {title(cause)}, which {ending(cause)}"}
                for job, cause in causes.items()
            ],
        )


def ending(job: Any) -> str:
    """How a failed or cancelled job ended, as the end of a sentence."""
    verb = "failed" if job.state == "failed" else "was cancelled"
    return f"{verb}: {job.error}" if job.error else f"{verb}."


def _units(planner: Planner, rows: Iterable[Row[Any]]) -> Iterator[tuple[Row[Any], Unit]]:
    for job in rows:
        # Another release may have made a job that this one does not know. Planning drops it.
        with suppress(UsageError):
            yield job, planner.unit(job.analysis, job.task, job.stage, job.params)
