"""`kdrift diagnose`."""

import math
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from kdrift_cli.offline import RunPath, findings
from kdrift_cli.output import AsJson, percent, print_json, printable, say

if TYPE_CHECKING:
    from kdrift_core.findings.verdict import Verdict

WIDTH = 100


def _limit(text: str) -> float:
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    if text.strip() == "1":
        raise typer.BadParameter("1 may be a fraction or one point: give 1% or 100%")
    if not 0 <= value <= 100:
        raise typer.BadParameter("give a fraction such as 0.05, or points such as 5%")
    return value / 100 if "%" in text or value > 1 else value


def diagnose(
    run: RunPath,
    task: Annotated[list[str] | None, typer.Option(help="Only this task, such as T1. It may be repeated.")] = None,
    max_forgetting: Annotated[
        float | None,
        typer.Option(
            parser=_limit,
            metavar="X",
            help="Exit 1 unless the mean forgetting is known to be at most this: 0.05, or 5%.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say what each task lost, when, why, and what to try.

    The worst task comes first. It needs no server.
    """
    from kdrift_core import analyze, open_run
    from kdrift_core.findings.gate import Gate
    from kdrift_core.results import jsonable

    opened = open_run(run)
    performance = analyze(opened, "performance")
    gate = Gate(opened.manifest, performance, task or ())
    found = []
    for verdict in findings(opened, task or ()):
        found.append(jsonable(asdict(verdict)))
        if not as_json:
            print(printable(_paragraph(verdict)), end="\n\n", flush=True)
    failures = [] if max_forgetting is None else gate.failures(max_forgetting)
    if as_json:
        summary = jsonable({"final_accuracy": performance["final_accuracy"], "forgetting": gate.forgetting})
        outcome = {"passed": not failures, "failures": failures}
        print_json({"name": opened.manifest.name, **summary, **outcome, "tasks": found})
    else:
        if not found:
            print(f"There is nothing to diagnose{' in that task' * bool(task)}: it takes a stage after a task's own.")
        if not math.isnan(gate.forgetting):
            print(f"Mean forgetting at the last stage: {percent(gate.forgetting)} points.")
    if max_forgetting is not None:
        limit = f"{'Failed' if failures else 'Passed'}: the limit is {percent(max_forgetting)} points."
        say(" ".join([limit, *failures]))
    if failures:
        raise typer.Exit(1)


def _paragraph(verdict: "Verdict") -> str:
    cause = [f"Cause: {verdict.title.lower()}. {' '.join(verdict.evidence)}"] if verdict.cause else []
    lines = [*cause, " ".join(verdict.where), verdict.advice and f"Try: {verdict.advice}"]
    indented = (textwrap.fill(line, WIDTH, initial_indent="  ", subsequent_indent="  ") for line in lines if line)
    return "\n".join([textwrap.fill(verdict.loss, WIDTH), *indented])
