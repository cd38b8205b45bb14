"""Claims, leases, failures, cancel, retry, and the list of workers."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, text, update

from kdrift_core.protocol.schemas import JobRequest
from kdrift_store.db.statements import avoid_sorting
from kdrift_store.db.tables import jobs, workers
from kdrift_store.queue import leases
from kdrift_store.queue.jobs import cancel_job, get_job, request_job, retry_job
from kdrift_store.queue.workers import Heartbeat
from kdrift_store.runs.editing import delete_run
from kdrift_store.runs.listing import get_run
from tests.store.driver import ADMIN, finish, finish_all, jobs_of, place, register


@pytest.fixture
def run_id(store, folders):
    return register(store, folders[0])


def expire_at_once(store):
    store.settings = store.settings.model_copy(update={"lease_seconds": -1})


def test_concurrent_workers_take_each_job_once_and_after_its_needs(store, run_id):
    def work(_):
        done = []
        while get_run(store, run_id).jobs.active:
            if claim := leases.claim(store):
                planner = store.planner(claim.revision)
                for need in planner.needs(planner.request(*place(claim.job))):
                    assert store.storage.results.size(planner.key(need))
                done.append(finish(store, claim).id)
        return done

    with ThreadPoolExecutor(4) as pool:
        taken = [job for done in pool.map(work, range(4)) for job in done]
    assert sorted(taken) == sorted(job.id for job in jobs_of(store, run_id))


def test_a_renewed_lease_is_kept(store, run_id):
    job = leases.claim(store).job
    assert leases.renew(store, job, 0.25)
    assert leases.expire_leases(store) == 0
    assert (get_job(store, job.id).state, get_job(store, job.id).progress) == ("running", 0.25)


def test_a_worker_that_lost_its_lease_changes_nothing(store, run_id):
    expire_at_once(store)
    stale = leases.claim(store)
    assert leases.expire_leases(store) == 1
    fresh = leases.claim(store).job
    assert (fresh.id, fresh.attempt) == (stale.job.id, 2)
    assert not leases.renew(store, stale.job, 0.5)
    finish(store, stale)
    leases.fail(store, stale.job, "late")
    leases.lose(store, stale.job, "late")
    leases.release(store, stale.job)
    assert get_job(store, fresh.id) == fresh


def test_three_lost_attempts_fail_a_job_and_a_retry_gives_three_more(store, run_id):
    expire_at_once(store)
    leases.release(store, leases.claim(store).job)
    for last_attempt in (4, 7):
        for expected in ("queued", "queued", "failed"):
            job = leases.claim(store).job
            leases.expire_leases(store)
            assert get_job(store, job.id).state == expected
        assert job.attempt == last_attempt
        assert "3 attempts. Its worker stopped" in get_job(store, job.id).error
        retry_job(store, job.id, ADMIN)


def test_a_failure_ends_its_dependants_with_the_cause_and_no_other_job(store, run_id):
    culprit = leases.claim(store).job
    assert place(culprit) == ("predictions", "T1", "M1")
    leases.fail(store, culprit, "bad \0 bytes")
    finish_all(store)
    failed = jobs_of(store, run_id, state="failed")[1:]
    assert {(job.analysis, job.task) for job in failed} == {
        ("performance", None),
        ("label_drift", "T1"),
        ("saliency", "T1"),
        ("attribution", "T1"),
    }
    assert all(job.error.endswith("predictions of T1 at M1, which failed: bad \\0 bytes") for job in failed)
    assert get_run(store, run_id).jobs.active == 0

    for params in ({}, {"seed": 1}):
        asked = JobRequest(analysis="attribution", task="T1", stage="M2", params=params)
        assert request_job(store, run_id, asked, ADMIN).state == "failed"
    assert leases.claim(store) is None

    assert retry_job(store, failed[-1].id, ADMIN).state == "queued"
    assert finish_all(store)[0].id == culprit.id
    assert {(job.state, job.error) for job in jobs_of(store, run_id)} == {("succeeded", None)}


def test_a_retry_leaves_what_another_stopped_job_blocks(store, run_id):
    (first,) = jobs_of(store, run_id, analysis="predictions", task="T1", stage="M1")
    (second,) = jobs_of(store, run_id, analysis="predictions", task="T2", stage="M2")
    cancel_job(store, first.id, ADMIN)
    cancel_job(store, second.id, ADMIN)
    retry_job(store, first.id, ADMIN)
    assert [job.state for job in jobs_of(store, run_id, analysis="label_drift")[:2]] == [
        "queued",
        "cancelled",
    ]
    (performance,) = jobs_of(store, run_id, analysis="performance")
    assert performance.error == "It needs predictions of T2 at M2, which was cancelled."


def test_cancel_and_delete_take_a_running_job_away(store, run_id):
    cancelled, deleted = leases.claim(store), leases.claim(store)
    assert cancel_job(store, cancelled.job.id, ADMIN).state == "cancelled"
    retry_job(store, cancelled.job.id, ADMIN)
    finish(store, cancelled)
    assert get_job(store, cancelled.job.id).state == "queued"
    delete_run(store, run_id, ADMIN)
    assert not leases.renew(store, deleted.job, 0)
    finish(store, deleted)
    assert leases.claim(store) is None


def test_a_job_that_succeeded_stays_so(store, run_id):
    job = finish(store, leases.claim(store))
    assert cancel_job(store, job.id, ADMIN).state == retry_job(store, job.id, ADMIN).state == "succeeded"


def test_a_claim_names_its_worker_who_hands_back_only_its_own(store, run_id):
    mine, other = leases.claim(store, "me").job, leases.claim(store, "other").job
    with store.database.read() as connection:
        lease = connection.scalar(select(jobs.c.lease_until - jobs.c.started_at).where(jobs.c.id == mine.id))
    assert (mine.worker, lease) == ("me", pytest.approx(store.settings.lease_seconds))
    leases.release_all(store, "me")
    assert [get_job(store, job.id).state for job in (mine, other)] == ["queued", "running"]


def test_an_overview_from_which_nothing_can_be_planned_fails_with_the_cause(store, run_id):
    while (claim := leases.claim(store)).job.analysis != "performance":
        finish(store, claim)
    store.storage.manifests.delete([claim.revision])
    store.planner.cache_clear()
    assert not leases.succeed(store, claim.job, seconds=1, not_applicable=None)
    job = get_job(store, claim.job.id)
    assert (job.state, claim.revision in job.error) == ("failed", True)


def test_a_claim_sorts_nothing(store, run_id):
    first = select(jobs.c.id).where(leases.READY).order_by(*leases.ORDER).limit(1)
    with store.database.read() as connection:
        avoid_sorting(connection)
        explain = "EXPLAIN" if connection.dialect.name == "postgresql" else "EXPLAIN QUERY PLAN"
        query = first.compile(connection, compile_kwargs={"literal_binds": True})
        plan = str(connection.execute(text(f"{explain} {query}")).all())
    assert "ix_jobs_order" in plan
    assert "Sort" not in plan and "B-TREE" not in plan


def test_a_silent_worker_is_first_not_alive_and_then_purged(store):
    def silent_for(seconds):
        with store.database.write() as connection:
            connection.execute(update(workers).values(seen_at=store.database.now - seconds))
        there.beat(None)
        with store.database.read() as connection:
            return here.host_is_alive(), connection.scalar(select(workers.c.device).where(workers.c.id == here.id))

    here, there = Heartbeat(store.database, 30, host="here"), Heartbeat(store.database, 30, host="there")
    here.beat("a GPU")
    assert [silent_for(seconds) for seconds in (5, 40, 400)] == [(True, "a GPU"), (False, "a GPU"), (False, None)]
    here.beat("a GPU")
    assert here.host_is_alive()
    here.leave()
    assert (here.host_is_alive(), there.host_is_alive()) == (False, True)
