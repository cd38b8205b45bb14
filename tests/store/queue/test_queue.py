import pytest
from sqlalchemy import insert, update

from kdrift_store.db.tables import jobs, workers
from kdrift_store.queue import leases
from kdrift_store.queue.jobs import get_job
from kdrift_store.queue.status import get_queue
from kdrift_store.queue.workload import Workload
from kdrift_store.runs.listing import get_run
from tests.store.driver import finish, finish_all, register


def add_worker(store, name, silent=0):
    with store.database.write() as connection:
        seen = store.database.now - silent
        connection.execute(insert(workers).values(id=name, host="node", started_at=0, seen_at=seen))


def test_the_queue_lists_live_workers_and_jobs_in_the_order_of_claims(store, folders):
    for folder in folders:
        register(store, folder)
    add_worker(store, "here")
    add_worker(store, "gone", silent=2 * store.settings.lease_seconds)
    before = get_queue(store)
    assert [worker.id for worker in before.workers] == ["here"]
    first, second, third = (leases.claim(store).job for _ in range(3))
    assert [job.id for job in before.next[:3]] == [first.id, second.id, third.id]
    leases.fail(store, first, "broken")
    after = get_queue(store)
    assert {job.id for job in after.running} == {second.id, third.id}
    assert [(job.id, job.error, job.run_owner) for job in after.failed] == [(first.id, "broken", "admin")]
    assert after.jobs.failed > 1
    assert after.jobs.total == before.jobs.queued


def test_a_running_job_has_time_left_by_its_progress(store, folders):
    register(store, folders[0])
    job = leases.claim(store).job
    assert get_job(store, job.id).seconds_left is None
    with store.database.write() as connection:
        connection.execute(update(jobs).where(jobs.c.id == job.id).values(started_at=store.database.now - 1000))
    leases.renew(store, job, 0.25)
    assert get_job(store, job.id).seconds_left == pytest.approx(3000, rel=0.05)


def test_a_run_has_time_left_once_each_waiting_analysis_is_timed(store, folders):
    run_id = register(store, folders[0])
    add_worker(store, "here")
    while (run := get_run(store, run_id)).seconds_left is None:
        finish(store, leases.claim(store))
    assert run.seconds_left == run.jobs.queued > 0  # The driver's jobs take one second each.
    finish_all(store)
    assert get_run(store, run_id).seconds_left == 0


def test_time_left_is_shared_between_workers_but_one_job_is_not():
    load = Workload({"queued": 1, "running": 1}, {"a": 10, "b": 100}, {"a": 1, "b": 0.5})
    assert [load.seconds_left(count) for count in (0, 1, 2, 8)] == [None, 60, 30, 30]
