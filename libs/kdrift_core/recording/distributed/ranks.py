"""Lets every rank of a distributed training make the same calls, while only one writes each folder."""

import time
from pathlib import Path

from torch import distributed

WAIT_SECONDS = 20
"""How long another rank waits for rank 0 to open a folder, before it takes the folder to be its own."""

_writes: dict[tuple[int, Path], bool] = {}


def writes_folder(path: Path) -> bool:
    """Whether this process records into `path`. No collective is used, so a script may record on one rank alone."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return all(writes for (_, known), writes in _writes.items() if known == path)
    rank = distributed.get_rank()
    if (rank, path) not in _writes:
        store = distributed.distributed_c10d._get_default_store()
        key = f"kdrift/{path.as_uri()}"
        deadline = time.monotonic() + WAIT_SECONDS
        while rank and store.add(key, 0) == 0 and time.monotonic() < deadline:
            time.sleep(0.02)
        _writes[rank, path] = store.add(key, 1) == 1
    return _writes[rank, path]
