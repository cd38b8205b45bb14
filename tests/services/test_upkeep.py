"""Upkeep as its users meet it: over HTTP, and on the command line."""

import errno
import hashlib
import os
import tempfile

import numpy as np

from kdrift_api.routes import blobs
from kdrift_core import analyze, open_run
from kdrift_store.upkeep.garbage import collect
from tests.cli.command import User
from tests.services.test_outages import api
from tests.support.deployment import deployment


def test_blobs_that_an_upload_sent_or_was_told_of_are_not_collected(tmp_path):
    told, sent, idle = (hashlib.sha256(data).hexdigest() for data in (b"told", b"sent", b"idle"))
    with api(tmp_path) as http:
        store = http.app.state.store
        store.storage.blobs.put(told, b"told")
        store.storage.blobs.put(idle, b"idle")
        assert http.post("/api/v1/blobs/missing", json={"blobs": [told]}).json() == {"blobs": []}
        assert http.put(f"/api/v1/blobs/{sent}", content=b"sent").status_code == 204
        collect(store, grace_seconds=0)
        assert {entry.sha256 for entry in store.storage.blobs.entries()} == {told, sent}


def test_a_full_spool_is_named_and_the_upload_can_be_repeated(tmp_path, monkeypatch):
    class Full(tempfile.SpooledTemporaryFile):
        def rollover(self):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    data = bytes(5 * 2**20)
    url = f"/api/v1/blobs/{hashlib.sha256(data).hexdigest()}"
    with api(tmp_path) as http:
        with monkeypatch.context() as patch:
            patch.setattr(blobs, "SpooledTemporaryFile", Full)
            refusal = http.put(url, content=data)
        assert (refusal.status_code, http.get(url).status_code) == (507, 404)
        assert "No space left on device" in refusal.json()["detail"]
        assert http.put(url, content=data).status_code == 204
        assert http.get(url).content == data


def test_the_jobs_in_a_backup_of_a_running_embedded_server_finish_on_a_team_server(tmp_path, new_run):
    folder = new_run()
    with deployment("embedded", tmp_path / "old", worker=False) as old, old.client() as client:
        run = client.upload(folder.path)
        owner = User(tmp_path / "owner", old.settings.environment())
        made = owner.json("admin", "backup", tmp_path / "backup")
        assert "Would delete 0 blobs" in owner.run("admin", "collect", "--dry-run").stdout
    assert made["runs"] == 1
    with deployment("team", tmp_path / "new") as new, new.client() as client:
        owner = User(tmp_path / "owner", new.settings.environment())
        assert owner.json("admin", "restore", tmp_path / "backup") == made
        assert {job.state for job in client.jobs(client.wait(run.id).id)} == {"succeeded"}
        accuracy = client.result(run.id, "performance")["accuracy"]
    np.testing.assert_equal(accuracy, analyze(open_run(folder.path), "performance")["accuracy"])
