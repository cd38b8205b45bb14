"""Routes for personal tokens and for browser sessions."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request

from kdrift_api.access import TheUser, needs
from kdrift_api.parameters import TheStore
from kdrift_core.protocol.schemas import Handle, Page, Secret, TokenInfo, TokenRequest
from kdrift_core.protocol.sessions import presented_secret
from kdrift_store.accounts import tokens
from kdrift_store.errors import ForbiddenError

router = APIRouter(tags=["tokens"])


async def _holder(user: TheUser, name: Handle) -> str:
    """The user named in the path, if the caller may manage that user's tokens."""
    if user.role != "admin" and user.name != name:
        raise ForbiddenError(f"Only {name} or an admin may manage these tokens.")
    return name


Holder = Annotated[str, Depends(_holder)]


@router.get("/users/{name}/tokens", openapi_extra=needs("viewer"))
def list_tokens(store: TheStore, holder: Holder) -> Page[TokenInfo]:
    """A user's tokens, on one page. Users see their own, and admins see anyone's."""
    found = tokens.list_tokens(store, holder)
    return Page(items=found, total=len(found))


@router.post("/users/{name}/tokens", status_code=201, openapi_extra=needs("viewer"))
def create_token(store: TheStore, holder: Holder, request: TokenRequest) -> Secret:
    """Create a token. Users create their own, and admins create them for anyone."""
    return Secret(token=tokens.create_token(store, holder, request.name))


@router.delete("/users/{name}/tokens/{token}", status_code=204, openapi_extra=needs("viewer"))
def revoke_token(store: TheStore, holder: Holder, token: Handle) -> None:
    """Revoke the token of this name, and end its sessions."""
    tokens.revoke_token(store, holder, token)


@router.post("/session", status_code=201, openapi_extra=needs("viewer"))
def open_session(store: TheStore, request: Request) -> Secret:
    """Open a session for this request's token. The returned secret works like the token until it expires."""
    return Secret(token=tokens.open_session(store, presented_secret(request.headers)))


@router.delete("/session", status_code=204, openapi_extra=needs("viewer"))
def close_session(store: TheStore, request: Request) -> None:
    """End the session of this request."""
    tokens.close_session(store, presented_secret(request.headers))
