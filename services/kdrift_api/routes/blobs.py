"""The files of runs, each named by its SHA-256."""

import hashlib
from tempfile import SpooledTemporaryFile

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from kdrift_api.access import needs
from kdrift_api.parameters import TheStore
from kdrift_core.errors import InvalidRunError
from kdrift_core.run.manifest import Sha256
from kdrift_core.schemas import BlobList

BYTES = "application/octet-stream"
_IN_MEMORY = 4 * 2**20

router = APIRouter(prefix="/blobs", tags=["blobs"])


@router.post("/missing", openapi_extra=needs("member"))
def missing_blobs(store: TheStore, asked: BlobList) -> BlobList:
    """Which of these blobs the server lacks."""
    return BlobList(blobs=[blob for blob in asked.blobs if store.storage.blobs.size(blob) is None])


@router.put("/{sha256}", status_code=204, openapi_extra=needs("member") | {"requestBody": {"content": {BYTES: {}}}})
async def put_blob(store: TheStore, sha256: Sha256, request: Request) -> None:
    """Store the body, if this is its hash."""
    digest = hashlib.sha256()
    with SpooledTemporaryFile(_IN_MEMORY) as spool:

        def keep(chunk: bytes) -> None:
            digest.update(chunk)
            spool.write(chunk)

        async for chunk in request.stream():
            await run_in_threadpool(keep, chunk)
        size = spool.tell()
        if digest.hexdigest() != sha256:
            raise InvalidRunError(
                f"Blob {sha256} arrived cut off or corrupt: its {size:,} bytes have the hash "
                f"{digest.hexdigest()}. Nothing was kept. Upload again."
            )
        spool.seek(0)
        await run_in_threadpool(store.storage.blobs.put_file, sha256, spool, size)


@router.get(
    "/{sha256}",
    response_class=StreamingResponse,
    responses={200: {"content": {BYTES: {}}}},
    openapi_extra=needs("viewer"),
)
def get_blob(store: TheStore, sha256: Sha256) -> StreamingResponse:
    """A blob's bytes."""
    blobs = store.storage.blobs
    if (size := blobs.size(sha256)) is None:
        raise blobs.missing(sha256)
    return StreamingResponse(blobs.chunks(sha256), headers={"Content-Length": str(size)}, media_type=BYTES)
