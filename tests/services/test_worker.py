"""Supervision, with a child that misbehaves on cue; the reconciler; and the cache of blobs."""

import errno
import hashlib
import itertools
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from multiprocessing import Pipe
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from kdrift_core.errors import InvalidRunError
from kdrift_store.db.tables import jobs
from kdrift_store.errors import UnavailableError
from kdrift_store.queue import leases
from kdrift_store.queue.jobs import cancel_job, get_job
from kdrift_store.queue.workers import Heartbeat
from kdrift_store.store import Store
from kdrift_worker import reconciler as reconciling
from kdrift_worker.local_blobs import LocalBlobs
from kdrift_worker.runner import Runner
from kdrift_worker.supervisor import COMMAND, Supervisor
from tests.store.driver import ADMIN, jobs_of, register
from tests.support.deployment import PROFILES, fresh_settings
from tests.support.servers import eventually

CHILD = """
import json, os, sys, time
from multiprocessing.connection import Connection
pipe = Connection(int(sys.argv[1]))
say = lambda **report: pipe.send_bytes(json.dumps(report).encode())
while True:
    attempt = json.loads(pipe.recv_bytes())["job"]["attempt"]
    {}
    say(kind="stored", seconds=1)
"""


@pytest.fixture
def outcome(tmp_path, new_run):
    """Runs one job in a child that does `action` first, and returns the job."""
    with ExitStack() as stack:

        def run(action, **overrides):
            store = stack.enter_context(Store(fresh_settings("embedded", tmp_path, **overrides)))
            job, *others = jobs_of(store, register(store, new_run()))
            for other in others:
                cancel_job(store, other.id, ADMIN)
            runner = Runner(store, Supervisor(store.settings, (sys.executable, "-c", CHILD.format(action))), "w")
            stack.callback(runner.stop)
            runner.drain()
            return get_job(store, job.id)

        yield run


def test_a_crash_is_survived(outcome):
    job = outcome("attempt == 1 and os._exit(7)")
    assert (job.state, job.attempt, job.error) == ("succeeded", 2, None)


@pytest.mark.parametrize(
    ("action", "cause"), [("os._exit(7)", "exit status 7"), ("os.kill(os.getpid(), 9)", "lack of memory")]
)
def test_a_job_that_always_crashes_fails_with_its_cause(outcome, action, cause):
    job = outcome(action)
    assert (job.state, job.attempt) == ("failed", 3)
    assert cause in job.error


def test_a_job_that_hangs_fails_at_the_limit_and_keeps_its_progress(outcome):
    job = outcome("say(kind='progress', progress=0.5); time.sleep(600)", job_timeout_seconds=2, lease_seconds=1)
    assert (job.state, job.attempt, job.progress) == ("failed", 1, 0.5)
    assert "KDRIFT_JOB_TIMEOUT_SECONDS" in job.error


def test_a_job_goes_on_without_the_database_and_is_committed_once_it_is_back(outcome, monkeypatch):
    def down(*_):
        raise UnavailableError("The database does not work.")

    def late(*arguments, **values):
        return down() if next(tries) < 3 else succeed(*arguments, **values)

    tries, succeed = itertools.count(), leases.succeed
    monkeypatch.setattr(leases, "renew", down)
    monkeypatch.setattr(leases, "succeed", late)
    job = outcome("time.sleep(1.5)", lease_seconds=1)
    assert (job.state, job.attempt) == ("succeeded", 1)


def test_a_claim_whose_answer_is_lost_is_handed_back(outcome, monkeypatch):
    def unanswered(*arguments, **values):
        if (taken := claim(*arguments, **values)) and taken.job.attempt <= 3:
            raise UnavailableError("The database does not work.")
        return taken

    claim = leases.claim
    monkeypatch.setattr(leases, "claim", unanswered)
    job = outcome("pass")
    assert (job.state, job.attempt) == ("succeeded", 4)


@pytest.mark.parametrize(("last", "state"), [("pass", "succeeded"), ("os._exit(7)", "failed")])
def test_outages_leave_a_job_its_three_attempts(outcome, last, state):
    job = outcome(f"if attempt <= 3: say(kind='held up', text='down'); continue\n    {last}")
    assert (job.state, job.attempt) == (state, 6 if state == "failed" else 4)
    assert "down" not in (job.error or "")


def test_a_job_that_outgrows_its_memory_fails_at_once(outcome):
    job = outcome("held = b'x' * 2**28; time.sleep(600)", job_memory_bytes=2**27)
    assert (job.state, job.attempt) == ("failed", 1)
    assert "0.125 GiB" in job.error


