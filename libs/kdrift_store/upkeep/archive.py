"""A backup folder: objects laid out as in a server's folder, and one index for each backup that was completed.

Nothing that an index names is ever removed, and the index is written last. So a backup that is cut off leaves
the earlier ones whole, and what it copied serves the next.
"""

import fcntl
import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from kdrift_core.base.files import sha256_of, write_atomically
from kdrift_core.errors import UsageError, first_problem
from kdrift_core.run.manifest_parts import Sha256
from kdrift_store.blobs.blob_store import KINDS, Kind
from kdrift_store.blobs.folder import FolderBlobStore
from kdrift_store.errors import NotFoundError


class DamagedError(NotFoundError):
    """An object whose bytes do not have the hash that they should."""


class BackupIndex(BaseModel):
    """One whole backup."""

    format: Literal[1]
    created_at: datetime
    revision: str
    """Alembic's, of the tables in `database`."""
    runs: int
    database: Sha256
    """A SQLite file among the blobs, whichever database the server has."""
    objects: dict[Kind, dict[Sha256, Sha256]]
    """The hash of each object's bytes, by its name. Only a result has a name that is not its hash."""

    @property
    def name(self) -> str:
        """Its time in UTC, so that names sort by age."""
        return f"{self.created_at:%Y%m%dT%H%M%S.%fZ}"


class Archive:
    """The folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._indexes = folder, folder / "indexes"
        self.shelves = {kind: FolderBlobStore(kind, folder) for kind in KINDS}

    def names(self) -> list[str]:
        """The whole backups, oldest first."""
        return sorted(path.stem for path in self._indexes.glob("*.json"))

    def index(self, name: str | None = None) -> BackupIndex:
        """The backup of this name, or the newest."""
        if not (names := self.names()):
            raise UsageError(
                f"{self.folder} holds no whole backup. If one was cut off, run `kdrift admin backup` on it again."
            )
        if name is not None and name not in names:
            raise UsageError(f"{self.folder} has no backup {name!r}. Its latest are: {', '.join(names[-5:])}.")
        path = self._indexes / f"{name or names[-1]}.json"
        try:
            return BackupIndex.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise UsageError(
                f"{path} is damaged, or a later release wrote it ({first_problem(error)}). "
                "Upgrade KnowledgeDrift, or move that file away."
            ) from None

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Create the folder, make it private, and keep other backups out of it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self._indexes.is_dir() and any(path.name != "lost+found" for path in self.folder.iterdir()):
            raise UsageError(f"{self.folder} holds files that are not a backup. Choose an empty or a new folder.")
        self.folder.chmod(0o700)
        self._indexes.mkdir(exist_ok=True)
        with (self._indexes / "lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"Another backup is writing to {self.folder}. Wait until it ends.") from None
            for shelf in self.shelves.values():
                shelf.delete_partials(float("inf"))
            yield

    def digest(self, kind: Kind, name: str) -> str | None:
        """The hash of an object's bytes as they are now, or None if it is absent."""
        if self.shelves[kind].size(name) is None:
            return None
        with self.shelves[kind].open(name) as file:
            return sha256_of(file)

    def add(self, kind: Kind, name: str, chunks: Iterable[bytes], expected: str | None) -> str:
        """Store an object, unless its bytes lack the `expected` hash. Returns their hash."""
        digest = hashlib.sha256()
        with self.shelves[kind].writing(name) as file:
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
            if expected not in (None, digest.hexdigest()):
                raise DamagedError(f"{kind}/{name} does not match its hash.")
        return digest.hexdigest()

    def verify(self, kind: Kind, name: str, expected: str) -> None:
        """Raise `DamagedError` unless an object is there with this hash."""
        if self.digest(kind, name) != expected:
            raise DamagedError(
                f"The backup is damaged: {self.shelves[kind].path(name)} is missing or does not match its hash. "
                "Nothing was restored. Use another copy of the folder, or an earlier backup with --name."
            )

    def complete(self, index: BackupIndex) -> None:
        """Make a backup whole."""
        write_atomically(self._indexes / f"{index.name}.json", index.model_dump_json().encode())
