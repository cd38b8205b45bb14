"""What the commands share that work on a run folder, with no server."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kdrift_cli.output import say
from kdrift_core.errors import NotApplicableError, UsageError

if TYPE_CHECKING:
    from kdrift_core import Run
    from kdrift_core.findings.verdict import Verdict

RunPath = Annotated[Path, typer.Argument(help="A run folder.")]
OutFile = Annotated[Path, typer.Option(dir_okay=False, help="The file to write.")]


def findings(run: "Run", tasks: Sequence[str] = ()) -> Iterator["Verdict"]:
    """The verdict on each task at its worst stage, or on those named, the most forgotten first."""
    from kdrift_core import analyze
    from kdrift_core.findings.verdict import verdict, worst_stages

    manifest, performance = run.manifest, analyze(run, "performance")
    wanted = [manifest.task_index(name) for name in tasks]
    for task, stage in worst_stages(manifest, performance):
        if not wanted or task in wanted:
            say(f"Examining {manifest.tasks[task].name} at {manifest.stages[stage].name}.")
            recovery = _result_if_any(run, "recovery", task, stage)
            blame = _result_if_any(run, "blame", task, stage) if recovery and recovery["cause"] != "none" else None
            yield verdict(manifest, performance, task, stage, recovery, blame)


def _result_if_any(run: "Run", analysis: str, task: int, stage: int) -> dict[str, Any] | None:
    """An analysis, or None where it does not apply."""
    from kdrift_core import analyze

    try:
        return analyze(run, analysis, task, stage)
    except NotApplicableError:
        return None


def refuse_to_overwrite(*paths: Path) -> None:
    """Raise if one of these exists. Call it before the work, so that none is wasted."""
    if taken := [path for path in paths if path.exists()]:
        raise UsageError(f"{taken[0]} exists. Choose another --out, or delete it.")


def write_new(files: Mapping[Path, bytes]) -> None:
    """Write files that do not exist. Minutes may have passed since the first look."""
    from kdrift_core.base.files import write_atomically

    refuse_to_overwrite(*files)
    for path, data in files.items():
        write_atomically(path, data)
