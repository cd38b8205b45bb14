"""What the commands share that talk to a server."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from kdrift_core.client import Client
    from kdrift_core.schemas import RunInfo


def _run_id(text: str | None) -> str | None:
    """An id as it is, or that of the run in a folder. No id holds a path's separator."""
    from kdrift_core.run.folder import RunFolder

    if text and ((folder := RunFolder(text)).manifest_path.is_file() or os.sep in text):
        return folder.read_manifest().id
    return text


RunId = Annotated[
    str, typer.Argument(callback=_run_id, help="A run's id, from `kdrift runs`, or the folder that was uploaded.")
]
WholeRun = Annotated[
    str | None, typer.Option("--run", callback=_run_id, help="A run's id or folder: all of its jobs that qualify.")
]


def connect() -> "Client":
    """A client of the server that the user is logged in to."""
    from kdrift_core.client import Client

    return Client()


def run_as_json(client: "Client", run: "RunInfo") -> dict[str, object]:
    """What the API says of a run, and its address in the dashboard."""
    return run.model_dump(mode="json") | {"url": client.link(run.id)}
