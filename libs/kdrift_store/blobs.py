"""Bytes by hash, in a folder or in an S3 bucket. A write is atomic: readers see all of it or none."""

import io
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import urllib3
from minio import Minio, S3Error
from minio.deleteobjects import DeleteObject
from minio.error import MinioException

from kdrift_core.files import atomic_file
from kdrift_store.errors import NotFoundError, UnavailableError
from kdrift_store.settings import Settings

Kind = Literal["blobs", "manifests", "results"]
KINDS: tuple[Kind, ...] = ("blobs", "manifests", "results")
CHUNK = 2**20
_PART_BYTES, _MAX_PARTS = 16 * 2**20, 10_000
_HASH = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class Entry:
    """An object in a listing. `written_at` is in seconds since 1970."""

    sha256: str
    size: int
    written_at: float


class Shelf(ABC):
    """The objects of one kind, each named by a SHA-256."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    @abstractmethod
    def prepare(self) -> None:
        """Create the folder or the bucket if it is absent. It fails if the store is down."""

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
    def entries(self) -> Iterator[Entry]:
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
        if not _HASH.fullmatch(sha256):
            raise self.missing(sha256)
        return f"{self.kind}/{sha256[:2]}/{sha256}"


class FolderShelf(Shelf):
    """Files on this machine."""

    def __init__(self, kind: Kind, root: Path) -> None:
        super().__init__(kind)
        self.root = root

    def path(self, sha256: str) -> Path:
        """Where an object lies, whether or not it exists."""
        return self.root / self._name(sha256)

    def prepare(self) -> None:
        with self._translated():
            self.root.mkdir(parents=True, exist_ok=True, mode=0o700)

    def size(self, sha256: str) -> int | None:
        try:
            return self.path(sha256).stat().st_size
        except FileNotFoundError:
            return None

    @contextmanager
    def open(self, sha256: str, offset: int = 0, length: int = 0) -> Iterator[IO[bytes]]:
        if self.size(sha256) is None:
            raise self.missing(sha256)
        with self._translated(), self.path(sha256).open("rb") as file:
            file.seek(offset)
            yield file

    def put_file(self, sha256: str, file: IO[bytes], size: int) -> None:
        with self.writing(sha256) as target:
            shutil.copyfileobj(file, target, CHUNK)

    @contextmanager
    def writing(self, sha256: str) -> Iterator[IO[bytes]]:
        """A file that becomes the object when the block ends, unless it raises."""
        path = self.path(sha256)
        with self._translated():
            with atomic_file(path) as file:
                yield file
            # The new name must outlast a power cut, since the database is about to rely on it.
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def entries(self) -> Iterator[Entry]:
        for path, status in self._files("*"):
            if _HASH.fullmatch(path.name):
                yield Entry(path.name, status.st_size, status.st_mtime)

    def delete(self, hashes: Sequence[str]) -> None:
        with self._translated():
            for sha256 in hashes:
                self.path(sha256).unlink(missing_ok=True)

    def delete_partials(self, before: float) -> None:
        with self._translated():
            for path, status in self._files(".*.partial"):
                if status.st_mtime < before:
                    path.unlink(missing_ok=True)

    def _files(self, pattern: str) -> Iterator[tuple[Path, os.stat_result]]:
        with self._translated():
            for path in self.root.glob(f"{self.kind}/??/{pattern}"):
                with suppress(FileNotFoundError):
                    yield path, path.stat()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UnavailableError(
                f"The folder {self.root} does not work ({error.strerror}). Check its space and permissions."
            ) from error


class S3Shelf(Shelf):
    """Objects in MinIO or any other S3 server."""

    def __init__(self, kind: Kind, client: Minio, bucket: str) -> None:
        super().__init__(kind)
        self._client, self._bucket = client, bucket

    def prepare(self) -> None:
        with self._translated(ignore="BucketAlreadyOwnedByYou"):
            if not self._client.bucket_exists(bucket_name=self._bucket):
                self._client.make_bucket(bucket_name=self._bucket)

    def size(self, sha256: str) -> int | None:
        with self._translated(ignore="NoSuchKey"):
            return self._client.stat_object(bucket_name=self._bucket, object_name=self._name(sha256)).size
        return None

    @contextmanager
    def open(self, sha256: str, offset: int = 0, length: int = 0) -> Iterator[Any]:
        with self._translated():
            try:
                response = self._client.get_object(
                    bucket_name=self._bucket, object_name=self._name(sha256), offset=offset, length=length
                )
            except S3Error as error:
                if error.code == "NoSuchKey":
                    raise self.missing(sha256) from None
                if error.code != "InvalidRange":
                    raise
                yield io.BytesIO()
                return
            try:
                yield response
            finally:
                response.close()
                response.release_conn()

    def put_file(self, sha256: str, file: Any, size: int) -> None:
        with self._translated():
            self._client.put_object(
                bucket_name=self._bucket,
                object_name=self._name(sha256),
                data=file,
                length=size,
                part_size=max(_PART_BYTES, size // _MAX_PARTS + 1),
                num_parallel_uploads=1,
            )

    def entries(self) -> Iterator[Entry]:
        with self._translated():
            for found in self._client.list_objects(bucket_name=self._bucket, prefix=f"{self.kind}/", recursive=True):
                name = (found.object_name or "").rpartition("/")[2]
                if _HASH.fullmatch(name) and found.last_modified:
                    yield Entry(name, found.size or 0, found.last_modified.timestamp())

    def delete(self, hashes: Sequence[str]) -> None:
        doomed = [DeleteObject(self._name(sha256)) for sha256 in hashes]
        with self._translated():
            for error in self._client.remove_objects(bucket_name=self._bucket, delete_object_list=doomed):
                raise UnavailableError(f"The S3 server did not delete {error.name} ({error.code}). Check its policy.")

    def delete_partials(self, before: float) -> None:
        """MinIO drops them by itself after a day. Other servers do it by a lifecycle rule."""

    @contextmanager
    def _translated(self, ignore: str = "") -> Iterator[None]:
        try:
            yield
        except (MinioException, urllib3.exceptions.HTTPError) as error:
            cause = error.code if isinstance(error, S3Error) else type(error).__name__
            if cause == "XMinioStorageFull":
                raise UnavailableError("The S3 server's disk is full. Make room on it, and try again.") from error
            if cause != ignore:
                raise UnavailableError(
                    f"The S3 server does not work ({cause}). Check that it is up, and KDRIFT_S3_*."
                ) from error


@dataclass(frozen=True)
class Storage:
    """What users uploaded, the manifests that name it, and what was computed from it."""

    blobs: Shelf
    manifests: Shelf
    results: Shelf

    def __iter__(self) -> Iterator[Shelf]:
        return iter((self.blobs, self.manifests, self.results))


def open_storage(settings: Settings) -> Storage:
    """The folder or the bucket that the settings name."""
    if settings.blob_dir is not None:
        return Storage(*(FolderShelf(kind, settings.blob_dir) for kind in KINDS))
    assert settings.s3_url and settings.s3_secret_key
    client = Minio(
        endpoint=f"{settings.s3_url.host}:{settings.s3_url.port}",
        access_key=settings.s3_access_key,
        secret_key=settings.s3_secret_key.get_secret_value(),
        secure=settings.s3_url.scheme == "https",
        http_client=urllib3.PoolManager(
            maxsize=16,
            timeout=urllib3.Timeout(connect=5, read=60),
            retries=urllib3.Retry(total=3, backoff_factor=0.2, status_forcelist=[500, 502, 503, 504]),
        ),
    )
    return Storage(*(S3Shelf(kind, client, settings.s3_bucket) for kind in KINDS))
