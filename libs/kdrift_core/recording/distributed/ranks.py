"""Lets every rank of a distributed training make the same calls, while only one writes each folder."""

import time
from pathlib import Path

from torch import distributed

WAIT_SECONDS = 20
"""How long the other ranks wait for rank 0 to claim a folder. After that they try to claim it themselves."""

_writes: dict[tuple[int, Path], bool] = {}
"""The answers of `writes_folder` so far, by rank and folder."""


def writes_folder(path: Path) -> bool:
    """Whether this process is the one that records into `path`.

    The first rank to raise a counter in the process group's key-value store claims the folder. That is not a collective
    operation, so a script may also create its recorder on one rank only.
    """
    if not (distributed.is_available() and distributed.is_initialized()):
        # The process group may have been destroyed since the folder was claimed. The earlier answer then still holds.
        return all(writes for (_, known), writes in _writes.items() if known == path)
    rank = distributed.get_rank()
    if (rank, path) not in _writes:
        store = distributed.distributed_c10d._get_default_store()
        key = f"kdrift/{path.as_uri()}"
        deadline = time.monotonic() + WAIT_SECONDS
        # Adding 0 reads the counter.
        while rank != 0 and store.add(key, 0) == 0 and time.monotonic() < deadline:
            time.sleep(0.02)
        _writes[rank, path] = store.add(key, 1) == 1
    return _writes[rank, path]
