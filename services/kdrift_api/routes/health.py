"""Probes. They need no token, so they tell no more than what is down or full."""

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
    """The database, the blob store and the broker answer too, within three seconds, and there is room to upload."""
    answers = {name: asyncio.wrap_future(answer) for name, answer in request.app.state.probes.start().items()}
    await asyncio.wait(answers.values(), timeout=PATIENCE_SECONDS)
    states = {name: answer.result() if answer.done() else "down" for name, answer in answers.items()}
    faults = []
    for fault, heading in (("down", "Not answering"), ("full", "Out of space")):
        if names := [name for name, state in states.items() if state == fault]:
            faults.append(f"{heading}: {', '.join(names)}.")
    if faults:
        raise HTTPException(503, " ".join(faults))
    return {"status": "ok"}
