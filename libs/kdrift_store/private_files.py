"""Files that only their owner can read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def private_files() -> Iterator[None]:
    """What this process and its children create meanwhile is closed to other users."""
    before = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(before)
