"""The Celery broker, on Redis or in a folder.

A message names no job: it only wakes a worker, which then takes jobs from the database. So losing one is harmless.
"""

import logging
import time
import uuid
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any

from celery import Celery
from kombu.exceptions import KombuError
from kombu.transport import filesystem
from kombu.utils.json import dumps, loads
from redis import RedisError

from kdrift_core.base.files import write_atomically
from kdrift_store.errors import UnavailableError
from kdrift_store.settings import FOLDER_BROKER, Settings

WAKE_TASK = "kdrift.wake"
_FAILURES = (KombuError, RedisError, OSError)
log = logging.getLogger(__name__)


class _FolderChannel(filesystem.Channel):
    # Kombu creates the file of a message or an exchange table before it fills it, and a reader that finds the empty
    # file crashes. So `_put` writes messages atomically, and fanout is off because only fanout needs those tables.
    supports_fanout = False

    def _put(self, queue: str, payload: Any, **_: Any) -> None:  # type: ignore[override]
        name = f"{time.time_ns()}_{uuid.uuid4()}.{queue}.msg"
        write_atomically(Path(self.data_folder_out, name), dumps(payload).encode())

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        # Kombu's own `_get` copies the message to a disk that may be full, and crashes if the folder was deleted.
        try:
            messages = sorted(Path(self.data_folder_in).glob(f"*.{queue}.msg"))
        except OSError:
            raise Empty from None
        for path in messages:
            # If two readers race for a message, only the one whose `unlink` succeeds returns it.
            with suppress(OSError):
                data = path.read_bytes()
                path.unlink()
                return loads(data)
        raise Empty


class FolderTransport(filesystem.Transport):
    """Kombu's filesystem transport, made safe for concurrent writers and readers."""

    Channel = _FolderChannel


class Broker:
    """Sends the messages that wake workers. Workers consume them through `celery`."""

    def __init__(self, settings: Settings) -> None:
        url = settings.broker_url
        transport = None
        options: dict[str, Any] = {"socket_connect_timeout": 2, "socket_timeout": 5, "max_retries": 0}
        if url.startswith(FOLDER_BROKER):
            folder = url.removeprefix(FOLDER_BROKER)
            Path(folder).mkdir(parents=True, exist_ok=True, mode=0o700)
            url = f"{FOLDER_BROKER}localhost"
            transport = f"{__name__}:{FolderTransport.__name__}"
            options = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], folder)
            options["polling_interval"] = 0.05
        self.celery = Celery("kdrift", set_as_current=False)
        self.celery.conf.update(
            # A CELERY_BROKER_URL that is set for another project would override `broker_url`, but not these two.
            broker_read_url=url,
            broker_write_url=url,
            broker_transport=transport,
            broker_transport_options=options,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            accept_content=["json"],
            task_default_queue="kdrift",
            task_ignore_result=True,
            task_publish_retry=False,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
        )

    def wake(self) -> None:
        """Tell one worker to look for jobs. A failure is only logged, since idle workers also poll the database."""
        try:
            self.celery.send_task(WAKE_TASK, ignore_result=True)
        except _FAILURES as error:
            log.warning("The broker is down (%s). Queued jobs start when it is back.", error)

    def check(self) -> None:
        """Raise `UnavailableError` if the broker does not answer."""
        try:
            with self.celery.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except _FAILURES as error:
            raise UnavailableError(
                f"The broker does not work ({error}). Check that it is up, and KDRIFT_BROKER_URL."
            ) from error

    def close(self) -> None:
        """Close the connections."""
        self.celery.close()
