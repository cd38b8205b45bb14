"""The user's settings as JSON."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from kdrift_core.errors import RecordingWarning
from kdrift_core.limits import MAX_CONFIG_BYTES

MAX_DEPTH = 8
MAX_TEXT = 2000


def plain_config(config: Any) -> Any:
    """A mapping or a namespace. What JSON has no type for becomes its text, and nothing in it is consumed."""
    plain = _plain(config if isinstance(config, Mapping) else getattr(config, "__dict__", config) or {}, 0)
    return _within_limit(plain) if isinstance(plain, dict) else plain


def _within_limit(config: dict[str, Any]) -> dict[str, Any]:
    """With the largest entries cut to the start of their text, until a server takes it."""
    excess, cut = len(to_json(config)) - MAX_CONFIG_BYTES, {}
    for size, key in sorted(((len(to_json(value)), key) for key, value in config.items()), reverse=True):
        if excess <= 0 or size <= MAX_TEXT:
            break
        cut[key] = _text(config[key])
        excess -= size - len(to_json(cut[key]))
    if cut:
        warnings.warn(
            f"The config is over {MAX_CONFIG_BYTES >> 20} MiB, so only the start of {', '.join(cut):.200} is recorded.",
            RecordingWarning,
            stacklevel=4,
        )
    return config | cut


def _plain(value: Any, depth: int) -> Any:
    value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
    if value is None or isinstance(value, bool | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if depth < MAX_DEPTH and isinstance(value, Mapping):
        return {_text(key): _plain(item, depth + 1) for key, item in value.items()}
    if depth < MAX_DEPTH and isinstance(value, list | tuple | set):
        return [_plain(item, depth + 1) for item in value]
    return _text(value)


def _text(value: Any) -> str:
    return str(value)[:MAX_TEXT].encode(errors="backslashreplace").decode()
