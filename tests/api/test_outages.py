"""What the API answers while something that it depends on is down."""

import socket

import pytest
from pydantic import HttpUrl, SecretStr

from kdrift_store.errors import UnavailableError
from kdrift_store.runs import listing
from tests.api.in_process import api
from tests.store.driver import register


@pytest.fixture
def closed():
    """An address that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_a_run_is_accepted_without_the_broker_and_readyz_names_it(tmp_path, closed, new_run):
    with api(tmp_path, broker_url=f"redis://{closed}/0") as http:
        run_id = register(http.app.state.store, new_run())
        assert http.get(f"/api/v1/runs/{run_id}").json()["jobs"]["queued"] > 0
        assert http.get("/healthz").status_code == 200
        ready = http.get("/readyz")
    assert (ready.status_code, ready.json()["detail"]) == (503, "Not answering: broker.")


def test_a_service_that_cannot_start_names_the_variable(tmp_path, closed):
    with pytest.raises(UnavailableError, match="KDRIFT_DATABASE_URL") as refusal:
        api(tmp_path, database_url=f"postgresql://kdrift:hush@{closed}/kdrift")
    assert "hush" not in str(refusal.value)
    s3 = {"s3_url": HttpUrl(f"http://{closed}"), "s3_access_key": "a", "s3_secret_key": SecretStr("b")}
    with pytest.raises(UnavailableError, match="KDRIFT_S3"):
        api(tmp_path, blob_dir=None, **s3)


@pytest.mark.parametrize(
    ("error", "status", "shown"),
    [(UnavailableError("inner detail"), 503, True), (RuntimeError("inner detail"), 500, False)],
)
def test_a_failure_is_a_problem_that_shows_no_internals(tmp_path, monkeypatch, error, status, shown):
    def fail(*_):
        raise error

    monkeypatch.setattr(listing, "list_runs", fail)
    with api(tmp_path) as http:
        response = http.get("/api/v1/runs")
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert ("inner detail" in response.text) == shown
