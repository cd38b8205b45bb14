"""A blob store in a folder."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from kdrift_core.base.files import atomic_file, write_atomically
from kdrift_store.blobs.blob_store import CHUNK, HASH, MARK, BlobStore, Kind, StoredObject
from kdrift_store.disk_space import DiskSpace
from kdrift_store.errors import DiskFullError, UnavailableError


class FolderBlobStore(BlobStore):
    """Stores each object as the file `root/kind/ab/abcd...`."""

    def __init__(self, kind: Kind, root: Path) -> None:
        super().__init__(kind, str(root))
        self.root = root

    def path(self, sha256: str) -> Path:
        """The path of an object, whether or not it exists."""
        return self.root / self._name(sha256)

    def prepare(self) -> None:
        with self._translating_errors():
            self.root.mkdir(parents=True, exist_ok=True, mode=0o700)
            # The root may have been made by hand and be readable by others, so the subfolder is private too.
            (self.root / self.kind).mkdir(exist_ok=True, mode=0o700)

    def space(self) -> DiskSpace:
        self.prepare()
        with self._translating_errors():
            return DiskSpace.of(self.root)

    def read_mark(self) -> bytes | None:
        with self._translating_errors(), suppress(FileNotFoundError):
            return (self.root / MARK).read_bytes()
        return None

    def write_mark(self, data: bytes) -> None:
        with self._translating_errors():
            write_atomically(self.root / MARK, data)

    def size(self, sha256: str) -> int | None:
        with self._translating_errors(), suppress(FileNotFoundError):
            return self.path(sha256).stat().st_size
        return None

    @contextmanager
    def open(self, sha256: str, offset: int = 0, length: int = 0) -> Iterator[IO[bytes]]:
        with self._translating_errors():
            try:
                file = self.path(sha256).open("rb")
            except FileNotFoundError:
                raise self.missing(sha256) from None
            with file:
                file.seek(offset)
                yield file

    def put_file(self, sha256: str, file: IO[bytes], size: int) -> None:
        space = self.space()
        if size > space.free - space.database_reserve:
            raise DiskFullError(f"The disk of {self.root} is full. Make room on it.")
        with self.writing(sha256) as target:
            shutil.copyfileobj(file, target, CHUNK)

    @contextmanager
    def writing(self, sha256: str) -> Iterator[IO[bytes]]:
        """A temporary file that becomes the object when the block ends. If the block raises, nothing is stored."""
        path = self.path(sha256)
        with self._translating_errors():
            with atomic_file(path) as file:
                yield file
            # Sync the folder too, so that the rename survives a power cut. The database is about to refer to the file.
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def entries(self) -> Iterator[StoredObject]:
        for path, status in self._files("*"):
            if HASH.fullmatch(path.name):
                yield StoredObject(path.name, status.st_size, status.st_mtime)

    def delete(self, hashes: Sequence[str]) -> None:
        with self._translating_errors():
            for sha256 in hashes:
                self.path(sha256).unlink(missing_ok=True)

    def delete_partials(self, before: float) -> None:
        with self._translating_errors():
            for path, status in self._files(".*.partial"):
                if status.st_mtime < before:
                    path.unlink(missing_ok=True)

    def _files(self, pattern: str) -> Iterator[tuple[Path, os.stat_result]]:
        with self._translating_errors():
            for path in self.root.glob(f"{self.kind}/??/{pattern}"):
                with suppress(FileNotFoundError):
                    yield path, path.stat()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UnavailableError(
                f"The folder {self.root} does not work ({error.strerror}). Check its space and permissions."
            ) from error
