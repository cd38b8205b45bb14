"""Adds the database's id and stamps, and records which release planned each run's jobs.

Hiding the secrets of stored runs needs the blob store, so `stored_secrets.py` does it when the server is next opened.
"""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "003"
down_revision = "002"


def upgrade() -> None:
    op.add_column("runs", sa.Column("planned_by", sa.Text, nullable=False, server_default=""))
    op.create_table(
        "stamps", sa.Column("stamp", sa.Text, nullable=False), sa.PrimaryKeyConstraint("stamp", name="pk_stamps")
    )
    server = op.create_table(
        "server",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("secrets_hidden", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_server"),
    )
    used = op.get_bind().execute(sa.text("SELECT name FROM users UNION ALL SELECT id FROM runs LIMIT 1")).first()
    op.execute(server.insert().values(id=secrets.token_hex(16), secrets_hidden=used is None))
