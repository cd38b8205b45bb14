"""Uploads of blobs during garbage collection, and with a full temporary folder."""

import errno
import hashlib
import os
import tempfile

from kdrift_api.routes import blobs
from kdrift_store.upkeep.garbage import collect
from tests.api.in_process import api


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
