"""The limits on a run, and the one reader of its JSON. docs/limits.md states them all."""

from typing import Any

from pydantic_core import from_json

MAX_MANIFEST_BYTES = 64 * 2**20
MAX_MANIFEST_VALUES = 10_000_000
MAX_NESTING = 32
MAX_TASKS = 1000
MAX_STAGES = 5000
MAX_PAIRS = 1_100_000
"""Tasks times stages: the cells of the accuracy matrix."""
MAX_EVALUATIONS = 600_000
MAX_CLASSES = 250_000
MAX_SAMPLES = 5_000_000

MAX_BLOBS = 200_000
MAX_TENSORS = 100_000
"""In one blob, and as different names in a whole run."""
MAX_TENSOR_NAME = 1000
MAX_RANK = 16
MAX_MASK_ENTRIES = 2**30
"""Of one layer."""
MAX_IMPRESSIONS = 1000
"""Of one task at one stage."""
MAX_HEADER_BYTES = 16 * 2**20
MAX_GRAPH_BYTES = 32 * 2**20
MAX_NODES = 50_000
MAX_BLOB_VALUES = 4_000_000
"""In one graph or safetensors header."""
MAX_JSON_BYTES = 2**30
"""Of all graphs and headers of a run."""

MAX_CONFIG_BYTES = 2**20
MAX_JOBS = 200_000
"""This and the config's limit hold for an upload. A folder that is over them still opens."""
MAX_VARIANT_JOBS = 10_000
"""With other parameters than the defaults, that one user has requested in one run."""

RECORD_LESS = "Record fewer snapshots, or split the experiment into several runs."


class LimitError(ValueError):
    """Input that is over a limit. The reader that catches it names the file and the remedy."""


def require_at_most(count: int, limit: int, what: str) -> None:
    """Raise `LimitError` if there are more than `limit` of something."""
    if count > limit:
        raise LimitError(f"it has {count:,} {what}, over the limit of {limit:,}")


def check_json_size(data: bytes, max_bytes: int, max_values: int) -> None:
    """Raise `LimitError` if a document is too large, or would be once it is parsed."""
    if len(data) > max_bytes:
        raise LimitError(f"it is over the limit of {max_bytes >> 20} MiB")
    # Two bytes of JSON can take a hundred in memory, so the marks between values are counted first.
    containers = data.count(b"[") + data.count(b"{")
    require_at_most(containers, max_values // 5, "lists and objects")
    require_at_most(containers + data.count(b",") + data.count(b":"), max_values, "keys and values")


def read_json(data: bytes, max_bytes: int, max_values: int) -> Any:
    """A document, in bounded memory. Raises `ValueError`: a `LimitError` if it is too large or too deep."""
    check_json_size(data, max_bytes, max_values)
    too_deep = LimitError(f"its lists and objects are nested over the limit of {MAX_NESTING} levels")
    try:
        document = from_json(data)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise too_deep from None
        raise ValueError(f"it is not JSON in UTF-8: {error}") from None
    level: list[Any] = [[document]]
    for _ in range(MAX_NESTING + 1):
        items = (part.values() if type(part) is dict else part for part in level)
        level = [item for part in items for item in part if type(item) is dict or type(item) is list]
    if level:
        raise too_deep
    return document
