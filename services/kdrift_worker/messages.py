"""The JSON messages between a worker and its child process."""

from typing import Literal

from pydantic import BaseModel

from kdrift_core.protocol.schemas import Job


class Order(BaseModel):
    """Tells the child to compute a job. `revision` is the hash of the run's manifest."""

    job: Job
    revision: str


class Report(BaseModel):
    """Tells the worker about the child's start, or about the progress or the end of a job."""

    kind: Literal["ready", "unfit", "progress", "stored", "refused", "broke", "lost", "held up"]
    """What has happened:

    - ready: the child has started, and has a device.
    - unfit: the child cannot use the GPU that it needs, and exits.
    - progress: the job is still running.
    - stored: the job's result is in the blob store.
    - refused: the job cannot be computed, for example because its run is invalid. The job fails.
    - broke: an unexpected error or a timeout. The job fails, and the child is replaced.
    - lost: a crash that may not happen again. The job is queued again, and uses up one of its attempts.
    - held up: a part of the server does not work. The job is queued again, and uses up no attempt.
    """
    progress: float = 0
    seconds: float | None = None
    text: str | None = None
    """The error. For "ready" it is the device, and for "stored" the reason why the analysis does not apply, if any."""
    missing: str | None = None
    """The key of a needed result that the blob store has lost."""
