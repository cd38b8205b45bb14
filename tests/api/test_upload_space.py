"""An upload that the disk cannot hold is refused, and everything else goes on."""

import hashlib
import shutil
from types import SimpleNamespace

import httpx
import pytest

from kdrift_core.client import Client
from kdrift_core.errors import ServerError
from kdrift_core.run.folder import RunFolder
from kdrift_store.blobs.storage import open_storage
from kdrift_store.disk_space import DiskSpace
from kdrift_store.errors import DiskFullError
from kdrift_store.runs import registration
from kdrift_store.upkeep.garbage import collect
from tests.api.in_process import TOKEN, api
from tests.infra.programs import services, write_secrets
from tests.store.driver import register
from tests.store.upkeep.test_garbage import assert_whole
from tests.support.runs import record_tiny
from tests.support.servers import team_servers

MIB = 2**20


@pytest.fixture
def http(tmp_path, monkeypatch):
    """A server whose store is alone on a disk of 10 MiB."""

    def disk_usage(_):
        used = sum(path.stat().st_size for path in (tmp_path / "store").rglob("*") if path.is_file())
        return SimpleNamespace(total=10 * MIB, free=10 * MIB - used)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    with api(tmp_path) as http:
        yield http


def put(http, data, *, length_known=True):
    address = f"/api/v1/blobs/{hashlib.sha256(data).hexdigest()}"
    return http.put(address, content=data if length_known else iter([data]))


def test_too_large_an_upload_is_refused_before_anything_is_sent(http):
    def ask(size):
        return http.post("/api/v1/blobs/missing", json={"blobs": [], "upload_bytes": size})

    assert ask(8 * MIB).status_code == 200
    refusal = ask(9 * MIB + 1)
    assert refusal.status_code == 413
    assert "9.0 MiB are free beside a reserve of 1.0 MiB" in refusal.json()["detail"]


def test_the_client_sends_no_blob_of_a_run_that_does_not_fit(http, tmp_path, monkeypatch):
    folder = RunFolder(record_tiny(tmp_path / "run", tasks=2))
    size = sum(map(folder.size, folder.read_manifest().blobs()))
    blobs = http.app.state.store.storage.blobs

    def pass_on(request):
        answer = http.request(request.method, str(request.url), headers=dict(request.headers), content=request.read())
        return httpx.Response(answer.status_code, headers=dict(answer.headers), content=answer.content)

    monkeypatch.setattr(Client, "_transport", lambda _: httpx.MockTransport(pass_on))
    with Client("http://localhost", TOKEN) as client:
        monkeypatch.setattr(blobs, "space", lambda: DiskSpace(total=10 * MIB, free=MIB + size - 1))
        with pytest.raises(ServerError, match="no room") as refusal:
            client.upload(folder.path)
        assert (refusal.value.status, list(blobs.entries())) == (413, [])

        monkeypatch.setattr(blobs, "space", lambda: DiskSpace(total=10 * MIB, free=MIB + size))
        assert client.upload(folder.path).stages == 2


def test_compose_starts_a_server_whose_reserve_is_in_use(http, tmp_path, new_run):
    run_id = register(http.app.state.store, new_run())
    http.app.state.store.storage.results.put("a" * 64, bytes(9 * MIB))
    write_secrets(tmp_path / ".env")
    health_check = httpx.URL(services(tmp_path / ".env")["api"]["healthcheck"]["test"][-1])
    with api(tmp_path) as restarted:
        assert restarted.get("/readyz").status_code == 503
        assert restarted.get(health_check.path).status_code == 200
        assert restarted.delete(f"/api/v1/runs/{run_id}").status_code == 204


def test_blobs_stop_at_the_reserve_and_an_admin_frees_them_at_once(http, new_run):
    store = http.app.state.store
    kept, deleted = register(store, new_run()), register(store, new_run())
    assert [put(http, bytes([n]) * 3 * MIB).status_code for n in range(3)] == [204, 204, 507]
    assert put(http, b"x" * 3 * MIB, length_known=False).status_code == 507
    assert put(http, b"a small one").status_code == 204
    assert http.delete(f"/api/v1/runs/{deleted}").status_code == 204

    assert collect(store).bytes == 0
    assert collect(store, grace_seconds=0, spare_pinned=False).bytes > 6 * MIB
    assert put(http, b"x" * 3 * MIB).status_code == 204
    assert_whole(store, kept)


def test_readyz_says_when_the_reserve_is_in_use_and_results_leave_the_rest_to_the_database(http):
    results = http.app.state.store.storage.results
    assert http.get("/readyz").status_code == 200
    results.put("a" * 64, bytes(int(9.5 * MIB)))
    ready = http.get("/readyz")
    assert (ready.status_code, ready.json()["detail"]) == (503, "Out of space: database, blob store.")
    with pytest.raises(DiskFullError):
        results.put("b" * 64, bytes(int(0.4 * MIB)))


def test_freeing_at_once_spares_an_upload_whose_blobs_have_been_checked(http, new_run, monkeypatch):
    store, check_run, collections = http.app.state.store, registration.check_run, []

    def check_and_collect(*arguments):
        check_run(*arguments)
        collections.append(collect(store, grace_seconds=0, spare_pinned=False))

    monkeypatch.setattr(registration, "check_run", check_and_collect)
    assert_whole(store, register(store, new_run()))
    assert [collection.paused for collection in collections] == [True]


def test_minio_tells_its_space_to_its_admin_and_nobody_else(tmp_path):
    settings = team_servers().settings()
    space, disk = open_storage(settings).blobs.space(), DiskSpace.of(tmp_path)
    assert space.free == pytest.approx(disk.free - space.total // 100, rel=0.1)
    assert open_storage(settings.model_copy(update={"s3_access_key": "nobody"})).blobs.space() is None
