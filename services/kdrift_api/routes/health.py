"""Probes. They need no token, so they tell no more than what is down."""

import asyncio

from fastapi import APIRouter, HTTPException, Request

from kdrift_api.problems import DOCUMENTED

PATIENCE_SECONDS = 3

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz", responses=DOCUMENTED)
async def ready(request: Request) -> dict[str, str]:
    """The database, the blob store and the broker answer too, within three seconds."""
    answers = {name: asyncio.wrap_future(answer) for name, answer in request.app.state.probes.start().items()}
    await asyncio.wait(answers.values(), timeout=PATIENCE_SECONDS)
    if down := [name for name, answer in answers.items() if not (answer.done() and answer.result())]:
        raise HTTPException(503, f"Not answering: {', '.join(down)}.")
    return {"status": "ok"}
