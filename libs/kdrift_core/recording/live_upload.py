"""Uploads a run while it is being recorded, from a process of its own, so that training never waits."""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from kdrift_core.base.processes import module_command
from kdrift_core.client import Client
from kdrift_core.client.login import resolve_login
from kdrift_core.errors import KdriftError

EXIT_SECONDS = 30


class LiveUpload:
    """The recorder's end of the uploader."""

    def __init__(self, path: Path) -> None:
        self._path, (url, token) = path, resolve_login()
        self._process = subprocess.Popen(
            module_command(__name__, str(path)),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            env={**os.environ, "KDRIFT_URL": url, "KDRIFT_TOKEN": token},
            start_new_session=True,
        )
        atexit.register(self.close)

    def __reduce__(self) -> tuple[type["LiveUpload"], tuple[Path]]:
        # Frameworks pickle their plugins into checkpoints.
        return LiveUpload, (self._path,)

    def notify(self) -> None:
        """Say that the run has grown."""
        assert self._process.stdin
        with suppress(OSError, ValueError):
            self._process.stdin.write(b".")

    def close(self) -> None:
        """Give the last upload some time, since a job's end may end all its processes. It goes on after that."""
        with suppress(OSError, ValueError, subprocess.TimeoutExpired):
            self._process.communicate(b"!", timeout=EXIT_SECONDS)


def _serve(path: str) -> None:
    told, behind, closing = "", False, False
    with Client() as client:
        while not closing:
            news = os.read(sys.stdin.fileno(), 65536)
            behind, closing = behind or b"." in news, not news or b"!" in news
            if not behind:
                continue
            try:
                message, behind = f"This run is live at {client.link(client.upload(path).id)}", False
            except KdriftError as error:
                message = f"{error} Training goes on; `kdrift upload {path}` sends what is missing."
            if message != told:
                print(f"kdrift: {message}", file=sys.stderr)
            told = message


if __name__ == "__main__":
    _serve(sys.argv[1])
