"""What jobs computed."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from kdrift_api.access import needs
from kdrift_api.parameters import TheStore
from kdrift_core.results import MEDIA_TYPE, jsonable, load_result
from kdrift_core.schemas import JobRequest
from kdrift_store.jobs import read_result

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
) -> Response:
    """A finished result, as JSON or, by `Accept`, as safetensors. Other query keys are its parameters."""
    params = {name: value for name, value in request.query_params.items() if name not in ("task", "stage")}
    wanted = JobRequest.model_validate({"analysis": analysis, "task": task, "stage": stage, "params": params})
    data = read_result(store, run_id, wanted)
    headers = {"Vary": "Accept"}
    if MEDIA_TYPE in request.headers.get("accept", ""):
        return Response(data, headers=headers, media_type=MEDIA_TYPE)
    return JSONResponse(jsonable(load_result(data)), headers=headers)
