"""Reads package versions, and tells the user what to install when an optional package is missing or too old."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from kdrift_core.errors import MissingExtraError


def release(version: str) -> tuple[int, ...]:
    """The numbers with which a version starts: `(2, 1, 0)` for "2.1.0+cu121"."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into an error that names the extra to install. Use it with `with`, or as a decorator."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(extra, f"the package {error.name}, which is not installed") from None


def missing_extra(extra: str, needed: str) -> MissingExtraError:
    """The error that says what is needed, and how to install the extra that brings it."""
    return MissingExtraError(f'This needs {needed}. In your checkout of KnowledgeDrift, run: pip install ".[{extra}]"')
