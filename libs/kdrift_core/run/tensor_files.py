"""Reads the tensors in a run's blobs."""

from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from kdrift_core.errors import InvalidRunError

Locate = Callable[[str], Path]
"""From a blob's SHA-256 to a local file with that content."""


def read_tensors(path: Path, names: list[str] | None = None) -> dict[str, Tensor]:
    """Some or all tensors of a safetensors file, memory-mapped from disk."""
    try:
        with safe_open(path, framework="pt") as file:
            return {name: file.get_tensor(name) for name in (file.keys() if names is None else names)}
    except SafetensorError as error:
        raise InvalidRunError(
            f"Blob {path.name} is not a safetensors file ({error}). Copy the run's folder again, or record it again."
        ) from None
