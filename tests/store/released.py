"""A server with the tables of the first release (revision 001), filled with tokens, a run, jobs and results."""

import hashlib
from contextlib import closing
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, insert, select

from kdrift_core.protocol.schemas import Identity, RunFilter
from kdrift_core.run.folder import RunFolder
from kdrift_store.accounts.tokens import authenticate
from kdrift_store.blobs.storage import open_storage
from kdrift_store.db import tables
from kdrift_store.db.database import Database
from kdrift_store.queue import leases
from kdrift_store.runs.listing import get_run, list_runs
from kdrift_store.settings import Settings
from kdrift_store.store import Store
from tests.store.driver import finish, finish_all, register

RUN = RunFolder(Path(__file__).parents[1] / "data" / "format-1")
TOKENS = {"admin": "admin", "ada": "member", "Zoë@lab": "member"}


def fill_as_released(settings, scratch):
    """Returns the rows of each table but `tokens`. Some jobs have succeeded, and the others wait."""
    with Store(Settings.embedded(scratch)) as source, closing(Database(settings.database_url)) as database:
        register(source, RUN, name="Große Übung", config={"optimiser": "A\N{COMBINING RING ABOVE}dam"})
        for _ in range(3):
            finish(source, leases.claim(source))
        for origin, blob_store in zip(source.storage, open_storage(settings), strict=True):
            blob_store.prepare()
            for entry in origin.entries():
                blob_store.put(entry.sha256, origin.get(entry.sha256))
        config, old, rows = Config(), MetaData(), {}
        config.set_main_option("script_location", "kdrift_store.db:migrations")
        with database.write() as target, source.database.read() as connection:
            config.attributes["connection"] = target
            command.upgrade(config, "001")
            old.reflect(target)
            for name in ("runs", "jobs", "needs", "results"):
                rows[name] = _rows(connection, name, old.tables[name].c.keys())
                target.execute(insert(old.tables[name]), rows[name])
            for name in TOKENS:
                digest = hashlib.sha256(f"kd_{name}".encode()).hexdigest()
                target.execute(insert(old.tables["tokens"]).values(name=name, digest=digest, created_at=1.0))
    return rows


def assert_upgraded(store, before):
    with store.database.read() as connection:
        assert {name: _rows(connection, name, rows[0]) for name, rows in before.items()} == before
    for name, role in TOKENS.items():
        assert authenticate(store, f"kd_{name}") == Identity(name=name, role=role)
    run_id = before["runs"][0]["id"]
    for search, found in {"": [run_id], "GROSSE übung": [run_id], "ådam": [run_id], "other": []}.items():
        assert [run.id for run in list_runs(store, 0, 10, RunFilter(search=search)).items] == found
    assert finish_all(store)
    run = get_run(store, run_id)
    assert (run.owner, run.jobs.queued, run.jobs.failed) == (None, 0, 0)


def _rows(connection, name, columns):
    table = tables.metadata.tables[name]
    query = select(*(table.c[column] for column in columns))
    return sorted((row._asdict() for row in connection.execute(query)), key=repr)