def test_reserved_address_space_is_not_counted_and_the_kernel_would_kill_the_child_first(outcome):
    reserve = "import mmap; held = mmap.mmap(-1, 2**30, mmap.MAP_PRIVATE); time.sleep(0.3)"
    job = outcome(f"{reserve}; assert int(open('/proc/self/oom_score_adj').read()) == 1000", job_memory_bytes=2**27)
    assert (job.state, job.attempt) == ("succeeded", 1)


@pytest.fixture
def reconciler(tmp_path, monkeypatch):
    """A store, and a function that reconciles it at the times given."""
    with Store(fresh_settings("embedded", tmp_path, lease_seconds=30)) as store:
        clock = SimpleNamespace(monotonic=lambda: 0)
        monkeypatch.setattr(reconciling, "time", clock)
        busy = SimpleNamespace(idle=False, device=lambda: "CPU, 2 threads")
        reconciler = reconciling.Reconciler(store, busy, Heartbeat(store.database, 30))

        def step_at(*times):
            for now in times:
                clock.monotonic = lambda now=now: now
                reconciler.step()

        yield store, step_at


def test_after_an_outage_every_worker_gets_a_whole_lease_to_renew(reconciler, new_run):
    store, step_at = reconciler
    step_at(0, 10, 20, 30)
    register(store, new_run())
    job = leases.claim(store).job
    with store.database.write() as connection:
        connection.execute(update(jobs).values(lease_until=0))
    step_at(70, 80, 90)
    assert get_job(store, job.id).state == "running"
    step_at(100)
    assert get_job(store, job.id).state == "queued"


def test_storage_is_freed_with_no_ones_help(reconciler):
    store, step_at = reconciler
    orphan = hashlib.sha256(b"orphan").hexdigest()
    store.storage.blobs.put(orphan, b"orphan")
    os.utime(store.storage.blobs.path(orphan), (0, 0))
    step_at(reconciling.FIRST_COLLECT_SECONDS)
    eventually(lambda: store.storage.blobs.size(orphan) is None, "the collection")


def test_the_child_ends_when_its_parent_does_whatever_it_is_doing(tmp_path):
    orders, far_end = Pipe()
    environment = os.environ | fresh_settings("embedded", tmp_path).environment()
    child = subprocess.Popen(
        [*COMMAND, str(far_end.fileno())], stdin=subprocess.PIPE, pass_fds=[far_end.fileno()], env=environment
    )
    # A busy child does not read its orders, so it has to notice its standard input closing.
    with orders, far_end:
        child.stdin.close()
        assert child.wait(60) == 0


def test_the_cache_keeps_the_recent_blobs_within_its_limit(tmp_path):
    contents = {hashlib.sha256(data).hexdigest(): data for data in (b"a" * 100, b"b" * 100, b"c" * 100)}
    first, second, third = contents
    cache = tmp_path / "cache"
    cache.mkdir()
    (cache / "notes.txt").write_text("not ours" * 100)
    (cache / first).write_bytes(b"damaged")
    with Store(fresh_settings("team", tmp_path)) as store:
        for name, data in contents.items():
            store.storage.blobs.put(name, data)
        blobs = LocalBlobs(store.storage.blobs, cache, limit=250)
        for name in (first, second, first, third):
            assert blobs.locate(name).read_bytes() == contents[name]
        assert {path.name for path in cache.iterdir()} == {first, third, "notes.txt"}
        assert blobs.locate(second).read_bytes() == contents[second]


@pytest.mark.parametrize("damaged", [b"weig", b"weighty"])
def test_a_cached_blob_that_is_damaged_after_its_first_use_is_fetched_again(tmp_path, damaged):
    fetched = []
    shelf = SimpleNamespace(size=lambda _: 7, chunks=lambda name: fetched.append(name) or [b"weights"])
    blobs, name = LocalBlobs(shelf, tmp_path, limit=100), hashlib.sha256(b"weights").hexdigest()
    assert blobs.locate(name) == blobs.locate(name)
    time.sleep(0.02)  # A tick of the clock that stamps files.
    (tmp_path / name).write_bytes(damaged)
    assert blobs.locate(name).read_bytes() == b"weights"
    assert fetched == [name, name]


def test_a_cache_that_fills_its_disk_makes_room(tmp_path):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / ("a" * 64)).write_bytes(b"an earlier blob")
    with pytest.raises(OSError, match="No space"):
        LocalBlobs(SimpleNamespace(size=lambda _: 1, chunks=full), tmp_path, limit=100).locate("b" * 64)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("profile", PROFILES)
def test_a_blob_that_was_damaged_in_the_store_is_not_used(tmp_path, profile):
    name = hashlib.sha256(b"weights").hexdigest()
    with Store(fresh_settings(profile, tmp_path)) as store:
        store.storage.blobs.put(name, b"weighty")
        with pytest.raises(InvalidRunError, match="corrupt"):
            LocalBlobs(store.storage.blobs, tmp_path / "cache", limit=100).locate(name)
