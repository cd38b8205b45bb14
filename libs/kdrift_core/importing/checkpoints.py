"""Finds checkpoints, puts them in order, and reads each as one flat dict of tensors."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from kdrift_core.errors import UsageError
from kdrift_core.importing.order import STEP_COUNTERS, TASK_COUNTERS, arrange
from kdrift_core.importing.unpickle import load_inert

_SUFFIXES = {".pt", ".pth", ".ckpt", ".pkl", ".bin", ".tar", ".safetensors"}
_FOLDER_FILES = [
    f"{name}{index}"
    for name in ("model.safetensors", "pytorch_model.bin", "adapter_model.safetensors", "adapter_model.bin")
    for index in ("", ".index.json")
]
"""The names under which `save_pretrained` writes weights, either whole or as an index of shards."""


class _ShardIndex(BaseModel):
    weight_map: dict[str, str]


def in_order(paths: Sequence[Path], as_listed: bool = False) -> list[Path]:
    """The checkpoints, first task first. A single path may be the folder that holds them."""
    if absent := [path for path in paths if not path.exists()]:
        raise UsageError(f"{absent[0]} does not exist. Give checkpoint files, or the folder that holds them.")
    from_folder = len(paths) == 1 and paths[0].is_dir() and not _weights_files(paths[0])
    if from_folder:
        if as_listed:
            raise UsageError(f"{paths[0]} is a folder, which has no order. With --as-listed, list the checkpoints.")
        found = sorted(path for path in paths[0].iterdir() if not path.name.startswith("."))
        found = [path for path in found if (_weights_files(path) if path.is_dir() else path.suffix in _SUFFIXES)]
        if not found:
            raise UsageError(f"{paths[0]} holds no checkpoints. List the files yourself, one for each task.")
        paths = found
    return list(paths) if as_listed else arrange(paths, [_counters(path) for path in paths], from_folder)


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Every tensor of a checkpoint, in one flat dict.

    The keys of nested dicts, such as `state_dict`, become prefixes.
    """
    if not path.is_dir():
        return _read_file(path)
    files = _weights_files(path)
    if not files:
        raise UsageError(f"{path} holds no weights. Give the folder that `save_pretrained` wrote, whole.")
    tensors = _read_file(files[0])
    # A folder may hold the weights in several formats, which must agree.
    for file in files[1:]:
        other = _read_file(file)
        if not all(key in other and torch.equal(other[key].to(tensor), tensor) for key, tensor in tensors.items()):
            raise UsageError(f"{files[0].name} and {file.name} hold different weights. Give the file that you mean.")
    return tensors


def settings_beside(checkpoint: Path, name: str) -> dict[str, Any]:
    """Read a JSON file that `save_pretrained` or a Trainer wrote beside the weights. Returns {} if there is none."""
    if not checkpoint.is_dir() and checkpoint.name not in _FOLDER_FILES:
        return {}
    file = (checkpoint if checkpoint.is_dir() else checkpoint.parent) / name
    if not file.is_file():
        return {}
    try:
        # A Trainer may log NaN, which is not valid JSON. The standard library's parser accepts it.
        settings = json.loads(file.read_text("utf-8-sig"))
    except ValueError as error:
        raise _corrupt(file, error) from None
    if not isinstance(settings, dict):
        raise _corrupt(file, "it is not a JSON object")
    return settings


def _counters(checkpoint: Path) -> dict[str, float]:
    """The task, step and epoch counters that were saved with a checkpoint."""
    saved = settings_beside(checkpoint, "trainer_state.json")
    if checkpoint.is_file() and checkpoint.suffix not in (".safetensors", ".json"):
        content = load_inert(checkpoint)
        saved |= content if isinstance(content, dict) else {}
    return {name: saved[name] for name in (*TASK_COUNTERS, *STEP_COUNTERS) if isinstance(saved.get(name), int | float)}


def _read_file(file: Path) -> dict[str, Tensor]:
    if not file.is_file():
        raise UsageError(f"{file} is missing. Give the folder that `save_pretrained` wrote, whole.")
    try:
        if file.name.endswith(".index.json"):
            shards = sorted(set(_ShardIndex.model_validate_json(file.read_text("utf-8-sig")).weight_map.values()))
            return {key: tensor for shard in shards for key, tensor in _read_file(file.parent / shard).items()}
        return load_file(file) if file.suffix == ".safetensors" else dict(_tensors(load_inert(file), "", set()))
    except (SafetensorError, ValidationError, UnicodeError) as error:
        raise _corrupt(file, error) from None


def _corrupt(file: Path, reason: object) -> UsageError:
    return UsageError(f"{file} is cut off or corrupt ({reason!s:.200}). Copy it again.")


def _weights_files(folder: Path) -> list[Path]:
    return [folder / name for name in _FOLDER_FILES if (folder / name).is_file()]


def _tensors(value: Any, key: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    """Each tensor in nested dicts and lists, with its dotted path. `seen` guards against containers in a cycle."""
    if isinstance(value, Tensor):
        yield key.removeprefix("."), value
    elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        for name, item in items:
            yield from _tensors(item, f"{key}.{name}", seen)
