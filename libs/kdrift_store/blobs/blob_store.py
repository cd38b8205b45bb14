"""Bytes by hash, in a folder or in an S3 bucket. A write is atomic: readers see all of it or none."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Any, Literal

from kdrift_store.disk_space import DiskSpace
from kdrift_store.errors import NotFoundError

Kind = Literal["blobs", "manifests", "results"]
KINDS: tuple[Kind, ...] = ("blobs", "manifests", "results")
MARK = "owner.json"
CHUNK = 2**20
HASH = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class StoredObject:
    """An object in a listing. `written_at` is in seconds since 1970."""

    sha256: str
    size: int
    written_at: float


class BlobStore(ABC):
    """The objects of one kind, each named by a SHA-256."""

    def __init__(self, kind: Kind, place: str) -> None:
        self.kind = kind
        self.place = place
        """How messages name the folder or the bucket, which all kinds share."""

    @abstractmethod
    def prepare(self) -> None:
        """Create the folder or the bucket if it is absent. It fails if the store is down."""

    @abstractmethod
    def space(self) -> DiskSpace | None:
        """Of the disk under the store, or None if the store does not tell."""

    @abstractmethod
    def read_mark(self) -> bytes | None:
        """The file that says which database the folder or the bucket belongs to, if there is one."""

    @abstractmethod
    def write_mark(self, data: bytes) -> None:
        """Replace that file."""

    @abstractmethod
    def size(self, sha256: str) -> int | None:
        """An object's length in bytes, or None if it is absent."""

    @abstractmethod
    def open(self, sha256: str, offset: int = 0, length: int = 0) -> AbstractContextManager[Any]:
        """An object as a stream that starts at `offset`. The caller reads `length` bytes at most (0: all)."""

    @abstractmethod
    def put_file(self, sha256: str, file: IO[bytes], size: int) -> None:
        """Store the next `size` bytes of a file, which are all that it has left."""

    @abstractmethod
    def entries(self) -> Iterator[StoredObject]:
        """Every object. What else lies in the folder or the bucket is not ours, and is left out."""

    @abstractmethod
    def delete(self, hashes: Sequence[str]) -> None:
        """Remove objects. Those that are absent are no error."""

    @abstractmethod
    def delete_partials(self, before: float) -> None:
        """Remove what is left of writes that were cut off, and were last added to before this time."""

    def put(self, sha256: str, data: bytes) -> None:
        """Store an object."""
        self.put_file(sha256, io.BytesIO(data), len(data))

    def get(self, sha256: str) -> bytes:
        """A whole object."""
        with self.open(sha256) as stream:
            return stream.read()

    def read(self, sha256: str, offset: int, length: int) -> bytes:
        """Up to `length` bytes of an object."""
        with self.open(sha256, offset, length) as stream:
            return stream.read(length)

    def chunks(self, sha256: str) -> Iterator[bytes]:
        """A whole object, in constant memory."""
        with self.open(sha256) as stream:
            yield from iter(lambda: stream.read(CHUNK), b"")

    def missing(self, sha256: str) -> NotFoundError:
        """The error for an object that is not there."""
        return NotFoundError(f"The server does not have {self.kind}/{sha256}. Upload the run again.")

    def _name(self, sha256: str) -> str:
        if not HASH.fullmatch(sha256):
            raise self.missing(sha256)
        return f"{self.kind}/{sha256[:2]}/{sha256}"
