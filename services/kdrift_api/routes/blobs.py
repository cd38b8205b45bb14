"""Routes to upload and download the files of runs, each named by its SHA-256."""

import hashlib
import logging
from contextlib import nullcontext
from tempfile import SpooledTemporaryFile
from typing import IO

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from kdrift_api.access import needs
from kdrift_api.parameters import TheStore
from kdrift_api.upload_space import UploadSpace, require_temporary_space
from kdrift_core.errors import InvalidRunError
from kdrift_core.protocol.schemas import BlobList, BlobQuery
from kdrift_core.run.manifest_parts import Sha256
from kdrift_store.errors import DiskFullError
from kdrift_store.runs.pins import pin
from kdrift_store.store import Store

BYTES = "application/octet-stream"
_MAX_BYTES_IN_MEMORY = 4 * 2**20
"""A larger upload is buffered in a temporary file until its hash is checked."""
_BATCH_BYTES = 2 * 2**20

log = logging.getLogger(__name__)
router = APIRouter(prefix="/blobs", tags=["blobs"])


@router.post("/missing", openapi_extra=needs("member"))
def missing_blobs(store: TheStore, asked: BlobQuery, request: Request) -> BlobList:
    """Which of these blobs the server lacks. It keeps the other blobs for six hours, even if their runs are deleted."""
    if asked.upload_bytes:
        try:
            request.app.state.upload_space.require(asked.upload_bytes)
        except DiskFullError as error:
            # Nothing has failed on the server, so this is no 507: the client has announced too much.
            raise HTTPException(413, str(error)) from None
    pin(store, asked.blobs)
    return BlobList(blobs=[blob for blob in asked.blobs if store.storage.blobs.size(blob) is None])


@router.put("/{sha256}", status_code=204, openapi_extra=needs("member") | {"requestBody": {"content": {BYTES: {}}}})
async def put_blob(store: TheStore, sha256: Sha256, request: Request) -> None:
    """Store the body as a blob, if the body has this SHA-256 and the server has space for it."""
    upload_space = request.app.state.upload_space
    await run_in_threadpool(upload_space.require, int(request.headers.get("content-length", 0)))
    try:
        with SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY) as spool:
            found = await _receive(request, spool)
            if found != sha256:
                raise InvalidRunError(
                    f"Blob {sha256} arrived cut off or corrupt: its {spool.tell():,} bytes have the hash "
                    f"{found}. Nothing was kept. Upload again."
                )
            # Only large blobs wait for their turn to be stored, so that they do not delay small ones.
            turn = request.app.state.storing if spool.tell() > _MAX_BYTES_IN_MEMORY else nullcontext()
            async with turn:
                await run_in_threadpool(_store_blob, store, upload_space, sha256, spool)
    except OSError as error:
        detail = (
            f"The API cannot write to its temporary folder ({error.strerror}), so the blob was not kept. "
            "Ask the server's admin to make room there, and upload again."
        )
        log.error("%s", detail)
        raise HTTPException(507, detail) from error


@router.get(
    "/{sha256}",
    response_class=StreamingResponse,
    responses={200: {"content": {BYTES: {}}}},
    openapi_extra=needs("viewer"),
)
def get_blob(store: TheStore, sha256: Sha256) -> StreamingResponse:
    """A blob's bytes."""
    blobs = store.storage.blobs
    size = blobs.size(sha256)
    if size is None:
        raise blobs.missing(sha256)
    return StreamingResponse(blobs.chunks(sha256), headers={"Content-Length": str(size)}, media_type=BYTES)


async def _receive(request: Request, spool: IO[bytes]) -> str:
    """Write the request's body to `spool`, and return the body's SHA-256."""
    digest = hashlib.sha256()

    def write(batch: list[bytes]) -> None:
        data = b"".join(batch)
        digest.update(data)
        if spool.tell() + len(data) > _MAX_BYTES_IN_MEMORY:
            require_temporary_space(len(data))
        spool.write(data)

    # Chunks go to the thread in batches, since handing over each one would cost more than hashing it.
    chunks = []
    size = 0
    async for chunk in request.stream():
        chunks.append(chunk)
        size += len(chunk)
        is_last = not chunk  # Starlette ends the stream with an empty chunk.
        if size >= _BATCH_BYTES or is_last:
            async with request.app.state.hashing:
                await run_in_threadpool(write, chunks)
            chunks = []
            size = 0
    return digest.hexdigest()


def _store_blob(store: Store, upload_space: UploadSpace, sha256: str, spool: IO[bytes]) -> None:
    size = spool.tell()
    spool.seek(0)
    with upload_space.reserving(size):
        pin(store, [sha256])
        store.storage.blobs.put_file(sha256, spool, size)
