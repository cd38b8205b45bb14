"""Refusing an upload that the server's disks have no room for."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kdrift_store.blobs.blob_store import BlobStore
from kdrift_store.disk_space import DiskSpace


class UploadSpace:
    """The room for uploads in the blob store, less that of the blobs which are being written."""

    def __init__(self, blobs: BlobStore) -> None:
        self._blobs = blobs
        self._writing = 0
        self._lock = threading.Lock()

    def require(self, size: int) -> None:
        """Raise `DiskFullError` unless so many bytes fit."""
        if space := self._blobs.space():
            space.require(size + self._writing, "blob store")

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Keep room for a blob while the block writes it."""
        with self._lock:
            self._writing += size
        try:
            self.require(0)
            yield
        finally:
            with self._lock:
                self._writing -= size


def require_temporary_room(size: int) -> None:
    """The same for the temporary folder, which may share its disk with the database."""
    DiskSpace.of(Path(tempfile.gettempdir())).require(size, "temporary folder")
