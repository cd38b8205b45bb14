"""Adds users, sessions, the labels of runs, workers and pins. Each existing token gets a user with the token's name."""

import json
import unicodedata

import sqlalchemy as sa
from alembic import op

revision = "002"
down_revision = "001"


def upgrade() -> None:
    _add_accounts()
    _add_labels()
    for column in ("requested_by", "worker"):
        op.add_column("jobs", sa.Column(column, sa.Text))
    op.add_column("jobs", sa.Column("started_at", sa.Double))
    op.drop_index("ix_jobs_state_waiting", "jobs")
    op.create_index("ix_jobs_state_waiting_run_id", "jobs", ["state", "waiting", "run_id"])
    op.create_index("ix_jobs_order", "jobs", ["state", "waiting", sa.desc(sa.column("requested_at")), "turn", "run_id"])
    op.create_index("ix_jobs_key", "jobs", ["key"])
    op.create_table(
        "workers",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("device", sa.Text),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
    )
    op.create_table(
        "pins",
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("until", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("sha256", name="pk_pins"),
    )


def _add_accounts() -> None:
    old = op.get_bind().execute(sa.text("SELECT name, digest, created_at FROM tokens")).all()
    op.drop_table("tokens")
    users = op.create_table(
        "users",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_users"),
        sa.CheckConstraint("role IN ('admin', 'member', 'viewer')", name="ck_users_role"),
    )
    tokens = op.create_table(
        "tokens",
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("user", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_tokens"),
        sa.ForeignKeyConstraint(["user"], ["users.name"], name="fk_tokens_user", ondelete="CASCADE"),
        sa.UniqueConstraint("user", "name", name="uq_tokens_user_name"),
    )
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_sessions"),
        sa.ForeignKeyConstraint(["token"], ["tokens.digest"], name="fk_sessions_token", ondelete="CASCADE"),
    )
    for token in old:
        role = "admin" if token.name == "admin" else "member"
        op.execute(users.insert().values(name=token.name, role=role, created_at=token.created_at))
        op.execute(tokens.insert().values(user=token.name, **token._asdict()))


def _add_labels() -> None:
    op.add_column("runs", sa.Column("owner", sa.Text))
    for column in ("project", "notes", "words"):
        op.add_column("runs", sa.Column(column, sa.Text, nullable=False, server_default=""))
    op.create_table(
        "tags",
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("tag", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "tag", name="pk_tags"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_tags_run_id", ondelete="CASCADE"),
    )
    runs = sa.table("runs", sa.column("id"), sa.column("name"), sa.column("config", sa.JSON), sa.column("words"))
    for run in op.get_bind().execute(sa.select(runs)).all():
        words = f"{run.id} {run.name} {json.dumps(run.config, ensure_ascii=False)}"
        op.execute(
            runs.update().where(runs.c.id == run.id).values(words=unicodedata.normalize("NFC", words).casefold())
        )
