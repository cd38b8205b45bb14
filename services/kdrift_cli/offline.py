"""Shared by the commands that work on a run folder and need no server."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from kdrift_core.errors import UsageError

RunPath = Annotated[Path, typer.Argument(help="A run folder.")]
OutFile = Annotated[Path, typer.Option(dir_okay=False, help="The file to write.")]


def refuse_to_overwrite(*paths: Path) -> None:
    """Raise if any of the paths exists. Call this before computing, so that no work is wasted."""
    if taken := [path for path in paths if path.exists()]:
        raise UsageError(f"{taken[0]} exists. Choose another --out, or delete it.")


def write_new(files: Mapping[Path, bytes]) -> None:
    """Write files, unless one of them exists. This checks again, because computing them may have taken minutes."""
    from kdrift_core.base.files import write_atomically

    refuse_to_overwrite(*files)
    for path, data in files.items():
        write_atomically(path, data)
