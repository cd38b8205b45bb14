"""Blobs in a bucket."""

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

_PART_BYTES, _MAX_PARTS = 16 * 2**20, 10_000


class S3BlobStore(BlobStore):
    """Objects in MinIO or any other S3 server."""

    def __init__(self, kind: Kind, client: Minio, bucket: str, space: Callable[[], DiskSpace | None]) -> None:
        super().__init__(kind, f"s3://{bucket}")
        self._client, self._bucket = client, bucket
        self._space = space

    def prepare(self) -> None:
        with self._translated(ignore="BucketAlreadyOwnedByYou"):
            if not self._client.bucket_exists(bucket_name=self._bucket):
                self._client.make_bucket(bucket_name=self._bucket)

    def space(self) -> DiskSpace | None:
        return self._space()

    def read_mark(self) -> bytes | None:
        with (
            self._translated(ignore="NoSuchKey"),
            closing(self._client.get_object(bucket_name=self._bucket, object_name=MARK)) as response,
        ):
            return response.read()
        return None

    def write_mark(self, data: bytes) -> None:
        with self._translated():
            self._client.put_object(bucket_name=self._bucket, object_name=MARK, data=io.BytesIO(data), length=len(data))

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

    def entries(self) -> Iterator[StoredObject]:
        with self._translated():
            for found in self._client.list_objects(bucket_name=self._bucket, prefix=f"{self.kind}/", recursive=True):
                name = (found.object_name or "").rpartition("/")[2]
                if HASH.fullmatch(name) and found.last_modified:
                    yield StoredObject(name, found.size or 0, found.last_modified.timestamp())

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
                raise DiskFullError("The S3 server's disk is full. Make room on it, and try again.") from error
            if cause != ignore:
                raise UnavailableError(
                    f"The S3 server does not work ({cause}). Check that it is up, and KDRIFT_S3_*."
                ) from error
