import hashlib
import io
import time

import pytest

from kdrift_store.blobs.storage import open_storage
from kdrift_store.errors import NotFoundError, UnavailableError
from kdrift_store.settings import Settings

DATA = bytes(range(256)) * 10_000
NAME = hashlib.sha256(DATA).hexdigest()


def test_bytes_come_back_whole_and_in_parts(store):
    blob_store = store.storage.blobs
    blob_store.put(NAME, DATA)
    assert blob_store.size(NAME) == len(DATA)
    assert blob_store.get(NAME) == b"".join(blob_store.chunks(NAME)) == DATA
    for offset, length in [(0, 8), (300, 5), (7, 0), (len(DATA) - 2, 10), (len(DATA), 10)]:
        assert blob_store.read(NAME, offset, length) == DATA[offset : offset + length]
    assert store.storage.results.size(NAME) is None
    with pytest.raises(NotFoundError, match=NAME):
        store.storage.results.get(NAME)


def test_only_a_hash_names_an_object(store):
    with pytest.raises(NotFoundError):
        store.storage.blobs.put("../outside", b"")


def test_a_write_that_fails_leaves_nothing(tmp_path):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError(28, "No space left on device")
            return super().read(10)

    blob_store = open_storage(Settings.embedded(tmp_path)).blobs
    with pytest.raises(UnavailableError, match="No space left"):
        blob_store.put_file(NAME, Failing(DATA), len(DATA))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_folder_that_does_not_work_is_an_outage_and_no_loss(tmp_path):
    (tmp_path / "store").write_text("a file in its place")
    blob_store = open_storage(Settings.embedded(tmp_path)).blobs
    for ask in (blob_store.size, blob_store.get):
        with pytest.raises(UnavailableError, match="does not work"):
            ask(NAME)


def test_an_object_of_several_parts_comes_back_whole(store):
    store.storage.blobs.put(NAME, DATA * 7)
    assert store.storage.blobs.get(NAME) == DATA * 7


def test_objects_are_listed_and_deleted_by_kind(store):
    blobs, _, results = store.storage
    for blob_store, name in [(blobs, NAME), (blobs, "0" * 64), (results, NAME)]:
        blob_store.put(name, DATA)
    blobs.delete([NAME, "1" * 64])
    assert [[(e.sha256, e.size) for e in blob_store.entries()] for blob_store in store.storage] == [
        [("0" * 64, len(DATA))],
        [],
        [(NAME, len(DATA))],
    ]
    assert next(results.entries()).written_at == pytest.approx(time.time(), abs=600)
