"""`kdrift upload`, `runs`, `edit`, `download` and `delete`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kdrift_cli.output import AsJson, percent, print_json, print_table, printable, say
from kdrift_cli.waiting import report_failures, upload_with_progress, wait_with_progress
from kdrift_core.errors import UsageError

if TYPE_CHECKING:
    from kdrift_core.client import Client
    from kdrift_core.schemas import RunInfo

RunId = Annotated[str, typer.Argument(help="A run's id, from `kdrift runs`.")]
Project = Annotated[str | None, typer.Option(help="The project that the run belongs to.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", help="A tag to add; may be repeated.")]
Notes = Annotated[str | None, typer.Option(help="Text to keep with the run, in place of its notes so far.")]


def connect() -> "Client":
    """A client of the server that the user is logged in to."""
    from kdrift_core.client import Client

    return Client()


def upload(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    wait: Annotated[bool, typer.Option("--wait", help="Go on as `kdrift wait` does.")] = False,
    project: Project = None,
    tags: Tags = None,
    notes: Notes = None,
    as_json: AsJson = False,
) -> None:
    """Send a run to the server, and queue its analyses. A repeated upload sends only what is new."""
    with connect() as client:
        info = upload_with_progress(client, run)
        say(f"Uploaded {info.name} as {info.id}.")
        if tags or project is not None or notes is not None:
            info = client.edit(info.id, project=project, tags=[*info.tags, *(tags or [])], notes=notes)
        if not as_json:
            print(client.link(info.id), flush=True)
        if wait:
            info = wait_with_progress(client, info.id)
        if as_json:
            print_json(run_as_json(client, info))
        if wait and report_failures(client, [info]):
            raise typer.Exit(1)


def runs(
    words: Annotated[list[str] | None, typer.Argument(help="Words to find in name, labels or configuration.")] = None,
    owner: Annotated[str, typer.Option(help="Only this user's.")] = "",
    project: Annotated[str, typer.Option(help="Only this project's.")] = "",
    tag: Annotated[str, typer.Option(help="Only those with this tag.")] = "",
    as_json: AsJson = False,
) -> None:
    """List the server's runs, newest first."""
    with connect() as client:
        found = client.runs(search=" ".join(words or []), owner=owner, project=project, tag=tag)
    if as_json:
        print_json([run_as_json(client, run) for run in found])
    elif found:
        header = ["Id", "Name", "Scenario", "Tasks", "Accuracy, %", "Forgetting, %", "Jobs", "Owner", "Project", "Tags"]
        print_table(header, map(_row, found), numbers=[3, 4, 5])
    elif words or owner or project or tag:
        say("No run matches.")
    else:
        say(f"{client.url} has no runs. Send one with `kdrift upload RUN`.")


def edit(
    run_id: RunId,
    project: Project = None,
    tags: Tags = None,
    untag: Annotated[list[str] | None, typer.Option(help="A tag to remove; may be repeated.")] = None,
    notes: Notes = None,
    owner: Annotated[str | None, typer.Option(help="The user to hand the run to.")] = None,
    as_json: AsJson = False,
) -> None:
    """Change a run's project, tags, notes or owner, and print them."""
    with connect() as client:
        info = client.run(run_id)
        if unknown := set(untag or []) - set(info.tags):
            raise UsageError(f"The run has no tag {min(unknown)!r}. Its tags: {', '.join(info.tags) or 'none'}.")
        if tags or untag or (project, notes, owner) != (None, None, None):
            kept = [tag for tag in [*info.tags, *(tags or [])] if tag not in (untag or [])]
            info = client.edit(run_id, project=project, tags=kept, notes=notes, owner=owner)
    if as_json:
        print_json(run_as_json(client, info))
    else:
        labels = [info.name, info.owner, info.project, ", ".join(info.tags), info.notes]
        print_table(["Name", "Owner", "Project", "Tags", "Notes"], [labels])


def download(
    run_id: RunId,
    folder: Annotated[Path | None, typer.Argument(file_okay=False, help="By default, the run's id.")] = None,
) -> None:
    """Write a stored run as a run folder. A download that was cut off resumes."""
    folder = folder or Path(run_id)
    with connect() as client:
        client.download(run_id, folder)
    say(f"Downloaded to {folder}")


def delete(run_id: RunId, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False) -> None:
    """Delete a run and its jobs from the server."""
    with connect() as client:
        name = client.run(run_id).name
        if not yes:
            typer.confirm(printable(f"Delete {name} from {client.url}?"), abort=True, err=True)
        client.delete(run_id)
    say(f"Deleted {name}.")


def run_as_json(client: "Client", run: "RunInfo") -> dict[str, object]:
    """What the API says of a run, and its address in the dashboard."""
    return run.model_dump(mode="json") | {"url": client.link(run.id)}


def _row(run: "RunInfo") -> list[object]:
    jobs = ", ".join(f"{count} {state}" for state, count in run.jobs if count)
    scores = (percent(run.metrics.get(name)) for name in ("final_accuracy", "forgetting"))
    return [run.id, run.name, run.scenario, run.tasks, *scores, jobs, run.owner, run.project, ", ".join(run.tags)]
