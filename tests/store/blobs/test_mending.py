"""Objects that the blob store has lost or damaged are recomputed or uploaded again."""

import pytest

from kdrift_core.errors import InvalidRunError
from kdrift_core.protocol.schemas import JobRequest
from kdrift_core.results import load_result
from kdrift_store.errors import ConflictError, UnavailableError
from kdrift_store.queue.results import read_result
from kdrift_store.runs.listing import run_revision
from kdrift_store.upkeep.garbage import collect
from tests.store.driver import finish_all, register, replan


def test_uploading_a_run_again_mends_its_manifest(store, folders):
    revision = run_revision(store, register(store, folders[0]))
    manifests = store.storage.manifests
    good = manifests.get(revision)
    for damage in (lambda: manifests.delete([revision]), lambda: manifests.put(revision, good[:-9])):
        damage()
        store.planner.cache_clear()
        with pytest.raises(UnavailableError, match="Upload that run again"):
            collect(store)
        register(store, folders[0])
        assert manifests.get(revision) == good


def test_a_garbled_manifest_that_still_parses_is_not_used(store, folders):
    revision = run_revision(store, register(store, folders[0]))
    store.storage.manifests.put(revision, store.storage.manifests.get(revision).replace(b'"T1"', b'"T0"'))
    store.planner.cache_clear()
    with pytest.raises(InvalidRunError, match="corrupt"):
        store.planner(revision)


def test_an_unreadable_result_is_computed_again(store, folders):
    run_id, wanted = register(store, folders[0]), JobRequest(analysis="performance")
    (job,) = [job for job in finish_all(store) if job.analysis == "performance"]
    good = store.storage.results.get(job.key)
    for length in (0, 40, -1):
        store.storage.results.put(job.key, good[:length])
        with pytest.raises(ConflictError, match="queued again"):
            read_result(store, run_id, wanted)
        assert [again.id for again in finish_all(store)] == [job.id]

    # Planning also reads `performance`, and so it too notices the loss.
    store.storage.results.put(job.key, good[:40])
    replan(store, run_id)
    assert job.id in {again.id for again in finish_all(store)}
    assert load_result(b"".join(read_result(store, run_id, wanted).safetensors()))["bwt"] == -0.5
