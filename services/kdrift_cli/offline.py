"""Shared by the commands that work on a run folder and need no server."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kdrift_cli.output import say
from kdrift_core.errors import NotApplicableError, UsageError

if TYPE_CHECKING:
    from kdrift_core import Run
    from kdrift_core.findings.verdict import Verdict
    from kdrift_core.results import AnalysisName, TypedResult

RunPath = Annotated[Path, typer.Argument(help="A run folder.")]
OutFile = Annotated[Path, typer.Option(dir_okay=False, help="The file to write.")]


def findings(run: "Run", tasks: Sequence[str] = ()) -> Iterator["Verdict"]:
    """The verdict on each task at its worst stage, the most forgotten first. `tasks` limits it to those names."""
    from kdrift_core import analyze
    from kdrift_core.findings.verdict import verdict, worst_stages
    from kdrift_core.results.blame import BLAME
    from kdrift_core.results.predictions import PERFORMANCE
    from kdrift_core.results.recovery import RECOVERY

    manifest = run.manifest
    performance = analyze(run, PERFORMANCE)
    wanted = [manifest.task_index(name) for name in tasks]
    for task, stage in worst_stages(manifest, performance):
        if wanted and task not in wanted:
            continue
        say(f"Examining {manifest.tasks[task].name} at {manifest.stages[stage].name}.")
        recovery = _result_if_applicable(run, RECOVERY, task, stage)
        blame = None
        if recovery is not None and recovery["cause"] != "none":
            blame = _result_if_applicable(run, BLAME, task, stage)
        yield verdict(manifest, performance, task, stage, recovery, blame)


def _result_if_applicable(
    run: "Run", analysis: "AnalysisName[TypedResult]", task: int, stage: int
) -> "TypedResult | None":
    """The result of an analysis, or None if the analysis does not apply to this task and stage."""
    from kdrift_core import analyze

    try:
        return analyze(run, analysis, task, stage)
    except NotApplicableError:
        return None


def refuse_to_overwrite(*paths: Path) -> None:
    """Raise if any of the paths exists. Call this before computing, so that no work is wasted."""
    if taken := [path for path in paths if path.exists()]:
        raise UsageError(f"{taken[0]} exists. Choose another --out, or delete it.")


def write_new(files: Mapping[Path, bytes]) -> None:
    """Write files, unless one of them exists. This checks again, because computing them may have taken minutes."""
    from kdrift_core.base.files import write_atomically

    refuse_to_overwrite(*files)
    for path, data in files.items():
        write_atomically(path, data)
