"""`kdrift import`."""

import shlex
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Annotated, Any

import typer

from kdrift_cli.output import say
from kdrift_core.errors import RecordingWarning, UsageError


def import_checkpoints(
    checkpoints: Annotated[list[Path], typer.Argument(help="One for each task, or the folder that holds them.")],
    build: Annotated[str, typer.Option(help="Your function that returns (model, tasks), as file.py:name.")],
    scenario: Annotated[str, typer.Option(help="task, class or domain.")],
    out: Annotated[Path, typer.Option(file_okay=False, help="The folder for the run.")],
    name: Annotated[str | None, typer.Option(help="The run's name in the dashboard.")] = None,
    task_head: Annotated[str | None, typer.Option(help="A submodule that training replaced for each task.")] = None,
    all_columns: Annotated[bool, typer.Option("--all-columns", help="Predict among unseen classes too.")] = False,
    prefix: Annotated[str | None, typer.Option(help="Of the model's keys, if a file holds several models.")] = None,
    keep: Annotated[list[str] | None, typer.Option(help="Keys that keep the built model's values.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(help="Keys in the files that the model does not use.")] = None,
    as_listed: Annotated[bool, typer.Option("--as-listed", help="Take the files in the order given.")] = False,
) -> None:
    """Make a run from the checkpoints of a finished training. No code in them is run."""
    from kdrift_core.importing.importer import import_run

    options: dict[str, Any] = {"scenario": scenario, "name": name, "task_head": task_head, "all_columns": all_columns}
    options |= {"prefix": prefix, "keep": keep or (), "ignore": ignore or (), "as_listed": as_listed}
    function = _function(build)

    def build_with_warnings() -> Any:
        built = function()
        _show_warnings()
        return built

    def announce_stage(line: str) -> None:
        say(line)
        _show_warnings()

    with warnings.catch_warnings():
        import_run(checkpoints, build_with_warnings, out, report=announce_stage, **options)
    folder = shlex.quote(str(out))
    say(f"Imported. Compare `kdrift metrics {folder}` with your own figures, then `kdrift upload {folder}`.")


def _show_warnings() -> None:
    """Call it after the user's code has run. Training code often silences or redirects all warnings."""
    warnings.simplefilter("default", RecordingWarning)
    warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")


def _function(reference: str) -> Callable[[], Any]:
    """The user's own function, from a file or a module, with the imports that a script there would have."""
    source, _, name = reference.rpartition(":") if ":" in reference else (reference, "", "build")
    file = Path(source).expanduser()
    if file.suffix == ".py" and not file.is_file():
        raise UsageError(f"{file} does not exist. Give --build as file.py:function.")
    sys.path[:0] = [str(file.absolute().parent), str(Path.cwd())]
    sys.argv = [source]
    if file.suffix == ".py":
        spec = spec_from_file_location("kdrift_build", file)
        assert spec is not None and spec.loader is not None
        sys.modules[spec.name] = module = module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = import_module(source)
    names = vars(module)
    if not callable(names.get(name)):
        raise UsageError(f"{source} has no function {name!r}. Give --build as file.py:function.")
    return names[name]
