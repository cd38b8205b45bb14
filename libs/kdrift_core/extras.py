"""What to say when an optional part of the installation is absent."""

from collections.abc import Iterator
from contextlib import contextmanager

from kdrift_core.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Encloses, or decorates, what imports packages from one of the distribution's extras."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs the package {error.name}, which is not installed. "
            f'In your checkout of KnowledgeDrift, run: pip install ".[{extra}]"'
        ) from None
