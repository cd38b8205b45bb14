"""What a worker and its child say to each other, as JSON."""

from typing import Literal

from pydantic import BaseModel

from kdrift_core.protocol.schemas import Job


class Order(BaseModel):
    """Compute this job of the manifest with this hash."""

    job: Job
    revision: str


class Report(BaseModel):
    """How an order is going, or how it ended."""

    kind: Literal["ready", "unfit", "progress", "stored", "refused", "broke", "lost", "held up"]
    """`ready` comes once, unasked, or else `unfit`, from a child that lacks its GPU.
    `refused` is the run's fault. `broke` is unexpected and spoils the child.
    `lost` may work next time, and costs the job an attempt. `held up` is the server's fault, and costs it nothing."""
    progress: float = 0
    seconds: float | None = None
    text: str | None = None
    """The error, why a stored result is not applicable, or the device of a child that is ready."""
    missing: str | None = None
    """The key of a needed result that the blob store has lost."""
