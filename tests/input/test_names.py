"""Whatever a run, task, stage or class is called, the command prints it as text, and makes no file of that name."""

import csv
import io
import re
import unicodedata

import pytest

from kdrift_core import Recorder, open_run
from kdrift_core.errors import UsageError
from kdrift_core.planning.planner import Planner
from tests.cli.command import User
from tests.input.made_up import made_up, write
from tests.support.deployment import deployment
from tests.support.runs import TinyNet, fit, task_data

RUN = '=SUM(1,2) ../up/[bold]"x"[/] <b>名前</b> :smile:'
TASKS = ["+1,'задача' & {0} %s #?", "\uff1dA1\x9b31m\x7f\u2028\u202eمهمة"]
SNAPSHOT = " @[link=x]../..\\🙂"
CLASSES = ["-2+3", "<i>[/red]"]
CONFIG = {"=key\x1b[2J\0": "\x1b]0;title\x07\r\n<script>", "ключ": ['"', "\0"]}
SHOWN = [TASKS[0], "\uff1dA1\ufffd31m\ufffd\ufffd\ufffdمهمة"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    model = TinyNet()
    recorder = Recorder(tmp_path_factory.mktemp("named"), scenario="task", name=RUN, config=CONFIG)
    for task, name in enumerate(TASKS):
        train = task_data(task, 120)
        fit(model, *train, range(2 * task, 2 * task + 2))
        recorder.end_task(model, test=task_data(task, 60), train=train, name=name, class_names=CLASSES)
    recorder.snapshot(model, name=SNAPSHOT)
    return recorder.path


@pytest.fixture
def user(tmp_path):
    return User(tmp_path / "deep" / "user")


def shown(done):
    """What a command printed. A terminal obeys none of it."""
    text = done.stdout + done.stderr
    assert {c for c in text if unicodedata.category(c) in ("Cc", "Zl", "Zp") or c == "\u202e"} <= {"\n"}
    return done.stdout


def files(user):
    return {path.name for path in user.folder.parents[1].rglob("*") if user.home not in (path, *path.parents)}


def test_tables(user, run):
    title, _, header, *rows = shown(user.run("metrics", run)).splitlines()
    assert title == f"{RUN} (task-incremental)"
    assert re.split("  +", header) == ["Accuracy, %", *SHOWN]
    assert rows[2].startswith(SNAPSHOT)


def test_csv_holds_no_formula(user, run):
    _, *rows = csv.reader(io.StringIO(shown(user.run("metrics", run, "--csv"))))
    assert {len(row) for row in rows} == {5}
    assert {row[0] for row in rows} == {f"'{RUN}"}
    assert {row[2] for row in rows} == {"", "M1", "M2", f"'{SNAPSHOT}"}
    assert {row[3] for row in rows} == {"", *(f"'{name}" for name in SHOWN)}


def test_a_console_that_lacks_a_script_gets_escapes(user, run):
    user.variables["PYTHONIOENCODING"] = "cp1252"
    assert r"<b>\u540d\u524d</b>" in user.run("metrics", run).stdout


@pytest.mark.full
def test_verdicts_and_default_file_names(user, run):
    assert SHOWN[0] in shown(user.run("diagnose", run, "--task", TASKS[0]))
    assert user.json("repair", run)["tasks"] == TASKS
    assert files(user) - {"repaired.safetensors"} == {"deep", "user"}


@pytest.mark.full
def test_the_default_name_of_a_report(user, run):
    assert shown(user.run("report", run)) == "report.html\n"
    assert files(user) == {"deep", "user", "report.html"}


def test_through_a_server(user, run, tmp_path_factory):
    with deployment("embedded", tmp_path_factory.mktemp("server"), worker=False) as server:
        user.variables |= {"KDRIFT_URL": server.url, "KDRIFT_TOKEN": server.token}
        uploaded = user.json("upload", run)
        assert (uploaded["name"], uploaded["config"]) == (RUN, CONFIG)
        _, row = shown(user.run("runs")).splitlines()
        assert RUN in row
        for name, printed in zip(TASKS, SHOWN, strict=True):
            _, row = shown(user.run("jobs", uploaded["id"], "--analysis", "label_drift", "--task", name)).splitlines()
            assert printed in row
        shown(user.run("download", uploaded["id"]))
        assert RUN in user.run("delete", uploaded["id"], "--yes").stderr
    manifest = open_run(user.folder / uploaded["id"]).manifest
    assert manifest == open_run(run).manifest
    assert files(user) == {"deep", "user", manifest.id, "manifest.json", "blobs", *manifest.blobs()}


@pytest.mark.parametrize("name", ["two\nlines", "\x1b[2J", "\0", "\ud800", "x" * 201])
def test_a_name_that_is_not_one_line_of_text_is_refused(tmp_path, name):
    with pytest.raises(UsageError, match="cannot be recorded: name"):
        Recorder(tmp_path, scenario="task", name=name)


def test_a_name_is_found_however_its_accents_are_composed(tmp_path):
    folder, manifest = made_up(tmp_path, tasks=2)
    manifest["tasks"][1]["name"] = "cafe\u0301"
    assert Planner(write(folder, manifest).read_manifest()).request("label_drift", "caf\u00e9").task == 1
