"""Free disk space. Uploads must leave a reserve free, so that results can still be stored and runs deleted."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from kdrift_store.errors import DiskFullError

MAX_RESERVE = 2**30


@dataclass(frozen=True)
class DiskSpace:
    """The total size and the free space of a disk, in bytes."""

    total: int
    free: int

    @classmethod
    def of(cls, folder: Path) -> "DiskSpace":
        """Measure the disk that holds a folder."""
        usage = shutil.disk_usage(folder)
        return cls(usage.total, usage.free)

    @property
    def reserve(self) -> int:
        """The bytes that uploads must leave free."""
        return min(MAX_RESERVE, self.total // 10)

    @property
    def database_reserve(self) -> int:
        """The part of the reserve that even results must leave free, so that the database can still write."""
        return self.reserve // 4

    def require(self, size: int, place: str) -> None:
        """Raise `DiskFullError` unless `size` more bytes fit without using the reserve. `place` names the disk."""
        available = self.free - self.reserve
        if size > available:
            raise DiskFullError(
                f"The server has no room for {_mib(size)} in its {place}: {_mib(max(0, available))} are free beside a "
                f"reserve of {_mib(self.reserve)}. Ask its admin to make room, by adding space or by deleting runs "
                "and running `kdrift admin collect --now`."
            )


def _mib(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"
