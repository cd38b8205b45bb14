"""Converts the user's settings to JSON, and hides the credentials among them."""

import math
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic_core import to_json

from kdrift_core.errors import warn
from kdrift_core.limits import MAX_CONFIG_BYTES
from kdrift_core.run.manifest import Manifest
from kdrift_core.run.secret_names import HIDDEN, is_secret
from kdrift_core.run.secret_text import MAX_TEXT, hide_in_text

MAX_DEPTH = 8
_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
_NAME = re.compile(r"[A-Za-z]\w*[_-][\w-]+|[A-Z]\w+|password")


def plain_config(config: Any) -> Any:
    """Convert a mapping, a namespace, a dataclass or a named tuple to JSON data without credentials.

    A value that JSON has no type for is recorded as its text. Iterators in the config are never advanced.
    """
    plain = without_secrets(_plain(_settings(config), 0))
    return _within_limit(plain) if isinstance(plain, dict) else plain


def masked(manifest: Manifest) -> Manifest:
    """The manifest with the credentials in its config hidden. Runs of earlier releases may still hold them."""
    return manifest.model_copy(update={"config": without_secrets(manifest.config)})


def without_secrets(value: Any, name: str = "") -> Any:
    """JSON data with `***` in place of each password, token and key.

    `name` is the name of the setting that holds `value`, preceded by the names of the mappings around it.
    """
    if isinstance(value, dict):
        entries = {hide_in_text(key): item for key, item in value.items()}
        # Kubernetes writes an environment variable as {"name": "HF_TOKEN", "value": ...}. Such a value is judged by the
        # name beside it.
        names = {"value": entries["name"]} if isinstance(entries.get("name"), str) else {}
        return {key: without_secrets(item, f"{name[-200:]} {names.get(key, key)}") for key, item in entries.items()}
    if isinstance(value, list):
        cleaned = (without_secrets(item, name) for item in value)
        return [HIDDEN if _follows_secret_name(value, index) else item for index, item in enumerate(cleaned)]
    if value is None or isinstance(value, bool):
        return value
    if is_secret(name, value):
        return HIDDEN
    return hide_in_text(value) if isinstance(value, str) else value


def _settings(config: Any) -> Any:
    """The settings of a config object as a mapping."""
    if isinstance(config, Mapping):
        return config
    if hasattr(config, "_asdict"):
        return config._asdict()
    if is_dataclass(config) and not hasattr(config, "__dict__"):
        return {field.name: getattr(config, field.name) for field in fields(config)}
    return getattr(config, "__dict__", config) or {}


def _follows_secret_name(items: list[Any], index: int) -> bool:
    """Whether the preceding item names this item as a secret, as in `["--token", "abc"]` or `["API_KEY", "abc"]`."""
    before = items[index - 1] if index else None
    item = items[index]
    if not (isinstance(before, str) and isinstance(item, str)) or item.startswith("--"):
        return False
    is_name = _OPTION.fullmatch(before) or (len(items) == 2 and _NAME.fullmatch(before[:100]))
    return bool(is_name) and is_secret(before, item)


def _within_limit(config: dict[str, Any]) -> dict[str, Any]:
    """Shorten the largest entries to the start of their text, until the config is small enough to upload."""
    excess = len(to_json(config)) - MAX_CONFIG_BYTES
    cut = {}
    for size, key in sorted(((len(to_json(value)), key) for key, value in config.items()), reverse=True):
        if excess <= 0 or size <= MAX_TEXT:
            break
        cut[key] = without_secrets(_text(config[key]), key)
        excess -= size - len(to_json(cut[key]))
    if cut:
        warn(
            f"The config is over {MAX_CONFIG_BYTES >> 20} MiB, so only the start of {', '.join(cut):.200} is recorded."
        )
    return config | cut


def _plain(value: Any, depth: int) -> Any:
    value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
    if value is None or isinstance(value, bool | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if depth < MAX_DEPTH and isinstance(value, Mapping):
        return {_text(key): _plain(_entry(value, key), depth + 1) for key in value}
    if isinstance(value, set):
        value = sorted(value, key=str)  # A set's order differs from one process to the next.
    if depth < MAX_DEPTH and isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    return _text(value)


def _entry(settings: Mapping[Any, Any], key: Any) -> Any:
    """A setting's value, or None if reading it fails.

    Hydra's configs raise for a setting that has no value yet. That must not stop a training that never reads it.
    """
    try:
        return settings[key]
    except Exception:
        return None


def _text(value: Any) -> str:
    # Hide secrets before the final cut, which could leave a part of a secret that is no longer recognised.
    text = str(value)[: 2 * MAX_TEXT].encode(errors="backslashreplace").decode()
    return hide_in_text(text)[:MAX_TEXT]
