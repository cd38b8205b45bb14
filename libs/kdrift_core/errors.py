"""Every error that a user can cause. A message names the culprit and the remedy."""

import warnings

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


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether an error, or what caused it, is a failed allocation. PyTorch has a class only for some of those."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    signs = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    has_sign = isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    return has_sign or is_out_of_memory(error.__cause__)


def warn(message: str) -> None:
    """Issue a `RecordingWarning`."""
    warnings.warn(message, RecordingWarning, stacklevel=2)


def first_problem(error: ValidationError) -> str:
    """The first fault that pydantic found, as `where: what`."""
    problem = error.errors(include_url=False, include_input=False)[0]
    where = ".".join(str(part) for part in problem["loc"])
    what = problem["msg"].removeprefix("Value error, ")
    return f"{where}: {what}" if where else what
