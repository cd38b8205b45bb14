"""How the runner and the supervisor deal with a child that crashes, hangs or uses too much memory."""

import itertools
import os
import subprocess
import sys
from contextlib import ExitStack
from multiprocessing import Pipe

import pytest

from kdrift_store.errors import UnavailableError
from kdrift_store.queue import leases
from kdrift_store.queue.jobs import cancel_job, get_job
from kdrift_store.store import Store
from kdrift_worker.runner import Runner
from kdrift_worker.supervisor import COMMAND, Supervisor
from tests.store.driver import ADMIN, jobs_of, register
from tests.support.deployment import fresh_settings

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
