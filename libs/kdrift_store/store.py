"""One handle on the database, the blobs and the broker. The other modules take it as their first argument."""

import logging
from functools import lru_cache

from typing_extensions import Self

from kdrift_core.planning.planner import Planner
from kdrift_store.blobs.checked_reads import stored_manifest
from kdrift_store.blobs.ownership import UNPROVEN, claim_store
from kdrift_store.blobs.storage import open_storage
from kdrift_store.broker import Broker
from kdrift_store.db.database import Database
from kdrift_store.settings import Settings
from kdrift_store.stored_secrets import hide_stored_secrets

log = logging.getLogger(__name__)


class Store:
    """Connects, migrates, and creates the folder or the bucket. It refuses a blob store of another database."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_url)
        self.storage = open_storage(settings)
        self.broker = Broker(settings)
        self.planner = lru_cache(maxsize=32)(self._planner)
        """The planner of a revision of a run. A revision never changes, so recent ones are kept."""
        try:
            self._open()
        except BaseException:
            # Or SQLite would leave a `-wal` file, which belongs to no database that is put in this one's place.
            self.close()
            raise

    def _open(self) -> None:
        self.database.migrate()
        self.storage.blobs.prepare()
        own_store = claim_store(self.database, self.storage)
        if not own_store:
            log.warning(UNPROVEN.format(place=self.storage.blobs.place))
        hide_stored_secrets(self.database, self.storage.manifests, own_store=own_store)
        self.database.checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections."""
        self.database.close()
        self.broker.close()

    def _planner(self, revision: str) -> Planner:
        return Planner(stored_manifest(self.storage.manifests, revision))
