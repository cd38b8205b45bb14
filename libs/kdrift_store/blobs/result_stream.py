"""Streaming a stored result as safetensors or as JSON, in constant memory, without the entries that a reader omits.

A safetensors file has three parts: the length of the header in 8 bytes, the JSON header, and the body with the bytes
of all arrays. The header gives each array's type, shape and offsets in the body. A result's entries that are not
arrays are stored in the header's metadata, under "values".
"""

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
"""The size of the first read. Most results are smaller, and so need no second read."""
_LENGTH_BYTES = 8
_HEADER_ALIGNMENT = 8
_JSON_VALUES_PER_PIECE = 2**14


class _StoredArray(NamedTuple):
    """An array's entry in the header. `begin` and `end` are offsets in the body."""

    begin: int
    end: int
    name: str
    dtype: str
    shape: list[int]


class ResultStream:
    """A stored result that is ready to be sent.

    The constructor raises `NotFoundError` if the result is absent, or if its header does not fit its size.
    """

    def __init__(self, results: BlobStore, key: str, omit: Collection[str] = ()) -> None:
        self._results = results
        self._key = key
        self._omit = set(omit) - {NOT_APPLICABLE}
        self._first_bytes = results.read(key, 0, READ_AHEAD)
        file_size = len(self._first_bytes)
        if file_size >= READ_AHEAD:
            file_size = results.size(key) or 0
        self._body_offset = _LENGTH_BYTES + int.from_bytes(self._first_bytes[:_LENGTH_BYTES], "little")
        if self._body_offset > file_size:
            raise results.missing(key)
        if self._body_offset > len(self._first_bytes):
            self._first_bytes = results.read(key, 0, self._body_offset)
        stored_header = self._first_bytes[_LENGTH_BYTES : self._body_offset]
        try:
            values, self._arrays = _parse_header(stored_header, file_size - self._body_offset)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise results.missing(key) from None
        self._values = {name: value for name, value in values.items() if name not in self._omit}
        kept = [array for array in self._arrays if array.name not in self._omit]
        self._header = _build_header(self._values, kept)
        self.size = len(self._header) + sum(array.end - array.begin for array in kept)
        """How many bytes `safetensors` yields in all."""

    def safetensors(self) -> Iterator[bytes]:
        """The result as a safetensors file, piece by piece."""
        yield self._header
        for array, stream in self._kept_arrays():
            for offset in range(array.begin, array.end, CHUNK):
                yield stream.read(min(CHUNK, array.end - offset))

    def json(self) -> Iterator[bytes]:
        """The result as one object in strict JSON, piece by piece."""
        yield _dumps(self._values).removesuffix(b"}")
        separator = b"," if self._values else b""
        for array, stream in self._kept_arrays():
            yield separator + _dumps(array.name) + b":"
            yield from _nested_lists(stream, _numpy_dtype(array.dtype), array.shape)
            separator = b","
        yield b"}"

    def _kept_arrays(self) -> Iterator[tuple[_StoredArray, IO[bytes]]]:
        """Each array that is not omitted, with a stream positioned at its first byte.

        Adjacent arrays share one stream, so the caller must read each array to its end.
        """
        for omitted, group in groupby(self._arrays, lambda array: array.name in self._omit):
            if not omitted:
                arrays = list(group)
                with self._open(self._body_offset + arrays[0].begin, self._body_offset + arrays[-1].end) as stream:
                    yield from ((array, stream) for array in arrays)

    @contextmanager
    def _open(self, begin: int, end: int) -> Iterator[IO[bytes]]:
        if begin == end or end <= len(self._first_bytes):
            yield io.BytesIO(self._first_bytes[begin:end])
            return
        with self._results.open(self._key, begin, end - begin) as stream:
            # Since the header was read, a second worker may have stored this result again, with other offsets.
            if self._results.read(self._key, 0, self._body_offset) != self._first_bytes[: self._body_offset]:
                raise UnavailableError("The result was stored again while it was read. Ask for it again.")
            yield stream


def _parse_header(header: bytes, body_size: int) -> tuple[dict[str, Any], list[_StoredArray]]:
    """The entries that are not arrays, and the arrays in stored order. The arrays must fill the body exactly."""
    entries = json.loads(header)
    values = dict(json.loads(entries.pop("__metadata__")["values"]))
    arrays = []
    end = 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        begin = end
        end = begin + math.prod(entry["shape"]) * _numpy_dtype(entry["dtype"]).itemsize
        if entry["data_offsets"] != [begin, end]:
            raise ValueError
        arrays.append(_StoredArray(begin, end, name, entry["dtype"], entry["shape"]))
    if end != body_size:
        raise ValueError
    return values, arrays


def _build_header(values: dict[str, Any], arrays: list[_StoredArray]) -> bytes:
    """The header of a file that holds only these arrays, with its length in front."""
    entries: dict[str, Any] = {"__metadata__": {"values": json.dumps(values)}}
    end = 0
    for array in arrays:
        begin = end
        end = begin + array.end - array.begin
        entries[array.name] = {"dtype": array.dtype, "shape": array.shape, "data_offsets": [begin, end]}
    text = _dumps(entries)
    padding = -len(text) % _HEADER_ALIGNMENT
    text += b" " * padding
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def _numpy_dtype(name: str) -> np.dtype[Any]:
    """The NumPy type for a safetensors type name, such as F32."""
    if match := re.fullmatch("([FIU])(8|16|32|64)", name):
        kind, bits = match.groups()
        return np.dtype(f"<{kind.lower()}{int(bits) // 8}")
    return np.dtype({"BOOL": bool}[name])


def _nested_lists(stream: IO[bytes], dtype: np.dtype[Any], shape: list[int]) -> Iterator[bytes]:
    """Read the next array from a stream, and yield it as nested JSON lists, a few rows at a time."""
    rows, *row_shape = shape
    values_per_row = math.prod(row_shape)
    rows_per_piece = max(1, _JSON_VALUES_PER_PIECE // max(1, values_per_row))
    yield b"["
    for row in range(0, rows, rows_per_piece):
        if row:
            yield b","
        if values_per_row > _JSON_VALUES_PER_PIECE:
            yield from _nested_lists(stream, dtype, row_shape)
        else:
            count = min(rows_per_piece, rows - row)
            data = stream.read(count * values_per_row * dtype.itemsize)
            piece = _dumps(np.frombuffer(data, dtype).reshape(count, *row_shape))
            yield piece.removeprefix(b"[").removesuffix(b"]")
    yield b"]"


def _dumps(value: Any) -> bytes:
    return json.dumps(jsonable(value), separators=(",", ":"), allow_nan=False).encode()
