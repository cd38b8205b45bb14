"""Turns every error into a response of type application/problem+json (RFC 9457)."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from kdrift_core.errors import KdriftError
from kdrift_core.protocol.schemas import API_PREFIX, Problem
from kdrift_store.errors import ConflictError, DiskFullError, ForbiddenError, NotFoundError, UnavailableError

MEDIA_TYPE = "application/problem+json"
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "default": {
        "description": "An error, with its cause in `detail`",
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
}

_STATUSES = {ForbiddenError: 403, NotFoundError: 404, ConflictError: 409, UnavailableError: 503, DiskFullError: 507}
log = logging.getLogger(__name__)


def problem(error: Exception) -> Response:
    """The response for any exception. Only messages that were written for users are shown."""
    if isinstance(error, HTTPException):
        detail = error.detail
        if detail == HTTPStatus(error.status_code).phrase:
            detail = f"{detail}. {API_PREFIX}/openapi.json lists the routes."
        return _response(error.status_code, detail, error.headers)
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        where = ".".join(str(part) for part in first_error["loc"])
        return _response(422, f"The request is not valid ({where}: {first_error['msg']}).")
    if isinstance(error, ClientDisconnect):
        return _response(400, "The request was cut off, and nothing of it was kept. Send it again.")
    if isinstance(error, UnavailableError):
        log.error("%s", error)
    if isinstance(error, KdriftError):
        return _response(_STATUSES.get(type(error), 422), str(error))
    return _response(500, "The server failed unexpectedly. Its log holds the cause.")


def install_handlers(app: FastAPI) -> None:
    """Send every exception through `problem`."""

    async def handle(_: Request, error: Exception) -> Response:
        return problem(error)

    for kind in (HTTPException, RequestValidationError, ClientDisconnect, KdriftError, Exception):
        app.add_exception_handler(kind, handle)


def _response(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    # `json` escapes the lone surrogates that a message may quote from a request.
    return Response(json.dumps(dict(body)), status, headers, MEDIA_TYPE)
