"""Planning runs again after an upgrade, so that the results of analyses that have changed are recomputed."""

import logging

from sqlalchemy import select

from kdrift_core.errors import InvalidRunError
from kdrift_store.db.rows import run_row
from kdrift_store.db.tables import runs
from kdrift_store.errors import NotFoundError
from kdrift_store.queue.planning import plan_jobs
from kdrift_store.queue.release import release_digest
from kdrift_store.store import Store

log = logging.getLogger(__name__)


def replan_outdated(store: Store, only: str | None = None) -> None:
    """Plan again each run that another release planned, or just the run `only`. Jobs with unchanged keys stay."""
    query = select(runs.c.id).where(runs.c.planned_by != release_digest())
    if only:
        query = query.where(runs.c.id == only)
    with store.database.read() as connection:
        outdated = connection.scalars(query).all()
    for run_id in outdated:
        try:
            with store.database.write() as connection:
                plan_jobs(store, connection, run_row(connection, run_id, lock=True))
        except (NotFoundError, InvalidRunError) as error:
            log.warning("The jobs of run %s could not be brought up to date. %s", run_id, error)
    if outdated:
        store.broker.wake()
