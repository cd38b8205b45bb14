"""What jobs computed."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from kdrift_api.access import needs
from kdrift_api.parameters import TheStore
from kdrift_core.protocol.schemas import JobRequest
from kdrift_core.results import MEDIA_TYPE
from kdrift_store.queue.results import read_result

_IN_ONE_PIECE = 2**20
_NOT_PARAMETERS = ("task", "stage", "omit")

router = APIRouter(tags=["results"])


@router.get(
    "/runs/{run_id}/results/{analysis}", responses={200: {"content": {MEDIA_TYPE: {}}}}, openapi_extra=needs("viewer")
)
def get_result(
    store: TheStore,
    request: Request,
    run_id: str,
    analysis: str,
    task: str | None = None,
    stage: str | None = None,
    omit: Annotated[tuple[str, ...], Query(description="Entries to leave out")] = (),
) -> Response:
    """A finished result, as JSON or, by `Accept`, as safetensors. Other query keys are its parameters."""
    params = {name: value for name, value in request.query_params.items() if name not in _NOT_PARAMETERS}
    wanted = JobRequest.model_validate({"analysis": analysis, "task": task, "stage": stage, "params": params})
    result, headers = read_result(store, run_id, wanted, omit), {"Vary": "Accept"}
    if MEDIA_TYPE in request.headers.get("accept", ""):
        pieces, media_type, headers["Content-Length"] = result.safetensors(), MEDIA_TYPE, str(result.size)
    else:
        pieces, media_type = result.json(), "application/json"
    if result.size <= _IN_ONE_PIECE:
        return Response(b"".join(pieces), headers=headers, media_type=media_type)
    return StreamingResponse(pieces, headers=headers, media_type=media_type)
