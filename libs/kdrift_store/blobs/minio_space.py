"""How full MinIO's disks are. S3 itself has no such question, so this uses MinIO's admin API."""

import json
import math
import time

from minio import MinioAdmin
from minio.error import MinioAdminException
from urllib3.exceptions import HTTPError

from kdrift_store.disk_space import DiskSpace

_FRESH_SECONDS = 1
_UNKNOWN_SECONDS = 300


class MinioSpace:
    """Asks at most once a second, and seldom if the server is not MinIO or the account may not ask."""

    def __init__(self, admin: MinioAdmin) -> None:
        self._admin = admin
        self._space: DiskSpace | None = None
        self._due = -math.inf

    def __call__(self) -> DiskSpace | None:
        if time.monotonic() >= self._due:
            try:
                self._space = self._ask()
            except HTTPError:
                return None  # The server is down, which the next read or write reports.
            self._due = time.monotonic() + (_FRESH_SECONDS if self._space else _UNKNOWN_SECONDS)
        return self._space

    def _ask(self) -> DiskSpace | None:
        try:
            drives = [drive for node in json.loads(self._admin.info())["servers"] for drive in node["drives"]]
            total = sum(drive.get("totalspace", 0) for drive in drives)
            free = sum(drive.get("availspace", 0) for drive in drives)
        except (MinioAdminException, ValueError, KeyError):
            return None
        # MinIO never writes to the last hundredth of a disk.
        return DiskSpace(total, max(0, free - total // 100)) if total else None
