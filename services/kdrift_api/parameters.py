"""The parameters that several routes take."""

from typing import Annotated

from fastapi import Depends, Query, Request

from kdrift_core.protocol.schemas import MAX_PAGE
from kdrift_store.store import Store


async def _store(request: Request) -> Store:
    return request.app.state.store


TheStore = Annotated[Store, Depends(_store)]
Offset = Annotated[int, Query(ge=0, lt=2**31, description="How many items to skip")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE, description="How many items to return at most")]
DEFAULT_LIMIT = 100
