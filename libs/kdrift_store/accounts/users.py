"""Users and their roles."""

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, delete, select, update

from kdrift_core.errors import UsageError
from kdrift_core.protocol.schemas import Handle, Identity, Role
from kdrift_store.db.rows import user_row
from kdrift_store.db.search import index_run
from kdrift_store.db.statements import insert_if_absent
from kdrift_store.db.tables import jobs, runs, users
from kdrift_store.store import Store

_HANDLE = TypeAdapter(Handle)


def checked_handle(name: str, kind: str) -> str:
    """Validate and normalise the name of a user or a token. `kind` is "user" or "token", for the error."""
    try:
        return _HANDLE.validate_python(name)
    except ValidationError:
        raise UsageError(f"{name!r} cannot name a {kind}. Use up to 64 letters, digits and . _ @ -.") from None


def set_user(store: Store, name: str, role: Role | None = None) -> Identity:
    """Add a user, or change their role. If `role` is None, a new user is a member and an existing one is unchanged."""
    with store.database.write() as connection:
        return put_user(store, connection, checked_handle(name, "user"), role)


def put_user(store: Store, connection: Connection, name: str, role: Role | None) -> Identity:
    """Do what `set_user` does, inside the caller's transaction."""
    insert_if_absent(connection, users, name=name, role="member", created_at=store.database.now)
    if role:
        connection.execute(update(users).where(users.c.name == name).values(role=role))
    return Identity(**user_row(connection, name)._asdict())


def list_users(store: Store) -> list[Identity]:
    """All users, sorted by name."""
    with store.database.read() as connection:
        return [Identity(**row) for row in connection.execute(select(users).order_by(users.c.name)).mappings()]


def remove_user(store: Store, name: str) -> None:
    """Delete a user and their tokens. Their runs lose their owner, so a later user of that name inherits none."""
    with store.database.write() as connection:
        name = user_row(connection, name).name
        connection.execute(delete(users).where(users.c.name == name))
        runs_with_their_jobs = select(jobs.c.run_id).where(jobs.c.requested_by == name)
        affected = select(runs.c.id).where((runs.c.owner == name) | runs.c.id.in_(runs_with_their_jobs))
        for run_id in connection.scalars(affected.order_by(runs.c.id).with_for_update()).all():
            connection.execute(update(runs).where(runs.c.id == run_id, runs.c.owner == name).values(owner=None))
            index_run(connection, run_id)
        connection.execute(update(jobs).where(jobs.c.requested_by == name).values(requested_by=None))
