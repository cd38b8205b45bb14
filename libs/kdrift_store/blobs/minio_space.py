"""How full MinIO's disks are. S3 has no call for that, so this uses MinIO's admin API."""

import json
import math
import time

from minio import MinioAdmin
from minio.error import MinioAdminException
from urllib3.exceptions import HTTPError

from kdrift_store.disk_space import DiskSpace

_CACHE_SECONDS = 1
_CACHE_REFUSAL_SECONDS = 300


class MinioSpace:
    """A function that returns the space on MinIO's disks, and caches the answer briefly.

    It returns None if the server is not MinIO or the account may not use the admin API. That answer is cached longer.
    """

    def __init__(self, admin: MinioAdmin) -> None:
        self._admin = admin
        self._space: DiskSpace | None = None
        self._cached_until = -math.inf

    def __call__(self) -> DiskSpace | None:
        if time.monotonic() >= self._cached_until:
            try:
                self._space = self._ask()
            except HTTPError:
                return None  # The server is down, which the next read or write reports.
            self._cached_until = time.monotonic() + (_CACHE_SECONDS if self._space else _CACHE_REFUSAL_SECONDS)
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
