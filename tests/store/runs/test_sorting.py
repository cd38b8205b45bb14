"""The order of the list of runs, on SQLite and on Postgres."""

from typing import get_args

import pytest
from sqlalchemy import insert

from kdrift_core.protocol.schemas import RunFilter, RunOrder
from kdrift_store.db.tables import runs
from kdrift_store.runs.listing import list_runs

# From the oldest upload. As text, 10 would come before 9, and 5e-05 after 0.9.
ROWS = [
    ("a", "beta", "zoe", 40, 9, {"final_accuracy": 0.9, "forgetting": -0.2}),
    ("b", "Gamma", None, 10, 10, {}),
    ("c", "alpha", "Max", 30, 100, {"final_accuracy": 5e-05, "forgetting": -0.01}),
    ("d", "beta", "ada", 20, 1, {"final_accuracy": 0.5, "forgetting": None}),
]
ORDERS = {
    **{"": "dcba", "name": "cdab", "-name": "bdac", "owner": "dcab", "-owner": "acdb", "date": "bdca"},
    **{"-date": "acdb", "tasks": "dabc", "-tasks": "cbad", "accuracy": "cdab", "-accuracy": "adcb"},
    **{"forgetting": "acdb", "-forgetting": "cadb"},
}


@pytest.fixture
def listed(store):
    with store.database.write() as connection:
        for created, row in enumerate(ROWS):
            values = dict(zip(("id", "name", "owner", "updated_at", "tasks", "metrics"), row, strict=True))
            rest = {"revision": "", "scenario": "task", "config": {}, "stages": 1, "words": values["name"].lower()}
            connection.execute(insert(runs).values(**values, **rest, created_at=created))
    return lambda *arguments, **options: "".join(run.id for run in list_runs(store, *arguments, **options).items)


def test_every_order_holds_across_pages_and_under_a_search(listed):
    assert {sort: listed(0, 3, sort=sort) + listed(3, 3, sort=sort) for sort in get_args(RunOrder)} == ORDERS
    assert listed(0, 10, RunFilter(search="beta"), "-accuracy") == "ad"
