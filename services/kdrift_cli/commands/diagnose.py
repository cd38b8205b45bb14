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


def _parse_limit(text: str) -> float:
    """Read `0.05`, `5%` or `5` as the fraction 0.05. A bare `1` is ambiguous, and is refused."""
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
    task: Annotated[list[str] | None, typer.Option(help="Only this task, such as T1; may be repeated.")] = None,
    max_forgetting: Annotated[
        float | None,
        typer.Option(
            parser=_parse_limit,
            metavar="X",
            help="A limit such as 0.05 or 5%. Exit with status 1 if the mean forgetting is above it, or is not known.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say what each task lost, when, why, and what to try.

    The most forgotten task comes first. This needs no server.
    """
    from kdrift_core import analyze, open_run
    from kdrift_core.findings.gate import Gate
    from kdrift_core.results import jsonable
    from kdrift_core.results.predictions import PERFORMANCE

    opened = open_run(run)
    performance = analyze(opened, PERFORMANCE)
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
            where = " in that task" if task else ""
            print(f"There is nothing to diagnose{where}: a task can be forgotten only at a stage after its training.")
        if not math.isnan(gate.forgetting):
            print(f"Mean forgetting at the last stage: {percent(gate.forgetting)} points.")
    if max_forgetting is not None:
        judgement = "Failed" if failures else "Passed"
        say(" ".join([f"{judgement}: the limit is {percent(max_forgetting)} points.", *failures]))
    if failures:
        raise typer.Exit(1)


def _paragraph(verdict: "Verdict") -> str:
    """What a task lost, and indented below that the cause, the location and the advice."""
    details = []
    if verdict.cause:
        details.append(f"Cause: {verdict.title.lower()}. {' '.join(verdict.evidence)}")
    if verdict.where:
        details.append(" ".join(verdict.where))
    if verdict.advice:
        details.append(f"Try: {verdict.advice}")
    indented = (textwrap.fill(detail, WIDTH, initial_indent="  ", subsequent_indent="  ") for detail in details)
    return "\n".join([textwrap.fill(verdict.loss, WIDTH), *indented])
