"""Who may call which route. A route states its rule, and one that states none is refused to everyone."""

from typing import Annotated, Any, get_args

from fastapi import Depends, Request

from kdrift_core.protocol.schemas import Identity, Role
from kdrift_store.errors import ForbiddenError

RULE = "x-role"
_RANKS = get_args(Role)


def needs(role: Role) -> dict[str, Any]:
    """A route's `openapi_extra`: the least role that may call it. The store also checks who owns what."""
    return {RULE: role}


async def authorize(request: Request) -> None:
    """Refuse the request unless its user has the role that the route needs."""
    role, user = (request.scope["route"].openapi_extra or {}).get(RULE), request.user
    if role is None:
        raise ForbiddenError("This route has no access rule, so nobody may call it.")
    if _RANKS.index(user.role) < _RANKS.index(role):
        raise ForbiddenError(f"This needs the role {role}, and {user.name} is a {user.role}. Ask an admin.")


async def _user(request: Request) -> Identity:
    return request.user


TheUser = Annotated[Identity, Depends(_user)]
