"""A backup folder. It holds objects in the layout of a server's blob folder, and one index for each finished backup.

An object that an index lists is never removed, and a backup writes its index last. So an interrupted backup leaves
the earlier backups intact, and the next backup reuses the objects that it had copied.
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
    """An object's bytes do not have the expected hash."""


class BackupIndex(BaseModel):
    """The table of contents of one finished backup."""

    format: Literal[1]
    created_at: datetime
    revision: str
    """The Alembic revision of the tables in `database`."""
    runs: int
    database: Sha256
    """The name of the blob that holds the tables. It is a SQLite file, even if the server uses Postgres."""
    objects: dict[Kind, dict[Sha256, Sha256]]
    """For each kind, the hash of each object's bytes by the object's name. The two differ only for results."""

    @property
    def name(self) -> str:
        """The backup's name, which is its time in UTC, so that names sort by age."""
        return f"{self.created_at:%Y%m%dT%H%M%S.%fZ}"


class Archive:
    """Reads and writes one backup folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._indexes = folder / "indexes"
        self.stores = {kind: FolderBlobStore(kind, folder) for kind in KINDS}

    def names(self) -> list[str]:
        """The names of the finished backups, oldest first."""
        return sorted(path.stem for path in self._indexes.glob("*.json"))

    def index(self, name: str | None = None) -> BackupIndex:
        """Read the index of the backup called `name`, or else of the newest."""
        names = self.names()
        if not names:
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
        """Create the folder, make it private, and lock it against other backups while the block runs."""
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
            for blob_store in self.stores.values():
                blob_store.delete_partials(float("inf"))
            yield

    def digest(self, kind: Kind, name: str) -> str | None:
        """The hash of an object's bytes as they are now, or None if it is absent."""
        if self.stores[kind].size(name) is None:
            return None
        with self.stores[kind].open(name) as file:
            return sha256_of(file)

    def add(self, kind: Kind, name: str, chunks: Iterable[bytes], expected: str | None) -> str:
        """Store an object and return its hash. If that is not `expected`, store nothing and raise `DamagedError`."""
        digest = hashlib.sha256()
        with self.stores[kind].writing(name) as file:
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
                f"The backup is damaged: {self.stores[kind].path(name)} is missing or does not match its hash. "
                "Nothing was restored. Use another copy of the folder, or an earlier backup with --name."
            )

    def complete(self, index: BackupIndex) -> None:
        """Finish a backup by writing its index."""
        write_atomically(self._indexes / f"{index.name}.json", index.model_dump_json().encode())
