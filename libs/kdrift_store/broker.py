"""Celery, on Redis or on a folder. A message only says that there is work: the database says which."""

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
    # Kombu creates messages and exchange tables before it fills them, and a reader that comes in between
    # crashes. So messages are renamed into place, and without fanout there are no tables.
    supports_fanout = False

    def _put(self, queue: str, payload: Any, **_: Any) -> None:  # type: ignore[override]
        name = f"{time.time_ns()}_{uuid.uuid4()}.{queue}.msg"
        write_atomically(Path(self.data_folder_out, name), dumps(payload).encode())

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        # Kombu's would copy the message to a disk that may be full, and dies if the folder was wiped.
        try:
            messages = sorted(Path(self.data_folder_in).glob(f"*.{queue}.msg"))
        except OSError:
            raise Empty from None
        for path in messages:
            # Of two readers, the one that deletes a message has it.
            with suppress(OSError):
                data = path.read_bytes()
                path.unlink()
                return loads(data)
        raise Empty


class FolderTransport(filesystem.Transport):
    """Kombu's filesystem transport, safe for a writer and a reader at once."""

    Channel = _FolderChannel


class Broker:
    """Wakes workers."""

    def __init__(self, settings: Settings) -> None:
        url, transport = settings.broker_url, None
        options: dict[str, Any] = {"socket_connect_timeout": 2, "socket_timeout": 5, "max_retries": 0}
        if url.startswith(FOLDER_BROKER):
            folder = url.removeprefix(FOLDER_BROKER)
            Path(folder).mkdir(parents=True, exist_ok=True, mode=0o700)
            url, transport = f"{FOLDER_BROKER}localhost", f"{__name__}:{FolderTransport.__name__}"
            options = dict.fromkeys(["data_folder_in", "data_folder_out", "control_folder"], folder)
            options["polling_interval"] = 0.05
        self.celery = Celery("kdrift", set_as_current=False)
        self.celery.conf.update(
            # Unlike `broker_url`, these two do not give way to another project's CELERY_BROKER_URL.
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
        """Tell one worker to look for jobs. A message may be lost: an idle worker also looks by itself."""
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
