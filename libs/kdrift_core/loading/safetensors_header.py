"""Reads the header of a safetensors blob, and its lists of integers, without torch and in few requests."""

import math
from typing import Annotated, NamedTuple, NoReturn, Protocol

import numpy as np
from pydantic import ConfigDict, Field, StrictInt, TypeAdapter

from kdrift_core import limits
from kdrift_core.base.bounded_json import read_json
from kdrift_core.base.records import Dict, List, Record
from kdrift_core.errors import InvalidRunError
from kdrift_core.limits import LimitError, require_at_most

_READ_AHEAD = 2**15
_ITEM_BYTES = {
    **dict.fromkeys(["BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2"], 1),
    **dict.fromkeys(["I16", "U16", "F16", "BF16"], 2),
    **dict.fromkeys(["I32", "U32", "F32"], 4),
    **dict.fromkeys(["I64", "U64", "F64", "C64"], 8),
}


class Blobs(Protocol):
    """Blobs by SHA-256, in a folder or on a server."""

    def size(self, sha256: str) -> int | None:
        """The length in bytes, or None if the blob is absent."""

    def read(self, sha256: str, offset: int, length: int) -> bytes:
        """Up to `length` bytes."""


class Entry(Record):
    """One tensor of a header."""

    dtype: str
    shape: List[Annotated[StrictInt, Field(ge=0, lt=2**31)]]
    data_offsets: tuple[StrictInt, StrictInt]


class Integers(NamedTuple):
    """What the checks need to know of a list of integers."""

    size: int
    lowest: int
    highest: int
    counts_up: bool
    """It is 0, 1, 2 and so on."""


_ENTRIES = TypeAdapter(Dict[str, Entry])
_METADATA: TypeAdapter[dict[str, str] | None] = TypeAdapter(Dict[str, str] | None, config=ConfigDict(strict=True))


def refuse(problem: str) -> NoReturn:
    """Say what is wrong with a run's blobs."""
    raise InvalidRunError(f"The run is not whole: {problem}. Copy its folder again, or record it again.")


class TensorFile:
    """A blob whose header describes exactly its bytes."""

    def __init__(self, blobs: Blobs, blob: str, size: int) -> None:
        self._blobs, self._blob = blobs, blob
        self._window = (0, b"")
        self.header_bytes = int.from_bytes(self._read(0, 8), "little")
        try:
            self.entries = self._entries(size)
        except LimitError as error:
            raise InvalidRunError(
                f"The header of blob {blob} is too large: {error}. Record a model with fewer tensors."
            ) from None
        except ValueError:
            refuse(f"blob {blob} is cut off, or is not a safetensors file")
        end = 0
        for name, tensor in sorted(self.entries.items(), key=lambda item: item[1].data_offsets):
            if tensor.dtype not in _ITEM_BYTES or len(tensor.shape) > limits.MAX_RANK:
                refuse(f"tensor {name!r} in blob {blob} has an unsupported type or over {limits.MAX_RANK} axes")
            begin, end = end, end + math.prod(tensor.shape) * _ITEM_BYTES[tensor.dtype]
            if tensor.data_offsets != (begin, end):
                refuse(f"tensor {name!r} in blob {blob} does not fill its place")
        if (whole := 8 + self.header_bytes + end) != size:
            refuse(f"blob {blob} is cut off or corrupt: it has {size} bytes, not {whole}")

    def entry(self, name: str, what: str) -> Entry:
        """A tensor that `what` needs."""
        if name not in self.entries:
            refuse(f"{what} lacks the tensor {name[: limits.MAX_TENSOR_NAME]!r}")
        return self.entries[name]

    def length(self, name: str, what: str) -> int:
        """The length of a tensor that must be a list of integers."""
        tensor = self.entry(name, what)
        if tensor.dtype != "I64" or len(tensor.shape) != 1 or not 0 < tensor.shape[0] <= limits.MAX_SAMPLES:
            refuse(f"{name!r} in {what} must be a list of 1 to {limits.MAX_SAMPLES:,} integers")
        return tensor.shape[0]

    def integers(self, name: str, what: str) -> np.ndarray:
        """Its values. Small tensors that are read in the order of the file share one request."""
        length = self.length(name, what)
        return np.frombuffer(self._read(8 + self.header_bytes + self.entries[name].data_offsets[0], 8 * length), "<i8")

    def summaries(self, wanted: dict[str, str]) -> dict[str, Integers]:
        """Of several such lists, each given with what needs it."""
        found = {}
        for name in sorted(wanted, key=lambda name: self.entry(name, wanted[name]).data_offsets):
            values = self.integers(name, wanted[name])
            counts_up = np.array_equal(values, np.arange(len(values)))
            found[name] = Integers(len(values), int(values.min()), int(values.max()), counts_up)
        return found

    def _entries(self, size: int) -> dict[str, Entry]:
        if not 0 < self.header_bytes <= size - 8:
            raise ValueError
        require_at_most(self.header_bytes, limits.MAX_HEADER_BYTES, "bytes")
        header = read_json(self._read(8, self.header_bytes), limits.MAX_HEADER_BYTES, limits.MAX_BLOB_VALUES)
        if not isinstance(header, dict):
            raise ValueError
        _METADATA.validate_python(header.pop("__metadata__", None))
        require_at_most(len(header), limits.MAX_TENSORS, "tensors")
        require_at_most(max(map(len, header), default=0), limits.MAX_TENSOR_NAME, "characters in a tensor's name")
        return _ENTRIES.validate_python(header)

    def _read(self, offset: int, length: int) -> bytes:
        start, data = self._window
        if not start <= offset <= offset + length <= start + len(data):
            start, data = self._window = offset, self._blobs.read(self._blob, offset, length + _READ_AHEAD)
        return data[offset - start : offset - start + length]
