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
    """Print a run's accuracy matrix and its forgetting metrics. It needs no server."""
    if as_json and as_csv:
        raise typer.BadParameter("choose one of --json and --csv")
    report = _measure(run)
    if report["diverged"]:
        say(f"These stages diverged, and have no accuracy: {', '.join(report['diverged'])}.")
    (print_json if as_json else _print_csv if as_csv else _print_tables)(report)


def _measure(path: Path) -> Report:
    from kdrift_core import analyze, open_run
    from kdrift_core.numerics.metrics import METRICS
    from kdrift_core.results import jsonable

    run = open_run(path)
    manifest, result = run.manifest, jsonable(analyze(run, "performance"))
    stages = [stage.name for stage in manifest.stages]
    return {
        "name": manifest.name,
        "scenario": manifest.scenario,
        "tasks": [task.name for task in manifest.tasks],
        "stages": stages,
        "diverged": [name for name, diverged in zip(stages, result["diverged"], strict=True) if diverged],
        **{name: result[name] for name in (MATRICES if manifest.scenario == "class" else ["accuracy"])},
        **{name: result[name] for name in METRICS},
    }


def _print_tables(report: Report) -> None:
    from kdrift_core.numerics.metrics import METRICS

    print(printable(f"{report['name']} ({report['scenario']}-incremental)"), end="\n\n")
    for matrix in filter(report.__contains__, MATRICES):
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
        for matrix in filter(report.__contains__, MATRICES)
        for stage, values in zip(report["stages"], report[matrix], strict=True)
        for task, value in zip(report["tasks"], values, strict=True)
    ]
    print_csv([["run", "metric", "stage", "task", "value"], *scalars, *cells])
