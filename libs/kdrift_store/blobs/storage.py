"""A server's three blob stores, opened from its settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import urllib3
from minio import Minio, MinioAdmin
from minio.credentials import StaticProvider

from kdrift_store.blobs.blob_store import KINDS, BlobStore
from kdrift_store.blobs.folder import FolderBlobStore
from kdrift_store.blobs.minio_space import MinioSpace
from kdrift_store.blobs.s3 import S3BlobStore
from kdrift_store.settings import Settings


@dataclass(frozen=True)
class Storage:
    """The files that users uploaded, the manifests that list those files, and the results of analyses."""

    blobs: BlobStore
    manifests: BlobStore
    results: BlobStore

    def __iter__(self) -> Iterator[BlobStore]:
        return iter((self.blobs, self.manifests, self.results))


def open_storage(settings: Settings) -> Storage:
    """Open the folder or the bucket that the settings name."""
    if settings.blob_dir is not None:
        return Storage(*(FolderBlobStore(kind, settings.blob_dir) for kind in KINDS))
    assert settings.s3_url and settings.s3_access_key and settings.s3_secret_key
    connection: dict[str, Any] = {
        "endpoint": f"{settings.s3_url.host}:{settings.s3_url.port}",
        "credentials": StaticProvider(settings.s3_access_key, settings.s3_secret_key.get_secret_value()),
        "secure": settings.s3_url.scheme == "https",
        "http_client": urllib3.PoolManager(
            maxsize=16,
            timeout=urllib3.Timeout(connect=5, read=60),
            retries=urllib3.Retry(total=3, backoff_factor=0.2, status_forcelist=[500, 502, 503, 504]),
        ),
    }
    client = Minio(**connection)
    space = MinioSpace(MinioAdmin(**connection))
    return Storage(*(S3BlobStore(kind, client, settings.s3_bucket, space) for kind in KINDS))
