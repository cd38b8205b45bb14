"""One handle on the database, the blobs and the broker. The other modules take it as their first argument."""

from functools import lru_cache

from typing_extensions import Self

from kdrift_core.plan import Planner
from kdrift_store.broker import Broker
from kdrift_store.database import Database
from kdrift_store.settings import Settings
from kdrift_store.storage import open_storage
from kdrift_store.stored import stored_manifest


class Store:
    """Connects, migrates the schema, and creates the folder or the bucket."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_url)
        self.storage = open_storage(settings)
        self.broker = Broker(settings)
        self.planner = lru_cache(maxsize=32)(self._planner)
        """The planner of a revision of a run. A revision never changes, so recent ones are kept."""
        self.database.migrate()
        self.storage.blobs.prepare()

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
