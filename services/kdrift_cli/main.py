"""The list of commands, and how an error reaches the user."""

import io
import sys
from typing import Annotated

import typer

from kdrift_cli.commands import (
    admin,
    compare,
    demo,
    diagnose,
    importing,
    jobs,
    login,
    metrics,
    repair,
    report,
    runs,
    serve,
    tokens,
    train,
    up,
)
from kdrift_cli.output import say
from kdrift_core.errors import KdriftError

app = typer.Typer(
    help="KnowledgeDrift shows when a network forgot, what it forgot and why. Start with `kdrift demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    demo.demo,
    up.up,
    train.train,
    metrics.metrics,
    compare.compare,
    diagnose.diagnose,
    repair.repair,
    report.report,
    login.login,
    login.token,
    runs.upload,
    runs.runs,
    runs.edit,
    runs.download,
    runs.delete,
    jobs.wait,
    jobs.jobs,
    jobs.queue,
    jobs.request,
    jobs.cancel,
    jobs.retry,
):
    app.command()(command)
app.command("import")(importing.import_checkpoints)
app.add_typer(tokens.app, name="tokens")
app.add_typer(serve.app, name="serve")
app.add_typer(admin.app, name="admin")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"KnowledgeDrift {version('knowledgedrift')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line. What a user can put right is printed without a traceback, and exits 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows has a legacy code page, which lacks most scripts.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="kdrift")
    except (KdriftError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(1)
