"""The route that Prometheus scrapes."""

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from kdrift_api.access import needs

router = APIRouter(tags=["health"])


@router.get("/metrics", response_class=PlainTextResponse, openapi_extra=needs("viewer"))
def metrics(request: Request) -> PlainTextResponse:
    """Requests, jobs, workers and runs, in Prometheus's text format."""
    return PlainTextResponse(generate_latest(request.app.state.registry), media_type="text/plain; version=0.0.4")
