"""Provides blobs as local files, verified against their hashes."""

import os
import time
from contextlib import suppress
from pathlib import Path

from kdrift_core.base.files import atomic_file, sha256_of
from kdrift_core.errors import InvalidRunError
from kdrift_store.blobs.blob_store import BlobStore
from kdrift_store.blobs.folder import FolderBlobStore


class LocalBlobs:
    """Finds the local file of a blob.

    A blob store in a folder is read in place. Blobs in S3 are downloaded to `folder`, which is a least recently used
    cache of at most `limit` bytes.
    """

    def __init__(self, blob_store: BlobStore, folder: Path, limit: int) -> None:
        self._blob_store = blob_store
        self._folder = folder
        self._limit = limit
        self._verified: dict[str, tuple[int, int]] = {}
        """The size and modification time of each blob when it was last verified. Unchanged files are not rehashed."""

    def locate(self, sha256: str) -> Path:
        """The path of a verified file with the blob's bytes. A later call may evict that file from the cache."""
        if isinstance(self._blob_store, FolderBlobStore):
            path = self._blob_store.path(sha256)
            if self._blob_store.size(sha256) is None:
                raise self._blob_store.missing(sha256)
        else:
            path = self._folder / sha256
            if not (path.is_file() and self._matches_hash(path)):
                self._download(sha256, path)
        if not self._matches_hash(path):
            raise InvalidRunError(f"The server's copy of blob {sha256} is corrupt. Restore it from a backup.")
        if path.parent == self._folder:
            # Eviction orders blobs by access time, which the kernel records too coarsely. So set an exact time, one
            # second ahead, because the kernel does not overwrite an access time that is in the future.
            accessed = time.time_ns() + 10**9
            os.utime(path, ns=(accessed, path.stat().st_mtime_ns))
        return path

    def _matches_hash(self, path: Path) -> bool:
        status = path.stat()
        size_and_time = status.st_size, status.st_mtime_ns
        if self._verified.get(path.name) != size_and_time:
            with path.open("rb") as file:
                if sha256_of(file) != path.name:
                    return False
            self._verified[path.name] = size_and_time
        return True

    def _download(self, sha256: str, path: Path) -> None:
        self._verified.pop(sha256, None)
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._evict(self._limit - (self._blob_store.size(sha256) or 0))
        try:
            with atomic_file(path) as file:
                file.writelines(self._blob_store.chunks(sha256))
        except OSError:
            # The cache may have filled the disk itself. Empty it, so that the next attempt has space.
            self._evict(0)
            raise

    def _evict(self, allowed: int) -> None:
        """Delete the least recently used files until the cache holds at most `allowed` bytes."""
        files = []
        # Match only the names that this class writes. A file may vanish, since other workers may share the folder.
        for path in [*self._folder.glob("[0-9a-f]" * 64), *self._folder.glob(".*.partial")]:
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_atime_ns, status.st_size, path))
        for _, size, path in sorted(files, reverse=True):
            allowed -= size
            if allowed < 0:
                path.unlink(missing_ok=True)
