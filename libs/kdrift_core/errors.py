"""Every error that a user can cause. A message names the culprit and the remedy."""

from pydantic import ValidationError


class KdriftError(Exception):
    """Base class: the message is written for the user, and needs no traceback."""


class UsageError(KdriftError, ValueError):
    """A call with wrong or ambiguous arguments."""


class TrainingDataError(UsageError):
    """Training data that cannot be read as inputs like the test set's, with one label each."""


class MissingExtraError(UsageError):
    """Work that needs a package from an extra that is not installed."""


class InvalidRunError(KdriftError):
    """A run that is cut off, corrupt or inconsistent."""


class CaptureError(KdriftError):
    """A forward pass that cannot be written down as a graph."""


class LogitMismatchError(KdriftError):
    """The stored graph and weights do not give the logits of the model that was recorded."""


class NotApplicableError(KdriftError):
    """An analysis that has no meaning for this run, task or stage."""


class ServerError(KdriftError):
    """The server refused a request (`status` is the HTTP status) or did not answer (`status` is None)."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class RecordingWarning(UserWarning):
    """Something about a recording that its owner should know. Training goes on."""


def first_problem(error: ValidationError) -> str:
    """The first fault that pydantic found, as `where: what`."""
    problem = error.errors(include_url=False, include_input=False)[0]
    where = ".".join(str(part) for part in problem["loc"])
    what = problem["msg"].removeprefix("Value error, ")
    return f"{where}: {what}" if where else what
