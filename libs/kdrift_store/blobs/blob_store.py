"""The interface that a folder and an S3 bucket both implement. Writes are atomic: readers never see a part of one."""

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
"""The file that says which database the folder or the bucket belongs to: see ownership.py."""
CHUNK = 2**20
HASH = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class StoredObject:
    """An object in a listing. `written_at` is in seconds since 1970."""

    sha256: str
    size: int
    written_at: float


class BlobStore(ABC):
    """The objects of one kind, each named by a SHA-256.

    A blob or a manifest is named by the hash of its bytes. A result is named by its cache key.
    """

    def __init__(self, kind: Kind, place: str) -> None:
        self.kind = kind
        self.place = place
        """The folder or the bucket, for use in messages. The three kinds share it."""

    @abstractmethod
    def prepare(self) -> None:
        """Create the folder or the bucket if it is absent. Raises `UnavailableError` if the store is down."""

    @abstractmethod
    def space(self) -> DiskSpace | None:
        """The space on the store's disk, or None if the store does not report it."""

    @abstractmethod
    def read_mark(self) -> bytes | None:
        """The content of the file that names the store's database, or None if there is no such file."""

    @abstractmethod
    def write_mark(self, data: bytes) -> None:
        """Create or replace the file that names the store's database."""

    @abstractmethod
    def size(self, sha256: str) -> int | None:
        """An object's length in bytes, or None if it is absent."""

    @abstractmethod
    def open(self, sha256: str, offset: int = 0, length: int = 0) -> AbstractContextManager[Any]:
        """Open an object at `offset`. The caller reads at most `length` bytes, or to the end if `length` is 0."""

    @abstractmethod
    def put_file(self, sha256: str, file: IO[bytes], size: int) -> None:
        """Store the rest of an open file as an object. Exactly `size` bytes must remain in the file."""

    @abstractmethod
    def entries(self) -> Iterator[StoredObject]:
        """List every object. Files whose names are not hashes belong to someone else, and are left out."""

    @abstractmethod
    def delete(self, hashes: Sequence[str]) -> None:
        """Delete objects. An absent object is not an error."""

    @abstractmethod
    def delete_partials(self, before: float) -> None:
        """Delete the temporary files of interrupted writes, if they were last modified before the time `before`."""

    def put(self, sha256: str, data: bytes) -> None:
        """Store an object."""
        self.put_file(sha256, io.BytesIO(data), len(data))

    def get(self, sha256: str) -> bytes:
        """Read a whole object."""
        with self.open(sha256) as stream:
            return stream.read()

    def read(self, sha256: str, offset: int, length: int) -> bytes:
        """Read up to `length` bytes of an object."""
        with self.open(sha256, offset, length) as stream:
            return stream.read(length)

    def chunks(self, sha256: str) -> Iterator[bytes]:
        """Read a whole object piece by piece, in constant memory."""
        with self.open(sha256) as stream:
            yield from iter(lambda: stream.read(CHUNK), b"")

    def missing(self, sha256: str) -> NotFoundError:
        """The error for an object that is not there."""
        return NotFoundError(f"The server does not have {self.kind}/{sha256}. Upload the run again.")

    def _name(self, sha256: str) -> str:
        if not HASH.fullmatch(sha256):
            raise self.missing(sha256)
        return f"{self.kind}/{sha256[:2]}/{sha256}"
