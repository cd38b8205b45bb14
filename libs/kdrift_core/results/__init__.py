"""What an analysis returns, and how it travels: arrays as safetensors, the rest as JSON in its header."""

import json
import math
from typing import Any

import numpy as np
from safetensors.numpy import load, save

Result = dict[str, Any]
"""NumPy arrays, numbers, strings and lists of strings, by name."""

NOT_APPLICABLE = "not_applicable"
"""The only key of a stored result whose analysis does not apply. It holds the reason."""

MEDIA_TYPE = "application/x-safetensors"


def dump_result(result: Result) -> bytes:
    """A result as one safetensors file."""
    arrays = {name: np.ascontiguousarray(v) for name, v in result.items() if isinstance(v, np.ndarray)}
    rest = {name: value for name, value in result.items() if name not in arrays}
    return save(arrays, metadata={"values": json.dumps(rest)})


def load_result(data: bytes) -> Result:
    """The inverse of `dump_result`."""
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return json.loads(header["__metadata__"]["values"]) | load(data)


def jsonable(value: Any) -> Any:
    """A result, or a part of one, as strict JSON: arrays become lists, and what is not finite null."""
    if isinstance(value, dict):
        return {name: jsonable(item) for name, item in value.items()}
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "f":
            value = np.where(np.isfinite(value), value.astype(object), np.array(None))
        return value.tolist()
    return None if isinstance(value, float) and not math.isfinite(value) else value
