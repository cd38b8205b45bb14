"""Keeps the data of `kdrift up` from the machine's other users, even in a home folder that was created by hand."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kdrift_core.client.login import home
from kdrift_core.errors import UsageError
from kdrift_store.private_files import private_files

_PRIVATE = ("kdrift.db*", "store", "broker", "demo", "worker.log", "server.lock", "*login.json")
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


@contextmanager
def private_home() -> Iterator[Path]:
    """Yield the home folder. The server's files in it, and all files made in the block, are closed to other users."""
    folder = home()
    with private_files():
        folder.mkdir(parents=True, exist_ok=True)
        own = [path for pattern in _PRIVATE for path in folder.glob(pattern) if path.exists()]
        for path in own:
            _close_to_others(path)
        # KDRIFT_HOME may name a folder that has other uses too, such as /tmp. Such a folder keeps its permissions.
        has_other_uses = not set(folder.iterdir()) <= {*own, folder / "datasets"}
        if not has_other_uses and folder.stat().st_uid == os.getuid():
            _close_to_others(folder)
        yield folder


def _close_to_others(path: Path) -> None:
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & _OTHERS:
        try:
            path.chmod(mode & ~_OTHERS)
        except PermissionError:
            raise UsageError(
                f"{path} is open to other users, and you may not change that. "
                "Make it yours, or set KDRIFT_HOME to a folder of your own."
            ) from None
