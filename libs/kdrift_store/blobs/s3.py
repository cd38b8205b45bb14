"""A blob store in an S3 bucket."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import urllib3
from minio import Minio, S3Error
from minio.deleteobjects import DeleteObject
from minio.error import MinioException

from kdrift_store.blobs.blob_store import HASH, MARK, BlobStore, Kind, StoredObject
from kdrift_store.disk_space import DiskSpace
from kdrift_store.errors import DiskFullError, UnavailableError

_PART_BYTES = 16 * 2**20
_MAX_PARTS = 10_000
"""S3 allows no more parts in one multipart upload."""


class S3BlobStore(BlobStore):
    """Objects in MinIO or any other S3 server."""

    def __init__(self, kind: Kind, client: Minio, bucket: str, space: Callable[[], DiskSpace | None]) -> None:
        super().__init__(kind, f"s3://{bucket}")
        self._client = client
        self._bucket = bucket
        self._space = space

    def prepare(self) -> None:
        with self._translating_errors(ignore="BucketAlreadyOwnedByYou"):
            if not self._client.bucket_exists(bucket_name=self._bucket):
                self._client.make_bucket(bucket_name=self._bucket)

    def space(self) -> DiskSpace | None:
        return self._space()

    def read_mark(self) -> bytes | None:
        with (
            self._translating_errors(ignore="NoSuchKey"),
            closing(self._client.get_object(bucket_name=self._bucket, object_name=MARK)) as response,
        ):
            return response.read()
        return None

    def write_mark(self, data: bytes) -> None:
        with self._translating_errors():
            self._client.put_object(bucket_name=self._bucket, object_name=MARK, data=io.BytesIO(data), length=len(data))

    def size(self, sha256: str) -> int | None:
        with self._translating_errors(ignore="NoSuchKey"):
            return self._client.stat_object(bucket_name=self._bucket, object_name=self._name(sha256)).size
        return None

    @contextmanager
    def open(self, sha256: str, offset: int = 0, length: int = 0) -> Iterator[Any]:
        with self._translating_errors():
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
        with self._translating_errors():
            self._client.put_object(
                bucket_name=self._bucket,
                object_name=self._name(sha256),
                data=file,
                length=size,
                part_size=max(_PART_BYTES, size // _MAX_PARTS + 1),
                num_parallel_uploads=1,
            )

    def entries(self) -> Iterator[StoredObject]:
        with self._translating_errors():
            for found in self._client.list_objects(bucket_name=self._bucket, prefix=f"{self.kind}/", recursive=True):
                name = (found.object_name or "").rpartition("/")[2]
                if HASH.fullmatch(name) and found.last_modified:
                    yield StoredObject(name, found.size or 0, found.last_modified.timestamp())

    def delete(self, hashes: Sequence[str]) -> None:
        objects = [DeleteObject(self._name(sha256)) for sha256 in hashes]
        with self._translating_errors():
            for error in self._client.remove_objects(bucket_name=self._bucket, delete_object_list=objects):
                raise UnavailableError(f"The S3 server did not delete {error.name} ({error.code}). Check its policy.")

    def delete_partials(self, before: float) -> None:
        """Do nothing. MinIO drops unfinished uploads after a day, and other servers do so by a lifecycle rule."""

    @contextmanager
    def _translating_errors(self, ignore: str = "") -> Iterator[None]:
        """Turn the client's errors into the store's. The S3 error code `ignore` ends the block without an error."""
        try:
            yield
        except (MinioException, urllib3.exceptions.HTTPError) as error:
            cause = error.code if isinstance(error, S3Error) else type(error).__name__
            if cause == "XMinioStorageFull":
                raise DiskFullError("The S3 server's disk is full. Make room on it, and try again.") from error
            if cause != ignore:
                raise UnavailableError(
                    f"The S3 server does not work ({cause}). Check that it is up, and KDRIFT_S3_*."
                ) from error
