"""`kdrift metrics`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kdrift_cli.offline import RunPath
from kdrift_cli.output import AsJson, percent, print_csv, print_json, print_table, printable, say

MATRICES = {"accuracy": "Accuracy", "accuracy_given_task": "Accuracy given the task"}
Report = dict[str, Any]
"""What `--json` prints."""


def metrics(
    run: RunPath,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, one value a row.")] = False,
) -> None:
    """Print a run's accuracy matrix and forgetting metrics.

    This needs no server.
    """
    if as_json and as_csv:
        raise typer.BadParameter("choose one of --json and --csv")
    report = _measure(run)
    if report["diverged"]:
        say(f"These stages diverged, and have no accuracy: {', '.join(report['diverged'])}.")
    if as_json:
        print_json(report)
    elif as_csv:
        _print_csv(report)
    else:
        _print_tables(report)


def _measure(path: Path) -> Report:
    from kdrift_core import analyze, open_run
    from kdrift_core.numerics.metrics import METRICS
    from kdrift_core.results import jsonable
    from kdrift_core.results.predictions import PERFORMANCE

    run = open_run(path)
    manifest = run.manifest
    performance = analyze(run, PERFORMANCE)
    stages = [stage.name for stage in manifest.stages]
    report: Report = {
        "name": manifest.name,
        "scenario": manifest.scenario,
        "tasks": [task.name for task in manifest.tasks],
        "stages": stages,
        "diverged": [name for name, diverged in zip(stages, performance["diverged"], strict=True) if diverged],
        "accuracy": performance["accuracy"],
    }
    if manifest.scenario == "class":
        report["accuracy_given_task"] = performance["accuracy_given_task"]
    for name in METRICS:
        report[name] = performance[name]
    return jsonable(report)


def _matrices(report: Report) -> list[str]:
    """The keys of the accuracy matrices that the report holds."""
    return [matrix for matrix in MATRICES if matrix in report]


def _print_tables(report: Report) -> None:
    from kdrift_core.numerics.metrics import METRICS

    print(printable(f"{report['name']} ({report['scenario']}-incremental)"), end="\n\n")
    for matrix in _matrices(report):
        rows = zip(report["stages"], report[matrix], strict=True)
        print_table(
            [f"{MATRICES[matrix]}, %", *report["tasks"]],
            ([stage, *map(percent, values)] for stage, values in rows),
            numbers=range(1, len(report["tasks"]) + 1),
        )
        print()
    print_table(
        ["Metric", "%", "Definition"],
        ([metric.title, percent(report[name]), metric.definition] for name, metric in METRICS.items()),
        numbers=[1],
    )


def _print_csv(report: Report) -> None:
    from kdrift_core.numerics.metrics import METRICS

    scalars = [[report["name"], name, None, None, report[name]] for name in METRICS]
    cells = [
        [report["name"], matrix, stage, task, value]
        for matrix in _matrices(report)
        for stage, values in zip(report["stages"], report[matrix], strict=True)
        for task, value in zip(report["tasks"], values, strict=True)
    ]
    print_csv([["run", "metric", "stage", "task", "value"], *scalars, *cells])
