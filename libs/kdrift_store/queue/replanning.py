"""After an upgrade, jobs follow the new release: a result whose analysis has changed is computed again."""

import logging

from sqlalchemy import select

from kdrift_core.errors import InvalidRunError
from kdrift_store.db.rows import run_row
from kdrift_store.db.tables import runs
from kdrift_store.errors import NotFoundError
from kdrift_store.queue.planning import plan_jobs, release_digest
from kdrift_store.store import Store

log = logging.getLogger(__name__)


def replan_outdated(store: Store, only: str | None = None) -> None:
    """Plan each run again, or `only` one, if another release planned it. Jobs whose keys are the same stay."""
    query = select(runs.c.id).where(runs.c.planned_by != release_digest())
    with store.database.read() as connection:
        outdated = connection.scalars(query.where(runs.c.id == only) if only else query).all()
    for run_id in outdated:
        try:
            with store.database.write() as connection:
                plan_jobs(store, connection, run_row(connection, run_id, lock=True))
        except (NotFoundError, InvalidRunError) as error:
            log.warning("The jobs of run %s could not be brought up to date. %s", run_id, error)
    if outdated:
        store.broker.wake()
