"""Hashes files, and writes them atomically: a crash leaves the old content or the new, never half a file."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` when the block ends. If the block raises, `path` is left alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    """Write a whole file in one step."""
    with atomic_file(path) as file:
        file.write(data)


def sha256_of(file: IO[bytes]) -> str:
    """The SHA-256 of the rest of an open file. `hashlib.file_digest` would need Python 3.11."""
    digest = hashlib.sha256()
    while block := file.read(2**18):
        digest.update(block)
    return digest.hexdigest()
