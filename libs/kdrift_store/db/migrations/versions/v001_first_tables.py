"""Creates the tables for tokens, runs, jobs, the dependencies between jobs, and results."""

import sqlalchemy as sa
from alembic import op

revision = "001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "tokens",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_tokens"),
        sa.UniqueConstraint("digest", name="uq_tokens_digest"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("revision", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("scenario", sa.Text, nullable=False),
        sa.Column("config", sa.JSON, nullable=False),
        sa.Column("tasks", sa.Integer, nullable=False),
        sa.Column("stages", sa.Integer, nullable=False),
        sa.Column("metrics", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
    )
    op.create_index("ix_runs_created_at", "runs", ["created_at"])
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("analysis", sa.Text, nullable=False),
        sa.Column("task", sa.Text),
        sa.Column("stage", sa.Text),
        sa.Column("params", sa.JSON, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("turn", sa.Integer, nullable=False),
        sa.Column("requested_at", sa.Double, nullable=False),
        sa.Column("waiting", sa.Integer, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("losses", sa.Integer, nullable=False),
        sa.Column("lease_until", sa.Double),
        sa.Column("progress", sa.Double, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("blocked", sa.Boolean, nullable=False),
        sa.Column("not_applicable", sa.Text),
        sa.Column("seconds", sa.Double),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_jobs_run_id", ondelete="CASCADE"),
        sa.UniqueConstraint("run_id", "key", name="uq_jobs_run_id_key"),
        sa.CheckConstraint("state IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')", name="ck_jobs_state"),
    )
    op.create_index("ix_jobs_run_id_state", "jobs", ["run_id", "state"])
    op.create_index("ix_jobs_state_waiting", "jobs", ["state", "waiting"])
    op.create_table(
        "needs",
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("need_id", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("job_id", "need_id", name="pk_needs"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_needs_job_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["need_id"], ["jobs.id"], name="fk_needs_need_id", ondelete="CASCADE"),
    )
    op.create_index("ix_needs_need_id", "needs", ["need_id"])
    op.create_table(
        "results",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("not_applicable", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_results"),
    )
