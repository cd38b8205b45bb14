"""A stored result, less what its reader leaves out, as safetensors or as JSON and in constant memory."""

import io
import json
import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import IO, Any, NamedTuple

import numpy as np

from kdrift_core.results import NOT_APPLICABLE, jsonable
from kdrift_store.blobs.blob_store import CHUNK, BlobStore
from kdrift_store.errors import UnavailableError

READ_AHEAD = 2**16
"""Most results are smaller, and so take one read."""
_JSON_VALUES = 2**14


class _Array(NamedTuple):
    begin: int
    end: int
    name: str
    dtype: str
    shape: list[int]


class ResultStream:
    """Raises `NotFoundError` unless the result is there, and its header describes exactly its bytes."""

    def __init__(self, shelf: BlobStore, key: str, omit: Collection[str] = ()) -> None:
        self._shelf, self._key, self._omit = shelf, key, set(omit) - {NOT_APPLICABLE}
        self._start = shelf.read(key, 0, READ_AHEAD)
        whole = len(self._start) if len(self._start) < READ_AHEAD else shelf.size(key) or 0
        self._body = 8 + int.from_bytes(self._start[:8], "little")
        if self._body > whole:
            raise shelf.missing(key)
        if self._body > len(self._start):
            self._start = shelf.read(key, 0, self._body)
        try:
            values, self._arrays = _parse(self._start[8 : self._body], whole - self._body)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise shelf.missing(key) from None
        self._values = {name: value for name, value in values.items() if name not in self._omit}
        kept = [array for array in self._arrays if array.name not in self._omit]
        self._header = _header(self._values, kept)
        self.size = len(self._header) + sum(array.end - array.begin for array in kept)
        """The length of `safetensors`."""

    def safetensors(self) -> Iterator[bytes]:
        """The pieces of a file that `load_result` reads."""
        yield self._header
        for array, stream in self._streams():
            for offset in range(array.begin, array.end, CHUNK):
                yield stream.read(min(CHUNK, array.end - offset))

    def json(self) -> Iterator[bytes]:
        """The pieces of one object in strict JSON."""
        yield _dumps(self._values)[:-1]
        for place, (array, stream) in enumerate(self._streams(), len(self._values)):
            yield b"," * bool(place) + _dumps(array.name) + b":"
            yield from _lists(stream, _dtype(array.dtype), array.shape)
        yield b"}"

    def _streams(self) -> Iterator[tuple[_Array, IO[bytes]]]:
        """Each array that is kept, and a stream that stands at its start. Neighbours share one."""
        for omitted, group in groupby(self._arrays, lambda array: array.name in self._omit):
            if not omitted:
                arrays = list(group)
                with self._open(self._body + arrays[0].begin, self._body + arrays[-1].end) as stream:
                    yield from ((array, stream) for array in arrays)

    @contextmanager
    def _open(self, begin: int, end: int) -> Iterator[IO[bytes]]:
        if begin == end or end <= len(self._start):
            yield io.BytesIO(self._start[begin:end])
            return
        with self._shelf.open(self._key, begin, end - begin) as stream:
            # A second worker may have stored this result since, with its arrays in other places.
            if self._shelf.read(self._key, 0, self._body) != self._start[: self._body]:
                raise UnavailableError("The result was stored again while it was read. Ask for it again.")
            yield stream


def _parse(header: bytes, body_bytes: int) -> tuple[dict[str, Any], list[_Array]]:
    entries = json.loads(header)
    values = dict(json.loads(entries.pop("__metadata__")["values"]))
    arrays, end = [], 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        begin, end = end, end + math.prod(entry["shape"]) * _dtype(entry["dtype"]).itemsize
        if entry["data_offsets"] != [begin, end]:
            raise ValueError
        arrays.append(_Array(begin, end, name, entry["dtype"], entry["shape"]))
    if end != body_bytes:
        raise ValueError
    return values, arrays


def _header(values: dict[str, Any], arrays: list[_Array]) -> bytes:
    entries: dict[str, Any] = {"__metadata__": {"values": json.dumps(values)}}
    end = 0
    for array in arrays:
        begin, end = end, end + array.end - array.begin
        entries[array.name] = {"dtype": array.dtype, "shape": array.shape, "data_offsets": [begin, end]}
    text = _dumps(entries)
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _dtype(name: str) -> np.dtype[Any]:
    if match := re.fullmatch("([FIU])(8|16|32|64)", name):
        return np.dtype(f"<{match[1].lower()}{int(match[2]) // 8}")
    return np.dtype({"BOOL": bool}[name])


def _lists(stream: IO[bytes], dtype: np.dtype[Any], shape: list[int]) -> Iterator[bytes]:
    """The next array of a stream as nested lists, a few rows at a time."""
    rows, *rest = shape
    width = math.prod(rest)
    step = max(1, _JSON_VALUES // max(1, width))
    yield b"["
    for row in range(0, rows, step):
        if row:
            yield b","
        if width > _JSON_VALUES:
            yield from _lists(stream, dtype, rest)
        else:
            count = min(step, rows - row)
            yield _dumps(np.frombuffer(stream.read(count * width * dtype.itemsize), dtype).reshape(count, *rest))[1:-1]
    yield b"]"


def _dumps(value: Any) -> bytes:
    return json.dumps(jsonable(value), separators=(",", ":"), allow_nan=False).encode()
