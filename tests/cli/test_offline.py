"""The commands that need no server."""

import csv
import io
import json
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from kdrift_cli.main import app
from kdrift_core import analyze, open_run
from kdrift_core.numerics.metrics import METRICS
from kdrift_train.registry import BENCHMARKS, METHODS, NETWORKS
from kdrift_train.settings import TrainingSettings
from tests.support.runs import record_tiny
from tests.support.servers import free_port


def test_help_lists_every_command_and_loads_nothing_heavy(user):
    user.variables["PYTHONPROFILEIMPORTTIME"] = "1"
    done = user.run("--help")
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "httpx", "uvicorn", "sqlalchemy", "dash", "celery"}
    assert all(
        f"\n  {command.name or command.callback.__name__} " in done.stdout for command in app.registered_commands
    )


def test_the_version_is_printed(user):
    assert user.run("--version").stdout == f"KnowledgeDrift {version('knowledgedrift')}\n"


def test_the_help_of_train_keeps_up_with_the_registry(user):
    text = "".join(user.run("train", "--help").stdout.split())
    fields = TrainingSettings.model_fields
    wanted = [*METHODS, *BENCHMARKS, *NETWORKS, *(f"--{name.replace('_', '-')}" for name in fields)]
    assert [word for word in wanted if word not in text] == []
    manual = (Path(__file__).parents[2] / "docs" / "training.md").read_text().replace("-", "_")
    assert [name for kind in METHODS.values() for name in kind.model_fields if name not in manual] == []


def test_train_records_a_run_and_never_overwrites_one(user):
    command = [
        "train",
        "er-ring",
        "--benchmark",
        "split-mnist-5k",
        "--out",
        "a run",
        "--name",
        "[/bold] mine",
    ]
    done = user.run(*command, "--seed", 3, "--epochs", 2, "--memory-per-class", 5, "-o", "dropout=0.1")
    assert "100%" in done.stderr
    assert "kdrift upload 'a run'" in done.stderr
    manifest = open_run(user.folder / "a run").manifest
    assert (manifest.name, len(manifest.stages)) == ("[/bold] mine", 5)
    assert manifest.config.items() >= {"method": "er-ring", "seed": 3, "epochs": 2, "memory_per_class": 5}.items()
    assert manifest.config["dropout"] == 0.1
    assert "already holds a run" in user.error(*command)


def test_metrics_as_json_are_those_of_analyze(user, small_run):
    printed, result = user.json("metrics", small_run), analyze(open_run(small_run), "performance")
    for name in ["accuracy", *METRICS]:
        np.testing.assert_array_equal(np.array(printed[name], dtype=float), result[name])
    assert (printed["tasks"], printed["stages"]) == (["T1", "T2"], ["M1", "M2"])
    assert printed["forward_transfer"] is None
    assert "accuracy_given_task" not in printed


def test_metrics_keep_names_as_text_in_tables_and_csv(user, tmp_path):
    path = record_tiny(tmp_path / "run", tasks=2, scenario="class")
    manifest = json.loads((path / "manifest.json").read_text())
    manifest["name"], manifest["tasks"][0]["name"], manifest["stages"][1]["name"] = (
        "=1+1",
        "[/b]:cat:",
        "@M\x9b",
    )
    (path / "manifest.json").write_text(json.dumps(manifest))
    result = analyze(open_run(path), "performance")

    table = user.run("metrics", path).stdout
    assert table.count("[/b]:cat:") == 2
    assert "\x9b" not in table
    lines = [line.split() for line in table.splitlines()]
    assert ["M1", f"{100 * result['accuracy'][0, 0]:.2f}", "-"] in lines
    assert all(metric.title in table and metric.definition in table for metric in METRICS.values())

    rows = list(csv.DictReader(io.StringIO(user.run("metrics", path, "--csv").stdout)))
    assert {row["run"] for row in rows} == {"'=1+1"}
    values = {(row["metric"], row["stage"], row["task"]): row["value"] for row in rows}
    assert float(values["bwt", "", ""]) == result["bwt"] < 0
    assert values["forward_transfer", "", ""] == ""
    assert float(values["accuracy_given_task", "'@M\ufffd", "T2"]) == result["accuracy_given_task"][1, 1]


def test_metrics_of_a_damaged_run_name_the_cause(user, small_run, tmp_path):
    path = shutil.copytree(small_run, tmp_path / "run")
    blob = open_run(path).manifest.tasks[0].test.labels
    (path / "blobs" / blob).unlink()
    assert blob[:12] in user.error("metrics", path)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["metrics", "[/nowhere]"], 1, "[/nowhere] is not a run: it does not exist"),
        (["metrics", __file__], 1, "it is a file. Give a run's folder; `kdrift import`"),
        (["wait", "runs/mien"], 1, "mien is not a run"),
        (["metrics", ".", "--json", "--csv"], 2, "choose one"),
        (["runs"], 1, "No server is known"),
        (["token"], 1, "No server is known"),
        (["admin", "tokens", "list"], 1, "has never run"),
        (["serve", "api"], 1, "KDRIFT_DATABASE_URL"),
        (["serve", "worker"], 1, "KDRIFT_DATABASE_URL"),
        (["serve", "dashboard"], 2, "KDRIFT_API_URL"),
        (["up", "--port", "70000"], 2, "--port"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(user, arguments, status, message):
    done = user.run(*arguments, status=status)
    assert message in done.stderr
    assert done.stdout == ""


def test_a_server_that_is_down_is_named(user):
    url = f"http://127.0.0.1:{free_port()}"
    user.variables |= {"KDRIFT_URL": url, "KDRIFT_TOKEN": "anything"}
    assert f"No answer from {url}" in user.error("runs")


@pytest.mark.parametrize(
    ("package", "arguments", "extra"),
    [
        ("uvicorn", ["up", "--port", "0"], "server"),
        ("torchvision", ["train", "sgd", "--benchmark", "split-mnist-5k", "--out", "run"], "train"),
    ],
)
def test_a_missing_extra_is_installed_from_the_checkout(user, tmp_path, package, arguments, extra):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{package!r}] = None")
    user.variables["PYTHONPATH"] = str(tmp_path)
    message = user.error(*arguments)
    assert package in message
    assert f'pip install ".[{extra}]"' in message
