"""Role-based access control. Each route states the role that it needs. A route that states none refuses everyone."""

from typing import Annotated, Any, get_args

from fastapi import Depends, Request

from kdrift_core.protocol.schemas import Identity, Role
from kdrift_store.errors import ForbiddenError

RULE = "x-role"
_ROLES = get_args(Role)
"""The roles, from the least privileged to the most."""


def needs(role: Role) -> dict[str, Any]:
    """The `openapi_extra` of a route that needs at least this role. The store checks ownership of runs separately."""
    return {RULE: role}


async def authorize(request: Request) -> None:
    """Refuse the request unless its user has the role that the route needs."""
    user = request.user
    role = (request.scope["route"].openapi_extra or {}).get(RULE)
    if role is None:
        raise ForbiddenError("This route has no access rule, so nobody may call it.")
    if _ROLES.index(user.role) < _ROLES.index(role):
        raise ForbiddenError(f"This needs the role {role}, and {user.name} is a {user.role}. Ask an admin.")


async def _user(request: Request) -> Identity:
    return request.user


TheUser = Annotated[Identity, Depends(_user)]
