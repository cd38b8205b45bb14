"""Readers and writers share a pool of connections."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from sqlalchemy import insert, select, text

from kdrift_store.store import Store
from kdrift_store.tables import pins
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
