"""`kdrift admin backup`, `restore`, `collect` and `adopt`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kdrift_cli.output import AsJson, print_json, progress_bar, say
from kdrift_cli.server_store import open_store, server_settings
from kdrift_core.base.extras import needs_extra

if TYPE_CHECKING:
    from kdrift_store.upkeep.archive import BackupIndex

Folder = Annotated[Path, typer.Argument(help="The backup folder.")]


@needs_extra("server")
def backup(folder: Folder, as_json: AsJson = False) -> None:
    """Back the server up, while it runs.

    Later backups into the same folder copy only what is new.
    """
    from kdrift_store.upkeep import backup as backups

    with open_store() as store, progress_bar("Backing up") as progress:
        index = backups.backup(store, folder, progress)
    _print_summary("Made", index, as_json)


@needs_extra("server")
def restore(
    folder: Folder,
    name: Annotated[
        str | None, typer.Option(help="Which of the folder's backups to restore. The default is the newest.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Restore a backup into a server that holds no runs."""
    from kdrift_store.upkeep import backup as backups

    with open_store() as store, progress_bar("Restoring") as progress:
        index = backups.restore(store, folder, name, progress)
    _print_summary("Restored", index, as_json)


@needs_extra("server")
def collect(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count what would be deleted, and delete nothing.")
    ] = False,
    now: Annotated[
        bool,
        typer.Option(
            "--now", help="Also delete the files of recent and unfinished uploads, which must then start again."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Delete the blobs, manifests and results that no run needs.

    Workers do this every hour.
    """
    from kdrift_store.blobs.blob_store import KINDS
    from kdrift_store.runs import pins
    from kdrift_store.upkeep import garbage

    with open_store() as store:
        grace = 0 if now else garbage.GRACE_SECONDS
        found = garbage.collect(store, grace_seconds=grace, spare_pinned=not now, dry_run=dry_run)
    counts = {kind: found.objects[kind] for kind in KINDS}
    if as_json:
        print_json({**counts, "bytes": found.bytes, "paused": found.paused, "dry_run": dry_run})
        return
    listed = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
    print(f"{'Would delete' if dry_run else 'Deleted'} {listed}: {found.bytes / 2**20:,.1f} MiB.")
    if found.paused:
        say("A backup, a restore or the last step of an upload is running. Repeat this when it has ended.")
    elif not now:
        say(f"What an upload has used in the last {pins.PIN_SECONDS // 3600} hours is spared, unless you add --now.")


@needs_extra("server")
def adopt(yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False) -> None:
    """Let this database take over a blob store.

    Use this when the database that the blob store belonged to is lost.
    """
    from kdrift_store.blobs.ownership import count_manifests, mark_store
    from kdrift_store.blobs.storage import open_storage
    from kdrift_store.db.database import Database

    with server_settings() as settings, closing(Database(settings.database_url)) as database:
        storage = open_storage(settings)
        database.migrate()
        storage.blobs.prepare()
        _, unknown = count_manifests(database, storage)
        say(
            f"{storage.blobs.place} holds {unknown:,} upload(s) that this database does not know. "
            "If it takes over the store, their files will be deleted, and no other database can use the store."
        )
        if not yes:
            typer.confirm("Go on?", abort=True, err=True)
        mark_store(database, storage)
    say("The blob store now belongs to this database.")


def _print_summary(verb: str, index: "BackupIndex", as_json: bool) -> None:
    counts = {"runs": index.runs, **{kind: len(index.objects[kind]) for kind in ("blobs", "results")}}
    if as_json:
        print_json({"name": index.name, **counts})
    else:
        listed = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        print(f"{verb} the backup {index.name}: {listed}.")
