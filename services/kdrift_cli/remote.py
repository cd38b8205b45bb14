"""Shared by the commands that talk to a server."""

import os
import re
from typing import TYPE_CHECKING, Annotated

import typer

from kdrift_core.errors import UsageError

if TYPE_CHECKING:
    from kdrift_core.client import Client
    from kdrift_core.protocol.schemas import RunInfo


def _stored_id(text: str | None, exact: bool) -> str | None:
    """Turn an argument, which is a run's id or a run folder, into the id of a run on the server.

    Copies of a folder share its id, so the folder's history picks the run. If that run has more or fewer stages than
    the folder, it may have come from another copy, and is refused. Unless `exact`, a run of the same name is accepted
    when the folder has only grown since its upload.
    """
    from kdrift_core.run.folder import RunFolder

    if not text or re.fullmatch("[0-9a-f]{16}", text):
        return text
    if "://" in text:
        raise UsageError("Give the run's id or folder in place of a link. The id follows `run=` in the link.")
    folder = RunFolder(text)
    is_path = folder.manifest_path.is_file() or os.sep in text
    if not is_path:
        return text
    manifest = folder.read_manifest()
    with connect() as client:
        known = client.counterpart(manifest)
    if known is None:
        raise UsageError(f"There is no run with the history of {text} on {client.url}. `kdrift upload` sends it.")
    is_same = known.has_all and not known.has_more
    has_grown = not known.has_all and known.run.name == manifest.name
    if is_same or (has_grown and not exact):
        return known.run.id
    raise UsageError(
        f"The server's run {known.run.name} holds {'more' if known.has_more else 'less'} than {text}, "
        f"so it may be another folder's. If it is the one that you mean, give its id: {known.run.id}."
    )


def _id_to_read(text: str | None) -> str | None:
    return _stored_id(text, exact=False)


def _id_to_change(text: str | None) -> str | None:
    return _stored_id(text, exact=True)


_HELP = "A run's id, from `kdrift runs`, or the folder that was uploaded."
RunToRead = Annotated[str, typer.Argument(callback=_id_to_read, help=_HELP)]
RunToChange = Annotated[str, typer.Argument(callback=_id_to_change, help=_HELP)]
WholeRun = Annotated[
    str | None,
    typer.Option("--run", callback=_id_to_change, help="Act on all such jobs of this run, given by id or folder."),
]


def connect() -> "Client":
    """A client of the server that the user is logged in to."""
    from kdrift_core.client import Client

    return Client()


def run_as_json(client: "Client", run: "RunInfo") -> dict[str, object]:
    """The API's description of a run, together with the run's address in the dashboard."""
    return run.model_dump(mode="json") | {"url": client.link(run.id)}
