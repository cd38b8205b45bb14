"""Garbage collection deletes what no run needs and nothing else, also during uploads and planning."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from sqlalchemy import select, update

from kdrift_store.db.tables import jobs, pins, results, runs
from kdrift_store.errors import UnavailableError
from kdrift_store.queue import leases, planning
from kdrift_store.runs.editing import delete_run
from kdrift_store.runs.listing import run_revision
from kdrift_store.runs.pins import paused, pin
from kdrift_store.settings import Settings
from kdrift_store.store import Store
from kdrift_store.upkeep import garbage
from kdrift_store.upkeep.garbage import collect
from tests.store.driver import ADMIN, finish_all, jobs_of, register

OTHER = "f" * 16


def held(store):
    with store.database.read() as connection:
        rows = set(connection.scalars(select(results.c.key)))
    return {"rows": rows} | {
        blob_store.kind: {entry.sha256 for entry in blob_store.entries()} for blob_store in store.storage
    }


def let_pins_lapse(store):
    with store.database.write() as connection:
        connection.execute(update(pins).where(~pins.c.sha256.startswith("pause")).values(until=0))


def abandoned(store, folder):
    """Compute a run and delete it, so that all its objects are garbage."""
    run_id = register(store, folder)
    finish_all(store)
    delete_run(store, run_id, ADMIN)
    let_pins_lapse(store)


def assert_whole(store, run_id):
    now, revision = held(store), run_revision(store, run_id)
    assert revision in now["manifests"]
    assert set(store.planner(revision).manifest.blobs()) <= now["blobs"]
    assert now["rows"] <= now["results"]
    with store.database.read() as connection:
        done = select(jobs.c.key).where(jobs.c.state == "succeeded")
        assert set(connection.scalars(done)) <= now["rows"]


def test_only_what_a_deleted_run_alone_needed_goes(store, folders):
    register(store, folders[0])
    finish_all(store)
    kept = held(store)
    delete_run(store, register(store, folders[0], id=OTHER), ADMIN)
    abandoned(store, folders[1])
    everything = held(store)
    size = sum(
        e.size for blob_store in store.storage for e in blob_store.entries() if e.sha256 not in kept[blob_store.kind]
    )

    assert not collect(store).objects
    foreseen = collect(store, grace_seconds=0, dry_run=True)
    assert held(store) == everything
    assert collect(store, grace_seconds=0) == foreseen
    assert held(store) == kept
    assert foreseen.bytes == size
    assert foreseen.objects == {kind: len(everything[kind] - kept[kind]) for kind in ("blobs", "manifests", "results")}
    with store.database.read() as connection:
        assert connection.execute(select(pins)).all() == []


def test_a_pin_a_pause_and_a_running_job_each_spare_what_they_need(store, folders):
    abandoned(store, folders[1])
    register(store, folders[0])
    let_pins_lapse(store)
    running = leases.claim(store).job
    store.storage.results.put(running.key, b"written, and not yet committed")
    promised = set(folders[1].read_manifest().blobs()[:2])
    pin(store, promised)
    everything = held(store)
    with paused(store):
        assert collect(store, grace_seconds=0).paused
    assert held(store) == everything
    collect(store, grace_seconds=0)
    assert held(store)["blobs"] == promised | set(folders[0].read_manifest().blobs())
    assert held(store)["results"] == {running.key}


def test_the_manifest_of_a_run_that_has_just_grown_stays_for_its_running_job(store, folders):
    whole = folders[0].read_manifest()
    run_id = register(store, folders[0], tasks=whole.tasks[:2], stages=whole.stages[:2])
    first = leases.claim(store).revision
    register(store, folders[0])
    let_pins_lapse(store)
    collect(store, grace_seconds=0)
    assert held(store)["manifests"] == {first, run_revision(store, run_id)}
    with store.database.write() as connection:
        connection.execute(update(runs).values(updated_at=0))
    collect(store, grace_seconds=0)
    assert held(store)["manifests"] == {run_revision(store, run_id)}


@pytest.mark.parametrize("kind", ["blobs", "results"])
def test_a_run_that_arrives_after_the_search_keeps_its_objects(store, folders, monkeypatch, kind):
    abandoned(store, folders[0])
    blob_store, arrived = getattr(store.storage, kind), []
    listing = list(blob_store.entries())

    def entries():
        if not arrived:
            arrived.append(register(store, folders[0], id=OTHER))
            let_pins_lapse(store)
        return iter(listing)

    with monkeypatch.context() as patch:
        patch.setattr(blob_store, "entries", entries)
        collect(store, grace_seconds=0)
    assert_whole(store, OTHER)
    assert {job.state for job in jobs_of(store, OTHER)} == {"succeeded"}


def test_a_result_that_an_open_transaction_is_reusing_stays(store, folders, monkeypatch):
    abandoned(store, folders[0])
    stored_results, collections = planning.stored_results, []

    def look_and_linger(connection, keys):
        found = stored_results(connection, keys)
        if len(keys) > 1:
            collections.append(pool.submit(collect, store, grace_seconds=0))
            wait(collections, timeout=0.5)
        return found

    monkeypatch.setattr(planning, "stored_results", look_and_linger)
    with ThreadPoolExecutor() as pool:
        register(store, folders[0])
    assert [done.result().objects["results"] for done in collections] == [0]
    assert_whole(store, folders[0].read_manifest().id)


def test_an_upload_is_never_promised_a_blob_that_is_being_deleted(store, monkeypatch):
    blobs, name, answers = store.storage.blobs, "a" * 64, []
    blobs.put(name, b"old")
    delete = blobs.delete

    def ask():
        pin(store, [name])
        return blobs.size(name)

    def linger_and_delete(hashes):
        answers.append(pool.submit(ask))
        wait(answers, timeout=0.5)
        delete(hashes)

    monkeypatch.setattr(blobs, "delete", linger_and_delete)
    with ThreadPoolExecutor() as pool:
        collect(store, grace_seconds=0)
    assert [answer.result() for answer in answers] == [None]


def test_collections_side_by_side_delete_everything(store, folders, monkeypatch):
    monkeypatch.setattr(garbage, "_BATCH", 7)
    abandoned(store, folders[0])
    together = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: (together.wait(), collect(store, grace_seconds=0)), range(3)))
    assert not any(held(store).values())


def test_a_collection_that_dies_leaves_no_row_without_its_result(store, folders, monkeypatch):
    abandoned(store, folders[0])
    delete = store.storage.results.delete

    def die(hashes):
        delete(hashes[:3])
        raise UnavailableError("cut off")

    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(store.storage.results, "delete", die)
        collect(store, grace_seconds=0)
    assert held(store)["rows"] <= held(store)["results"]
    collect(store, grace_seconds=0)
    assert not any(held(store).values())


def test_nothing_goes_while_a_manifest_cannot_be_read(store, folders):
    run_id = register(store, folders[0])
    let_pins_lapse(store)
    store.storage.manifests.put(run_revision(store, run_id), b"{}")
    everything = held(store)
    with pytest.raises(UnavailableError, match=run_id):
        collect(store, grace_seconds=0)
    assert held(store) == everything


def test_stale_partial_files_go_and_other_files_stay(tmp_path):
    with Store(Settings.embedded(tmp_path)) as store:
        (folder := store.storage.blobs.path("a" * 64).parent).mkdir(parents=True)
        for name in (".old.partial", "notes.txt", ".growing.partial"):
            (folder / name).touch()
        for name in (".old.partial", "notes.txt"):
            os.utime(folder / name, (0, 0))
        collect(store, grace_seconds=0)
    assert {path.name for path in folder.iterdir()} == {"notes.txt", ".growing.partial"}
