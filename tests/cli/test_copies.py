"""Folders that share an id, edited manifests, and downloads over what is there."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from kdrift_core import Recorder, open_run
from kdrift_core.errors import UsageError
from kdrift_core.run.folder import RunFolder
from tests.support.deployment import deployment
from tests.support.runs import TinyNet, fit, record_tiny, task_data

IDS = (f"{number:016x}" for number in itertools.count(1))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with deployment("embedded", tmp_path_factory.mktemp("server"), worker=False) as server:
        yield server


@pytest.fixture
def client(server, user):
    user.variables |= {"KDRIFT_URL": server.url, "KDRIFT_TOKEN": server.token}
    with server.client() as client:
        yield client
        for run in client.runs():
            client.delete(run.id)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return record_tiny(tmp_path_factory.mktemp("recorded") / "run")


@pytest.fixture
def copy(recorded, tmp_path):
    """Makes folders of one id. From the second task on, each `way` has weights of its own."""
    shared_id = next(IDS)

    def make(name, tasks, way=0):
        folder = RunFolder(shutil.copytree(recorded, tmp_path / name, dirs_exist_ok=True))
        whole = folder.read_manifest()
        stages = whole.stages[:tasks]
        if way:
            stages[1] = stages[1].model_copy(update={"weights": whole.stages[2 * way - 2].weights})
        changes = {"id": shared_id, "name": name, "tasks": whole.tasks[:tasks], "stages": stages}
        folder.write_manifest(whole.model_copy(update=changes))
        return folder

    return make


def stored(client):
    return {run.name: run.stages for run in client.runs()}


def test_each_copy_is_a_run_of_its_own_that_later_uploads_find_again(client, copy):
    a, b, c = (client.upload(copy(name, 2, way).path) for way, name in enumerate("abc"))
    assert len({a.id, b.id, c.id}) == 3
    assert client.upload(copy("b", 2, 1).path).id == b.id
    client.delete(a.id)
    grown = copy("b", 3, 1)
    assert client.upload(grown.path).id == b.id
    assert grown.read_manifest().id == a.id, "the folder is only read"
    assert client.manifest(b.id).stages == grown.read_manifest().stages
    assert stored(client) == {"b": 3, "c": 2}


@pytest.mark.filterwarnings("ignore::kdrift_core.errors.RecordingWarning")
def test_a_folder_and_its_copy_are_two_runs_once_each_is_resumed(client, user, tmp_path):
    def record(folder, task):
        data = task_data(task, 40)
        fit(model, *data, steps=2)
        Recorder(folder, scenario="task", resume=True).end_task(model, test=data, train=data)

    model = TinyNet()
    record(tmp_path / "a", 0)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    folders = [tmp_path / "a", tmp_path / "b"]
    for folder in folders:
        record(folder, 1)
        assert client.upload(folder).id == RunFolder(folder).read_manifest().id
    assert stored(client) == {"a": 2, "b": 2}
    assert [row["experiment"] for row in user.json("compare", *folders)] == ["a", "b"]
    user.run("delete", tmp_path / "b", "--yes")
    assert stored(client) == {"a": 2}


def test_copies_that_are_uploaded_at_once_all_arrive(client, copy):
    folders = [copy(name, 2, way).path for way, name in enumerate("abc")]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(client.upload, folders))
    assert stored(client) == {"a": 2, "b": 2, "c": 2}


def test_an_edited_name_and_config_take_effect_and_are_reported(client, user, copy):
    folder = copy("a", 2)
    run = client.upload(folder.path)
    folder.write_manifest(folder.read_manifest().model_copy(update={"name": "better", "config": {"rate": 1}}))
    assert "Its name was a. Its config has changed." in user.run("upload", folder.path).stderr
    assert (client.run(run.id).name, client.run(run.id).config) == ("better", {"rate": 1})


def test_a_folder_never_stands_for_the_run_of_another(client, user, copy):
    a, b, stale = copy("a", 2).path, copy("b", 2, 1).path, copy("stale", 1).path
    first = client.upload(a).id
    assert "no run with the history" in user.error("delete", b, "--yes")
    assert "a run of its own" in user.run("upload", b).stderr
    assert f"holds more than {stale}" in user.error("delete", stale, "--yes")
    assert "earlier copy of" in user.run("upload", stale, "--notes", "old").stderr
    assert [run.notes for run in client.runs()] == ["", ""]
    assert stored(client) == {"a": 2, "b": 2}
    user.run("delete", b, "--yes")
    assert stored(client) == {"a": 2}

    copy("a", 3)
    assert f"give its id: {first}" in user.error("cancel", "--run", a)
    assert {job["run_id"] for job in user.json("jobs", a)} == {first}


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-4], lambda data: data[:-1] + bytes([data[-1] ^ 1])], ids=["cut off", "same size"]
)
def test_a_download_mends_blobs_and_manifest_also_of_a_branch(client, copy, damage):
    client.upload(copy("a", 2).path)
    folder = copy("b", 2, 1)
    run = client.upload(folder.path)
    blob = folder.blob_path(folder.read_manifest().stages[0].logits)
    whole = blob.read_bytes()
    blob.write_bytes(damage(whole))
    client.download(run.id, folder.path)
    assert blob.read_bytes() == whole

    fresh = RunFolder(folder.path.with_name("fresh"))
    client.download(run.id, fresh.path)
    fresh.manifest_path.write_bytes(damage(fresh.manifest_path.read_bytes()))
    client.download(run.id, fresh.path)
    assert fresh.read_manifest() == client.manifest(run.id)


def test_a_download_replaces_nothing_that_the_server_lacks(client, copy):
    run = client.upload(copy("a", 2).path)
    unreadable = copy("unreadable", 3)
    unreadable.manifest_path.write_text("{")
    for folder, reason in [(copy("b", 2, 1), "another run"), (copy("c", 3), "more of"), (unreadable, "unreadable")]:
        before = folder.manifest_path.read_bytes()
        with pytest.raises(UsageError, match=reason):
            client.download(run.id, folder.path)
        assert folder.manifest_path.read_bytes() == before


def test_a_download_by_id_catches_up_in_its_own_folder(client, user, copy):
    run = client.upload(copy("a", 1).path)
    client.download(run.id, user.folder / run.id)
    client.upload(copy("a", 2).path)
    user.run("download", run.id)
    assert len(RunFolder(user.folder / run.id).read_manifest().stages) == 2


def test_compare_has_a_row_for_each_history(user, copy):
    a, b = copy("a", 2), copy("b", 2)
    manifest = b.read_manifest()
    first, second = manifest.stages
    b.write_manifest(manifest.model_copy(update={"stages": [first, second.model_copy(update={"name": "other"})]}))
    twin = shutil.copytree(a.path, a.path.with_name("twin"))
    rows = user.json("compare", a.path, b.path, twin)
    assert [(row["experiment"], row["seeds"]) for row in rows] == [("a", 1), ("b", 1)]


def test_credentials_in_an_old_folder_reach_no_report_and_no_comparison(user, copy):
    folders = [copy("a", 2), copy("b", 3)]
    for rate, folder in enumerate(folders):
        config = {"rate": rate, "hub_token": f"MADEUP{rate}", "database": f"postgresql://u:MADEUP{rate}@h/db"}
        folder.write_manifest(
            folder.read_manifest().model_copy(update={"name": "sgd", "id": next(IDS), "config": config})
        )
    a, b = (folder.path for folder in folders)
    assert open_run(a).manifest.config == {"rate": 0, "hub_token": "***", "database": "postgresql://u:***@h/db"}
    compared = user.run("compare", a, b, "--json").stdout
    assert "rate=1" in compared
    user.run("report", a, "--out", "report.html")
    report = (user.folder / "report.html").read_text()
    assert "hub_token" in report
    assert "MADEUP" not in compared + report
