"""A worker's local files of blobs are verified, and their cache stays within its limit."""

import errno
import hashlib
import time
from types import SimpleNamespace

import pytest

from kdrift_core.errors import InvalidRunError
from kdrift_store.store import Store
from kdrift_worker.local_blobs import LocalBlobs
from tests.support.deployment import PROFILES, fresh_settings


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
    blob_store = SimpleNamespace(size=lambda _: 7, chunks=lambda name: fetched.append(name) or [b"weights"])
    blobs, name = LocalBlobs(blob_store, tmp_path, limit=100), hashlib.sha256(b"weights").hexdigest()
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
