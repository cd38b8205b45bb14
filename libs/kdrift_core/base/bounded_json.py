"""Reads untrusted JSON with limits on its size and depth, so that a small file cannot exhaust the memory."""

from typing import Any

from pydantic_core import from_json

from kdrift_core.limits import MAX_NESTING, LimitError, require_at_most


def check_json_size(data: bytes, max_bytes: int, max_values: int) -> None:
    """Raise `LimitError` if a document has too many bytes, or would have too many values once it is parsed."""
    if len(data) > max_bytes:
        raise LimitError(f"it is over the limit of {max_bytes >> 20} MiB")
    # Two bytes of JSON can take a hundred in memory, so brackets, commas and colons are counted before parsing.
    containers = data.count(b"[") + data.count(b"{")
    require_at_most(containers, max_values // 5, "lists and objects")
    require_at_most(containers + data.count(b",") + data.count(b":"), max_values, "keys and values")


def read_json(data: bytes, max_bytes: int, max_values: int) -> Any:
    """Parse a document. Raises `LimitError` if it is too large or too deep, and `ValueError` if it is not JSON."""
    check_json_size(data, max_bytes, max_values)
    too_deep = LimitError(f"its lists and objects are nested over the limit of {MAX_NESTING} levels")
    try:
        document = from_json(data)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise too_deep from None
        raise ValueError(f"it is not JSON in UTF-8: {error}") from None
    # Go down one level of nesting in each round. Any list or object that is left at the end lies too deep.
    containers: list[Any] = [[document]]
    for _ in range(MAX_NESTING + 1):
        contents = (part.values() if type(part) is dict else part for part in containers)
        containers = [item for items in contents for item in items if type(item) is dict or type(item) is list]
    if containers:
        raise too_deep
    return document
