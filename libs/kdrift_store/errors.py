"""The errors of the store. The API turns each class into an HTTP status."""

from kdrift_core.errors import KdriftError


class NotFoundError(KdriftError):
    """A run, job, result, blob, user or token does not exist."""


class ForbiddenError(KdriftError):
    """The user is not allowed to make this request."""


class ConflictError(KdriftError):
    """The request contradicts what is stored."""


class UnavailableError(KdriftError):
    """The database, the blob store or the broker does not work at the moment."""


class DiskFullError(UnavailableError):
    """A disk has no room for a write."""
