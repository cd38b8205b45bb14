from sqlalchemy import update

from kdrift_store.db.tables import runs
from kdrift_store.monitoring.stats import server_stats
from kdrift_store.queue import leases
from tests.store.driver import finish, finish_all, register

DAY = 86400


def test_a_job_has_waited_only_since_its_needs_ended(store, folders):
    register(store, folders[0])
    with store.database.write() as connection:
        connection.execute(update(runs).values(updated_at=runs.c.updated_at - DAY))
    assert DAY <= server_stats(store).oldest_ready_seconds < 2 * DAY
    for claim in list(iter(lambda: leases.claim(store), None)):
        finish(store, claim)
    assert leases.has_ready_jobs(store)
    assert server_stats(store).oldest_ready_seconds < DAY
    finish_all(store)
    assert (server_stats(store).oldest_ready_seconds, server_stats(store).jobs["queued"], server_stats(store).runs) == (
        0,
        0,
        1,
    )
