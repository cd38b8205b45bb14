"""What the store refuses, and how it fails."""

from kdrift_core.errors import KdriftError


class NotFoundError(KdriftError):
    """A run, job, result, blob or token that does not exist."""


class ForbiddenError(KdriftError):
    """A request that this user may not make."""


class ConflictError(KdriftError):
    """A request that contradicts what is stored."""


class UnavailableError(KdriftError):
    """The database, the blob store or the broker does not work at the moment."""


class DiskFullError(UnavailableError):
    """A write that there is no room for."""
