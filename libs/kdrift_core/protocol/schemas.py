"""The bodies of the HTTP API, shared by the server and its client."""

import unicodedata
from datetime import datetime
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, StringConstraints

from kdrift_core.run.manifest_parts import Scenario, Sha256

API_PREFIX = "/api/v1"
MAX_PAGE = 1000

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Role = Literal["viewer", "member", "admin"]
"""Each may do all that those before it may."""
RunOrder = Literal[
    "", "name", "-name", "owner", "-owner", "date", "-date", "tasks", "-tasks",
    "accuracy", "-accuracy", "forgetting", "-forgetting",
]  # fmt: skip
"""A minus sorts downwards. `date` is the last upload that changed the run; without an order the newest run is first."""
Item = TypeVar("Item")


def _composed(text: object) -> object:
    return unicodedata.normalize("NFC", text) if isinstance(text, str) else text


_ONE_LINE = r"^[^\x00-\x1f\x7f]*$"
_TYPED = BeforeValidator(_composed)
Handle = Annotated[str, StringConstraints(pattern=r"^[\w.@-]*\w[\w.@-]*$", max_length=64), _TYPED]
"""The name of a user or of a token."""
Line = Annotated[str, StringConstraints(strip_whitespace=True, pattern=_ONE_LINE, max_length=200), _TYPED]
Tag = Annotated[str, StringConstraints(strip_whitespace=True, pattern=_ONE_LINE, min_length=1, max_length=64), _TYPED]
Notes = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=20_000)]


class Page(BaseModel, Generic[Item]):
    """A part of a list, chosen by the `offset` and `limit` parameters."""

    items: list[Item]
    total: int


class Problem(BaseModel):
    """An error, as application/problem+json (RFC 9457)."""

    title: str
    status: int
    detail: str


class Identity(BaseModel):
    """A user."""

    name: str
    role: Role

    def may_change(self, *owners: str | None) -> bool:
        """Whether this user is an admin, or a member among `owners`."""
        return self.role == "admin" or (self.role == "member" and self.name in owners)


class RoleChange(BaseModel):
    """What a user is from now on."""

    role: Role


class TokenRequest(BaseModel):
    """Asks for a token. The name tells it from the user's others, such as `laptop`."""

    name: Handle


class TokenInfo(BaseModel):
    """All that can be known of a token after it is made."""

    user: str
    name: str
    created_at: datetime


class Secret(BaseModel):
    """A new token or session. The server keeps only its hash, and cannot show it again."""

    token: str


class BlobList(BaseModel):
    """Blobs, by SHA-256."""

    blobs: list[Sha256] = Field(max_length=MAX_PAGE)


class BlobQuery(BlobList):
    """Asks which blobs the server lacks."""

    upload_bytes: int = Field(default=0, ge=0, lt=2**63)
    """The size of all that the client is about to send. The answer is 507 if the server has no room for it."""


class JobCounts(BaseModel):
    """How many of a run's jobs are in each state."""

    queued: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0

    @property
    def active(self) -> int:
        """Jobs that have not finished."""
        return self.queued + self.running

    @property
    def total(self) -> int:
        """All jobs."""
        return self.active + self.succeeded + self.failed + self.cancelled


class RunInfo(BaseModel):
    """A stored run."""

    id: str
    name: str
    scenario: Scenario
    config: dict[str, JsonValue]
    tasks: int
    stages: int
    created_at: datetime
    updated_at: datetime
    jobs: JobCounts
    metrics: dict[str, float | None]
    """The scalar metrics of `performance`; empty until it is computed."""
    owner: str | None = None
    project: str = ""
    tags: list[str] = []
    notes: str = ""
    seconds_left: float | None = None
    """Until its jobs end, if it has the workers to itself. None until a job of each waiting analysis is timed."""


class RunChange(BaseModel):
    """New values for a run's labels. Those left out stay as they are."""

    model_config = ConfigDict(extra="forbid")

    owner: Handle | None = None
    project: Line | None = None
    tags: Annotated[list[Tag], Field(max_length=50)] | None = None
    notes: Notes | None = None


class RunFilter(BaseModel):
    """Which runs to list. All that is given must hold."""

    search: Line = ""
    """Words that each occur, in any case, in the id, name, owner, project, tags, notes or configuration."""
    owner: Line = ""
    project: Line = ""
    tag: Line = ""


class JobRequest(BaseModel):
    """Asks for a result: queues what is missing, and moves it to the front. Task and stage go by name."""

    analysis: str
    task: str | None = None
    stage: str | None = None
    params: dict[str, JsonValue] = {}


class Job(JobRequest):
    """One analysis of one run, task or (task, stage)."""

    id: str
    run_id: str
    key: str
    """The hash of inputs, parameters and version. Equal keys mean equal results."""
    state: JobState
    progress: float
    attempt: int
    error: str | None
    not_applicable: str | None
    """Why a job that succeeded has nothing to show."""
    seconds: float | None
    """How long the computation took. None until it ends, and where a stored result was reused."""
    requested_by: str | None = None
    """Who added it to the run, unless it was planned with the upload."""
    worker: str | None = None
    """The id of the worker that took it last."""
    seconds_left: float | None = None
    """Of a running job, from its progress so far."""


class Worker(BaseModel):
    """A worker that has been heard from within a lease's time."""

    id: str
    host: str
    device: str | None
    """What it computes on; None until that is known."""
    started_at: datetime
    seen_at: datetime


class QueuedJob(Job):
    """A job, with what a reader needs of its run."""

    run_name: str
    run_owner: str | None


class Queue(BaseModel):
    """What the whole server is doing."""

    workers: list[Worker]
    jobs: JobCounts
    running: list[QueuedJob]
    next: list[QueuedJob]
    """The first jobs whose needs have succeeded, in their order. For fairness, workers also go round the runs."""
    failed: list[QueuedJob]
    """The latest jobs that failed by themselves, and not for a need."""
