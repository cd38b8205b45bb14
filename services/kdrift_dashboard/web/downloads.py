"""The files of a repair, as downloads."""

import asyncio
import re
import unicodedata
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from kdrift_core.errors import KdriftError, ServerError
from kdrift_core.results.repair import CHECKPOINT, REPAIR
from kdrift_dashboard.data.download_links import DOWNLOAD_PATH
from kdrift_dashboard.data.parameters import chosen_for
from kdrift_dashboard.data.selection import Selection
from kdrift_dashboard.data.source import ApiSource, Caches
from kdrift_dashboard.web.access import VIEWER

LONGEST_NAME_BYTES = 160


def file_name(run_name: str, part: str) -> str:
    """Hyphens, and letters and digits of any script, which no shell or file system reads anything into."""
    start = run_name.encode()[:LONGEST_NAME_BYTES].decode(errors="ignore")
    words = "".join(letter if unicodedata.category(letter)[0] in "LMN" else " " for letter in start).split()
    head = "" if part == CHECKPOINT else f".{part.replace('.', '')}"
    return f"{'-'.join([*words, 'repaired'])}{head}.safetensors"


def _attachment(name: str) -> str:
    """RFC 6266. Tools such as curl read only the plain name, which must be ASCII."""
    plain = re.sub(r"[^A-Za-z0-9.]+", "-", name).lstrip("-")
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}"


def download_route(caches: Caches) -> Route:
    """The route behind `download_url`. It reads with the viewer's own session."""

    def answer(request: Request) -> Response:
        part = request.path_params["part"]
        try:
            source = ApiSource(request.scope[VIEWER], caches, request.path_params["run"])
            job = source.job(REPAIR, None, None, **chosen_for("repair", Selection.parse(request.url.query).params))
            repair = source.result(job) if job and job.state == "succeeded" and job.not_applicable is None else {}
        except KdriftError as error:
            return PlainTextResponse(
                str(error), 503 if isinstance(error, ServerError) and error.status not in (404, 422) else 404
            )
        if part not in repair or not re.fullmatch(rf"{CHECKPOINT}|head\.[0-9]+", part):
            return PlainTextResponse("This run has no such repaired file. Its Repair panel says why.", 404)
        headers = {"Content-Disposition": _attachment(file_name(source.name, part)), "Cache-Control": "no-store"}
        return Response(repair[part].tobytes(), headers=headers, media_type="application/octet-stream")

    async def download(request: Request) -> Response:
        # Not on Starlette's threads: an API in this process needs those to answer.
        return await asyncio.to_thread(answer, request)

    return Route(DOWNLOAD_PATH, download)
