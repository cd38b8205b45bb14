import os
import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import CheckConstraint, inspect, text

from kdrift_store.db.tables import metadata
from kdrift_store.errors import UnavailableError
from kdrift_store.store import Store
from tests.store.released import assert_upgraded, fill_as_released

START_TOGETHER = """
import sys, alembic.command
from kdrift_store.settings import Settings
from kdrift_store.store import Store
print(flush=True); sys.stdin.read()
Store(Settings()).close()
"""


def test_migrations_build_the_tables(store):
    with store.database.read() as connection:
        assert_matches_the_models(connection)


def assert_matches_the_models(connection):
    assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    # Alembic compares none of these.
    found = inspect(connection)
    for name, table in metadata.tables.items():
        assert found.get_pk_constraint(name)["constrained_columns"] == [column.name for column in table.primary_key]
        defaults = {column.name for column in table.c if column.server_default is not None}
        assert {column["name"] for column in found.get_columns(name) if column["default"] is not None} == defaults
        checks = {check.name for check in table.constraints if isinstance(check, CheckConstraint)}
        assert {check["name"] for check in found.get_check_constraints(name)} == checks


def test_a_database_of_the_first_release_upgrades_whole(settings, tmp_path):
    before = fill_as_released(settings, tmp_path / "source")
    with Store(settings) as store:
        with store.database.read() as connection:
            assert_matches_the_models(connection)
        assert_upgraded(store, before)


def test_services_may_start_together_on_an_empty_server(settings):
    options = {
        "env": os.environ | settings.environment(),
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
    }
    services = [subprocess.Popen([sys.executable, "-c", START_TOGETHER], **options) for _ in range(3)]
    for service in services:
        service.stdout.readline()
    for service in services:
        service.stdin.close()
    assert [service.wait() for service in services] == [0, 0, 0]


def test_a_database_of_a_later_release_is_refused(store):
    with store.database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(UnavailableError, match="Upgrade KnowledgeDrift"):
        Store(store.settings)
