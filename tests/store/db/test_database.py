"""Readers and writers share a pool of connections."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from sqlalchemy import Engine, event, insert, select, text

from kdrift_store.db.tables import pins
from kdrift_store.errors import UnavailableError
from kdrift_store.queue.results import forget_result
from kdrift_store.queue.status import get_queue
from kdrift_store.runs.listing import list_runs
from kdrift_store.settings import Settings
from kdrift_store.store import Store
from tests.store.driver import finish_all, register
from tests.support.deployment import fresh_settings


def test_a_write_after_a_read_is_still_all_or_nothing(store):
    for _ in range(3):
        with pytest.raises(ZeroDivisionError), store.database.write() as connection:
            connection.execute(insert(pins).values(sha256="a", until=0))
            raise ZeroDivisionError
        with store.database.read() as connection:
            assert connection.execute(select(pins)).all() == []


def test_a_second_crowd_finds_the_connections_of_the_first(tmp_path):
    def session(_):
        with store.database.read() as connection:
            together.wait(60)
            return connection.scalar(text("SELECT pg_backend_pid()"))

    together = Barrier(12)
    with Store(fresh_settings("team", tmp_path)) as store, ThreadPoolExecutor(12) as pool:
        assert set(pool.map(session, range(12))) == set(pool.map(session, range(12)))


def test_statements_keep_to_what_an_old_sqlite_has(folders, tmp_path):
    statements = set()

    def note(_connection, _cursor, statement, *_):
        statements.add(statement)

    with Store(Settings.embedded(tmp_path)) as store:
        event.listen(Engine, "before_cursor_execute", note)
        try:
            register(store, folders[0])
            forget_result(store, finish_all(store)[0].key)
            assert list_runs(store, 0, 10, sort="-accuracy").total == 1
            assert get_queue(store).jobs.queued == 1
        finally:
            event.remove(Engine, "before_cursor_execute", note)
    assert len(statements) > 20
    assert [statement for statement in statements if "RETURNING" in statement or "NULLS " in statement] == []


def test_too_old_a_sqlite_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.7.17")
    with pytest.raises(UnavailableError, match=r"has SQLite 3\.7\.17.* needs 3\.24 or later\. Use a Python"):
        Store(Settings.embedded(tmp_path))
