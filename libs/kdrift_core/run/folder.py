"""A run on disk: `manifest.json` beside `blobs/<sha256>`."""

import hashlib
import os
import tempfile
from pathlib import Path

from kdrift_core.base.bounded_json import check_json_size
from kdrift_core.base.files import sha256_of, write_atomically
from kdrift_core.errors import InvalidRunError, UsageError
from kdrift_core.limits import MAX_MANIFEST_BYTES, MAX_MANIFEST_VALUES, RECORD_LESS, LimitError
from kdrift_core.run.manifest import Manifest, parse_manifest


class RunFolder:
    """Reads and writes the files of a run.

    Each file is written atomically, and blobs before the manifest that names them. So a crash leaves a valid run.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.manifest_path = self.path / "manifest.json"

    def read_manifest(self) -> Manifest:
        """Read the manifest and check that it is consistent. The blobs are not checked."""
        if not self.manifest_path.is_file():
            raise InvalidRunError(f"{self.path} is not a run: {self._why_not_a_run()}")
        with self.manifest_path.open("rb") as file:
            return parse_manifest(file.read(MAX_MANIFEST_BYTES + 1))

    def _why_not_a_run(self) -> str:
        if self.path.is_file():
            return "it is a file. Give a run's folder; `kdrift import` makes one from checkpoints."
        if inside := min(self.path.glob(f"*/{self.manifest_path.name}"), default=None):
            return f"it holds runs. Give a run's own folder, such as {inside.parent}."
        problem = "it has no manifest.json" if self.path.exists() else "it does not exist"
        return f"{problem}. Give the folder that Recorder or `kdrift train --out` wrote."

    def write_manifest(self, manifest: Manifest) -> None:
        """Replace the manifest atomically. A manifest that would be too large to read back is refused."""
        data = manifest.model_dump_json(exclude_defaults=True).encode()
        try:
            check_json_size(data, MAX_MANIFEST_BYTES, MAX_MANIFEST_VALUES)
        except LimitError as error:
            raise UsageError(f"The manifest would be too large: {error}. {RECORD_LESS}") from None
        write_atomically(self.manifest_path, data)

    def blob_path(self, sha256: str) -> Path:
        """The path of a blob, whether or not it exists."""
        return self.path / "blobs" / sha256

    def add(self, data: bytes) -> str:
        """Store a blob unless it is there already, and return its SHA-256."""
        sha256 = hashlib.sha256(data).hexdigest()
        if self.size(sha256) != len(data):
            write_atomically(self.blob_path(sha256), data)
        return sha256

    def size(self, sha256: str) -> int | None:
        """A blob's length in bytes, or None if it is absent."""
        path = self.blob_path(sha256)
        return path.stat().st_size if path.is_file() else None

    def read(self, sha256: str, offset: int, length: int) -> bytes:
        """Up to `length` bytes of a blob."""
        with self.blob_path(sha256).open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def verified_path(self, sha256: str) -> Path:
        """The path of a blob, after checking its content against its hash. Raises if it is missing or corrupt."""
        path = self.blob_path(sha256)
        if not path.is_file():
            raise InvalidRunError(f"{path} is missing. Copy the whole run folder again.")
        with path.open("rb") as file:
            if sha256_of(file) != sha256:
                raise InvalidRunError(f"{path} is cut off or corrupt. Copy the whole run folder again.")
        return path

    def require_writable(self) -> None:
        """Create the folder and try a write, so that an unwritable folder is reported before any training."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError as error:
            raise UsageError(f"{self.path} cannot be written ({error.strerror}). Choose another folder.") from None

    def remove_partial_files(self) -> None:
        """Delete the half-written temporary files that a killed process has left."""
        for directory in (self.path, self.path / "blobs"):
            for partial in directory.glob(".*.partial"):
                partial.unlink(missing_ok=True)


class ScratchFolder(RunFolder):
    """A temporary folder for a rehearsal. It can read the blobs of the real run folder, and never writes there."""

    def __init__(self, path: str | os.PathLike[str], real: RunFolder) -> None:
        super().__init__(path)
        self._real = real

    def blob_path(self, sha256: str) -> Path:
        """The blob's path in the real folder if it exists there, and otherwise its path in this folder."""
        return self._real.blob_path(sha256) if self._real.size(sha256) else super().blob_path(sha256)
