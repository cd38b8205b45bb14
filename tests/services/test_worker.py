"""Supervision, with a child that misbehaves on cue, and the cache of blobs."""

import hashlib
import os
import subprocess
import sys
from contextlib import ExitStack
from multiprocessing import Pipe

import pytest

from kdrift_core.errors import InvalidRunError
from kdrift_store import leases
from kdrift_store.errors import UnavailableError
from kdrift_store.jobs import cancel_job, get_job
from kdrift_store.store import Store
from kdrift_worker.cache import LocalBlobs
from kdrift_worker.runner import Runner
from kdrift_worker.supervisor import COMMAND, Supervisor
from tests.store.driver import ADMIN, jobs_of, register
from tests.support.deployment import PROFILES, fresh_settings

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
            runner = Runner(store, Supervisor(store.settings, (sys.executable, "-c", CHILD.format(action))))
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


@pytest.mark.parametrize(("lease", "attempts"), [(1, 2), (30, 1)])
def test_a_job_goes_on_without_the_database_while_its_lease_lasts(outcome, monkeypatch, lease, attempts):
    def down(*_):
        raise UnavailableError("The database does not work.")

    monkeypatch.setattr(leases, "renew", down)
    job = outcome("attempt == 1 and time.sleep(2.5)", lease_seconds=lease)
    assert (job.state, job.attempt) == ("succeeded", attempts)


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


@pytest.mark.parametrize("profile", PROFILES)
def test_a_blob_that_was_damaged_in_the_store_is_not_used(tmp_path, profile):
    name = hashlib.sha256(b"weights").hexdigest()
    with Store(fresh_settings(profile, tmp_path)) as store:
        store.storage.blobs.put(name, b"weighty")
        with pytest.raises(InvalidRunError, match="corrupt"):
            LocalBlobs(store.storage.blobs, tmp_path / "cache", limit=100).locate(name)
