"""Routes to list and manage users."""

from fastapi import APIRouter

from kdrift_api.access import TheUser, needs
from kdrift_api.parameters import TheStore
from kdrift_core.protocol.schemas import Handle, Identity, Page, RoleChange
from kdrift_store.accounts import users
from kdrift_store.errors import ConflictError

router = APIRouter(tags=["users"])


@router.get("/me", openapi_extra=needs("viewer"))
async def me(user: TheUser) -> Identity:
    """The user to whom this request's token belongs."""
    return user


@router.get("/users", openapi_extra=needs("viewer"))
def list_users(store: TheStore) -> Page[Identity]:
    """All users, sorted by name, on one page."""
    found = users.list_users(store)
    return Page(items=found, total=len(found))


@router.put("/users/{name}", openapi_extra=needs("admin"))
def set_user(store: TheStore, user: TheUser, name: Handle, change: RoleChange) -> Identity:
    """Add a user, or change a user's role."""
    if change.role != "admin":
        _refuse_if_self(user, name)
    return users.set_user(store, name, change.role)


@router.delete("/users/{name}", status_code=204, openapi_extra=needs("admin"))
def remove_user(store: TheStore, user: TheUser, name: Handle) -> None:
    """Delete a user and their tokens. Their runs stay, without an owner."""
    _refuse_if_self(user, name)
    users.remove_user(store, name)


def _refuse_if_self(admin: Identity, name: str) -> None:
    """Admins may not demote or remove themselves."""
    if admin.name == name:
        raise ConflictError("That could leave the server without an admin. Ask another admin to do it.")
