import time

import pytest
from sqlalchemy import select, update

from kdrift_core.errors import UsageError
from kdrift_store.accounts.tokens import (
    authenticate,
    create_token,
    install_admin_token,
    list_tokens,
    open_session,
    revoke_token,
)
from kdrift_store.accounts.users import set_user
from kdrift_store.db.tables import sessions, tokens
from kdrift_store.errors import ConflictError, NotFoundError


def test_a_token_works_until_it_is_revoked_and_is_never_stored(store):
    ada = set_user(store, "ada")
    secret, other = create_token(store, "ada", "laptop"), create_token(store, "ada", "cluster")
    assert authenticate(store, secret) == ada
    assert [token.name for token in list_tokens(store)] == ["cluster", "laptop"]
    session = open_session(store, secret)
    with store.database.read() as connection:
        rows = [*connection.execute(select(tokens)), *connection.execute(select(sessions))]
    assert secret not in str(rows)
    assert session not in str(rows)
    assert [authenticate(store, row.digest) for row in rows] == [None] * 3
    with pytest.raises(ConflictError, match="laptop"):
        create_token(store, "ada", "laptop")
    with pytest.raises(UsageError, match="cannot name"):
        create_token(store, "ada", "")
    revoke_token(store, "ada", "laptop")
    assert [authenticate(store, each) for each in (secret, session, other)] == [None, None, ada]
    with pytest.raises(NotFoundError):
        revoke_token(store, "ada", "laptop")


def test_a_session_expires(store):
    ada = set_user(store, "ada")
    session = open_session(store, create_token(store, "ada", "laptop"))
    assert authenticate(store, session) == ada
    with store.database.write() as connection:
        connection.execute(update(sessions).values(expires_at=store.database.now - 1))
    assert authenticate(store, session) is None


def test_a_new_admin_token_replaces_the_old(store):
    for secret in ("old", "new", "new"):
        install_admin_token(store, secret)
    assert authenticate(store, "old") is None
    assert dict(authenticate(store, "new")) == {"name": "admin", "role": "admin"}


def test_a_token_keeps_only_its_latest_sessions(store, monkeypatch):
    monkeypatch.setattr("kdrift_store.accounts.tokens.MAX_SESSIONS", 2)
    ada = set_user(store, "ada")
    laptop, desk = (create_token(store, "ada", name) for name in ("laptop", "desk"))
    opened = [time.sleep(0.002) or open_session(store, token) for token in (desk, laptop, laptop, laptop)]
    assert [authenticate(store, secret) for secret in opened] == [ada, None, ada, ada]
