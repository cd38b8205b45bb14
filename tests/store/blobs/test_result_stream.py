"""Reading a result in pieces, and without some of its entries."""

import json

import numpy as np
import pytest

from kdrift_core.results import NOT_APPLICABLE, dump_result, jsonable, load_result
from kdrift_store.blobs.blob_store import CHUNK
from kdrift_store.blobs.result_stream import READ_AHEAD, ResultStream
from kdrift_store.errors import NotFoundError, UnavailableError

KEY = "a" * 64
RESULT = {
    "profile": np.arange(300_000, dtype=np.float32).reshape(2, 3, -1),
    "sample": np.arange(40_000).reshape(-1, 2),
    "score": np.array([[np.nan, -np.inf, 0.1]]),
    "half": np.array([1.5], dtype=np.float16),
    "none": np.zeros((0, 4), dtype=np.float32),
    "narrow": np.zeros((2, 0), dtype=np.uint8),
    "wrong": np.array([True, False]),
    "layers": ["näme", '"'],
    "mean": float("nan"),
}


@pytest.fixture
def blob_store(store):
    store.storage.results.put(KEY, dump_result(RESULT))
    return store.storage.results


def test_both_forms_hold_all_but_what_is_omitted(blob_store):
    for omit in [(), ("profile", "unknown"), ("sample", "half", "mean"), ("layers", "mean", "profile"), tuple(RESULT)]:
        stream, wanted = ResultStream(blob_store, KEY, omit), {name: RESULT[name] for name in RESULT.keys() - omit}
        pieces = list(stream.safetensors())
        assert sum(map(len, pieces)) == stream.size
        assert max(map(len, pieces)) <= CHUNK
        assert dump_result(dict(sorted(load_result(b"".join(pieces)).items()))) == dump_result(
            dict(sorted(wanted.items()))
        )
        assert json.loads(b"".join(stream.json()), parse_constant=pytest.fail) == jsonable(wanted)


def test_what_is_omitted_is_not_read(blob_store, monkeypatch):
    lengths, opened = [], blob_store.open
    monkeypatch.setattr(blob_store, "open", lambda *place: lengths.append(place[2]) or opened(*place))
    data = b"".join(ResultStream(blob_store, KEY, ["profile"]).safetensors())
    assert all(lengths)
    assert sum(lengths) < len(data) + 2 * READ_AHEAD < RESULT["profile"].nbytes


def test_a_long_reason_is_read_and_cannot_be_omitted(blob_store):
    result = {NOT_APPLICABLE: "why " * READ_AHEAD}
    blob_store.put(KEY, dump_result(result))
    assert load_result(b"".join(ResultStream(blob_store, KEY, [NOT_APPLICABLE]).safetensors())) == result


def test_damage_counts_as_loss_also_where_it_is_omitted(blob_store):
    good = blob_store.get(KEY)
    edits = [(b"50000", b"50001"), (b'"F32"', b'"F33"'), (b"values", b"walues"), (b'{"__', b'["__')]
    for bad in [b"", good[:40], good[:-1], good + b"\0", b"\xff" * 8 + good[8:], *(good.replace(*e, 1) for e in edits)]:
        blob_store.put(KEY, bad)
        with pytest.raises(NotFoundError):
            ResultStream(blob_store, KEY, tuple(RESULT))
    blob_store.delete([KEY])
    with pytest.raises(NotFoundError):
        ResultStream(blob_store, KEY)


def test_a_result_that_is_replaced_meanwhile_is_not_misread(blob_store):
    stream = ResultStream(blob_store, KEY)
    blob_store.put(KEY, dump_result(RESULT | {"mean": 0.1234567890123}))
    with pytest.raises(UnavailableError, match="stored again"):
        list(stream.safetensors())
