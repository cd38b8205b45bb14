"""The liveness and readiness probes. They need no token, so they reveal only which part is down or full."""

import asyncio

from fastapi import APIRouter, HTTPException, Request

from kdrift_api.problems import DOCUMENTED

TIMEOUT_SECONDS = 3

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """Succeeds whenever the API's process is running."""
    return {"status": "ok"}


@router.get("/readyz", responses=DOCUMENTED)
async def ready(request: Request) -> dict[str, str]:
    """Succeeds if the database, the blob store and the broker answer within three seconds, and no disk is full."""
    answers = {name: asyncio.wrap_future(answer) for name, answer in request.app.state.probes.start().items()}
    await asyncio.wait(answers.values(), timeout=TIMEOUT_SECONDS)
    states = {name: answer.result() if answer.done() else "down" for name, answer in answers.items()}
    faults = []
    for fault, heading in (("down", "Not answering"), ("full", "Out of space")):
        names = [name for name, state in states.items() if state == fault]
        if names:
            faults.append(f"{heading}: {', '.join(names)}.")
    if faults:
        raise HTTPException(503, " ".join(faults))
    return {"status": "ok"}
