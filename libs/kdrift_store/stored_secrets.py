"""A data migration that masks credentials in the configs of runs that an earlier release stored unmasked.

It is not an Alembic migration, because it must rewrite manifests in the blob store as well as rows.
"""

import logging
from contextlib import suppress

from sqlalchemy import Connection, select, update

from kdrift_core.errors import InvalidRunError
from kdrift_core.run.config import masked, without_secrets
from kdrift_store.blobs.blob_store import BlobStore
from kdrift_store.blobs.checked_reads import as_stored, stored_manifest
from kdrift_store.db.database import Database
from kdrift_store.db.search import index_run
from kdrift_store.db.tables import runs, server
from kdrift_store.errors import NotFoundError

log = logging.getLogger(__name__)


def hide_stored_secrets(database: Database, manifests: BlobStore, *, owns_store: bool) -> None:
    """Mask the credentials of every run. Once a call has succeeded, later calls do nothing.

    The next call tries again if this one is interrupted, cannot read a manifest, or does not own the blob store.
    """
    with database.read() as connection:
        if connection.scalar(select(server.c.secrets_hidden)):
            return
        run_ids = connection.scalars(select(runs.c.id)).all()
    finished = owns_store
    for run_id in run_ids:
        with database.write() as connection:
            finished &= _hide_in_run(connection, manifests, run_id)
    if owns_store:
        _delete_unmasked(manifests)
    database.compact(runs)
    with database.write() as connection:
        connection.execute(update(server).values(secrets_hidden=finished))


def _hide_in_run(connection: Connection, manifests: BlobStore, run_id: str) -> bool:
    """Mask one run's row and manifest. Returns False if the manifest could not be read."""
    run = connection.execute(select(runs).where(runs.c.id == run_id).with_for_update()).first()
    if run is None:
        return True
    update_run = update(runs).where(runs.c.id == run_id)
    config = without_secrets(run.config)
    if config != run.config:
        connection.execute(update_run.values(config=config))
        index_run(connection, run_id)
        log.warning("The config of run %s held credentials, which every account could read. Revoke them.", run_id)
    try:
        stored = stored_manifest(manifests, run.revision)
    except (NotFoundError, InvalidRunError):
        return False
    hidden = masked(stored)
    if hidden.config != stored.config:
        revision, data = as_stored(hidden)
        manifests.put(revision, data)
        connection.execute(update_run.values(revision=revision))
    return True


def _delete_unmasked(manifests: BlobStore) -> None:
    """Delete every manifest that still holds credentials: old revisions, and the manifests of deleted runs."""
    for entry in list(manifests.entries()):
        with suppress(NotFoundError, InvalidRunError):
            config = stored_manifest(manifests, entry.sha256).config
            if without_secrets(config) != config:
                manifests.delete([entry.sha256])
