"""Personal tokens, and the sessions that browsers use instead of a token. Only the hashes of secrets are stored."""

import hashlib
import secrets

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from kdrift_core.protocol.schemas import Identity, TokenInfo
from kdrift_core.protocol.sessions import SESSION_SECONDS
from kdrift_store.accounts.users import checked_handle, put_user
from kdrift_store.db.rows import user_row
from kdrift_store.db.statements import insert_if_absent
from kdrift_store.db.tables import sessions, tokens, users
from kdrift_store.errors import ConflictError, NotFoundError
from kdrift_store.store import Store

ADMIN = "admin"
MAX_TOKENS = 100
MAX_SESSIONS = 100
"""The most sessions that one token may have. Opening another ends the oldest."""

_TOKEN_USERS = select(users.c.name, users.c.role).join_from(tokens, users)
_USER_BY_TOKEN = _TOKEN_USERS.where(tokens.c.digest == bindparam("digest"))


def create_token(store: Store, user: str, name: str) -> str:
    """Make a token, and return its secret. This is the only time that the secret is known."""
    name = checked_handle(name, "token")
    secret = _new_secret()
    with store.database.write() as connection:
        user = user_row(connection, user).name
        if connection.execute(select(func.count()).where(tokens.c.user == user)).scalar_one() >= MAX_TOKENS:
            raise ConflictError(f"{user} has {MAX_TOKENS} tokens, which is the limit. Revoke one first.")
        if not _insert_token(store, connection, user, name, secret):
            raise ConflictError(f"{user} has a token named {name!r}. Revoke it, or choose another name.")
    return secret


def install_admin_token(store: Store, secret: str) -> None:
    """Ensure that the user "admin" exists as an admin, and set their token named "admin" to `secret`."""
    with store.database.write() as connection:
        put_user(store, connection, ADMIN, "admin")
        earlier = (tokens.c.user == ADMIN) & (tokens.c.name == ADMIN) & (tokens.c.digest != _digest(secret))
        connection.execute(delete(tokens).where(earlier))
        _insert_token(store, connection, ADMIN, ADMIN, secret)


def list_tokens(store: Store, user: str | None = None) -> list[TokenInfo]:
    """The tokens of one user, or of all users, sorted by user and name."""
    query = select(tokens.c.user, tokens.c.name, tokens.c.created_at).order_by(tokens.c.user, tokens.c.name)
    with store.database.read() as connection:
        if user is not None:
            query = query.where(tokens.c.user == user_row(connection, user).name)
        return [TokenInfo(**row) for row in connection.execute(query).mappings()]


def revoke_token(store: Store, user: str, name: str | None = None) -> None:
    """Delete a user's token, or all their tokens if `name` is None. The sessions of those tokens end too."""
    with store.database.write() as connection:
        chosen = delete(tokens).where(tokens.c.user == user_row(connection, user).name)
        if name is not None:
            chosen = chosen.where(tokens.c.name == checked_handle(name, "token"))
        if not connection.execute(chosen).rowcount:
            raise NotFoundError(f"{user} has no such token. `kdrift tokens list` shows the names.")


def open_session(store: Store, token: str) -> str:
    """Open a session and return its secret. It acts as the token until it expires or the token is revoked."""
    secret = _new_secret()
    with store.database.write() as connection:
        connection.execute(delete(sessions).where(sessions.c.expires_at < store.database.now))
        parent = select(tokens.c.digest).where(tokens.c.digest == _digest(token)).with_for_update()
        if connection.scalar(parent) is None:
            raise ConflictError("A session cannot open another. Sign in with a token.")
        older = select(sessions.c.digest).where(sessions.c.token == _digest(token))
        older = older.order_by(sessions.c.expires_at.desc()).offset(MAX_SESSIONS - 1)
        connection.execute(delete(sessions).where(sessions.c.digest.in_(older)))
        expiry = store.database.now + SESSION_SECONDS
        connection.execute(insert(sessions).values(digest=_digest(secret), token=_digest(token), expires_at=expiry))
    return secret


def close_session(store: Store, secret: str) -> None:
    """End a session. If `secret` is a token instead, nothing happens."""
    with store.database.write() as connection:
        connection.execute(delete(sessions).where(sessions.c.digest == _digest(secret)))


def authenticate(store: Store, secret: str) -> Identity | None:
    """The user to whom a token or a session belongs, or None if the secret is unknown or has expired."""
    digest = _digest(secret)
    with store.database.read() as connection:
        row = connection.execute(_USER_BY_TOKEN, {"digest": digest}).first()
        if row is None:
            alive = (sessions.c.digest == digest) & (sessions.c.expires_at > store.database.now)
            row = connection.execute(_TOKEN_USERS.join(sessions).where(alive)).first()
    return None if row is None else Identity(name=row.name, role=row.role)


def _insert_token(store: Store, connection: Connection, user: str, name: str, secret: str) -> bool:
    values = {"digest": _digest(secret), "user": user, "name": name, "created_at": store.database.now}
    return insert_if_absent(connection, tokens, **values)


def _new_secret() -> str:
    return f"kd_{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> str:
    # Unlike a password, a random secret cannot be guessed, so a slow hash would add no safety.
    return hashlib.sha256(secret.encode()).hexdigest()
