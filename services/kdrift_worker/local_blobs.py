"""Blobs as local files whose content matches their name."""

import os
import time
from contextlib import suppress
from pathlib import Path

from kdrift_core.base.files import atomic_file, sha256_of
from kdrift_core.errors import InvalidRunError
from kdrift_store.blobs.blob_store import BlobStore
from kdrift_store.blobs.folder import FolderBlobStore


class LocalBlobs:
    """Reads a folder store in place. From S3 it keeps the most recently used blobs, up to `limit` bytes."""

    def __init__(self, shelf: BlobStore, folder: Path, limit: int) -> None:
        self._shelf, self._folder, self._limit = shelf, folder, limit
        self._verified: dict[str, tuple[int, int]] = {}
        """The size and the time of change that each blob had when it was last hashed."""

    def locate(self, sha256: str) -> Path:
        """The file of a blob. A later call may evict it."""
        if isinstance(self._shelf, FolderBlobStore):
            path = self._shelf.path(sha256)
            if self._shelf.size(sha256) is None:
                raise self._shelf.missing(sha256)
        else:
            path = self._folder / sha256
            if not (path.is_file() and self._matches(path)):
                self._download(sha256, path)
        if not self._matches(path):
            raise InvalidRunError(f"The server's copy of blob {sha256} is corrupt. Restore it from a backup.")
        if path.parent == self._folder:
            # The kernel's time of access is too coarse to order blobs by, but it leaves one that lies ahead alone.
            os.utime(path, ns=(time.time_ns() + 10**9, path.stat().st_mtime_ns))
        return path

    def _matches(self, path: Path) -> bool:
        status = path.stat()
        stamp = status.st_size, status.st_mtime_ns
        if self._verified.get(path.name) != stamp:
            with path.open("rb") as file:
                if sha256_of(file) != path.name:
                    return False
            self._verified[path.name] = stamp
        return True

    def _download(self, sha256: str, path: Path) -> None:
        self._verified.pop(sha256, None)
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._evict(self._limit - (self._shelf.size(sha256) or 0))
        try:
            with atomic_file(path) as file:
                file.writelines(self._shelf.chunks(sha256))
        except OSError:
            # The cache itself may be what fills the disk, and then the next try has room.
            self._evict(0)
            raise

    def _evict(self, allowed: int) -> None:
        files = []
        # Only what this class wrote is deleted. Other workers may share the folder, and evict meanwhile.
        for path in [*self._folder.glob("[0-9a-f]" * 64), *self._folder.glob(".*.partial")]:
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_atime_ns, status.st_size, path))
        for _, size, path in sorted(files, reverse=True):
            allowed -= size
            if allowed < 0:
                path.unlink(missing_ok=True)
