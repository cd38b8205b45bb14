"""Serves the files of a repair: each remedy's checkpoint and, where tasks have their own heads, each head."""

import asyncio
import re
import unicodedata
from typing import cast
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from kdrift_core.errors import KdriftError, ServerError
from kdrift_core.results.repair import CHECKPOINT, REPAIR, Repair, repaired_file
from kdrift_dashboard.data.download_links import DOWNLOAD_PATH
from kdrift_dashboard.data.parameters import chosen_for
from kdrift_dashboard.data.selection import Selection
from kdrift_dashboard.data.source import ApiSource, Caches
from kdrift_dashboard.web.access import VIEWER

LONGEST_NAME_BYTES = 160


def file_name(run_name: str, part: str) -> str:
    """A name for a download that is safe in any shell and file system, such as `my-run-repaired.head2.safetensors`.

    Of the run's name it keeps the letters and digits of any script, and joins the words with hyphens. A remedy
    other than the chosen one is named too, as in `my-run-repaired.replay.safetensors`.
    """
    start = run_name.encode()[:LONGEST_NAME_BYTES].decode(errors="ignore")
    # The Unicode categories L, M and N are letters, combining marks and numbers.
    kept = "".join(letter if unicodedata.category(letter).startswith(("L", "M", "N")) else " " for letter in start)
    stem = "-".join([*kept.split(), "repaired"])
    details = [detail for detail in part.split(".") if detail != CHECKPOINT]
    suffixes = re.sub(r"\.(\d+)$", r"\1", "".join(f".{detail}" for detail in details))
    return f"{stem}{suffixes}.safetensors"


def _attachment(name: str) -> str:
    """The Content-Disposition header of RFC 6266. It has an ASCII name too, since tools such as curl read only that."""
    plain = re.sub(r"[^A-Za-z0-9.]+", "-", name).lstrip("-")
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}"


def _read_file(source: ApiSource, selection: Selection, part: str) -> bytes | None:
    """A file of the repair that has the selection's parameters, or None if there is no such repair or file."""
    job = source.job(REPAIR, None, None, **chosen_for(REPAIR, selection.params))
    if job is None or job.state != "succeeded" or job.not_applicable is not None:
        return None
    return repaired_file(cast(Repair, source.result(job)), part)


def download_route(caches: Caches) -> Route:
    """The route that answers a `download_url`. It reads from the API with the viewer's own session."""

    def answer(request: Request) -> Response:
        part = request.path_params["part"]
        try:
            source = ApiSource(request.scope[VIEWER], caches, request.path_params["run"])
            content = _read_file(source, Selection.parse(request.url.query), part)
        except KdriftError as error:
            api_failed = isinstance(error, ServerError) and error.status not in (404, 422)
            return PlainTextResponse(str(error), 503 if api_failed else 404)
        if content is None:
            return PlainTextResponse("This run has no such repaired file. Its Repair panel says why.", 404)
        headers = {"Content-Disposition": _attachment(file_name(source.name, part)), "Cache-Control": "no-store"}
        return Response(content, headers=headers, media_type="application/octet-stream")

    async def download(request: Request) -> Response:
        # Use asyncio's threads, not Starlette's. An API in the same process needs Starlette's threads to answer.
        return await asyncio.to_thread(answer, request)

    return Route(DOWNLOAD_PATH, download)
