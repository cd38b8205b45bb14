"""Finds the model's own weights among all that a checkpoint holds."""

import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, cast

import torch
from torch import Tensor, nn

from kdrift_core.errors import UsageError
from kdrift_core.recording.capture.tape import place_of
from kdrift_core.recording.model.weights import model_state

_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "modules_to_save"}
EARLIER_COPY = re.compile(r"(^|[._])(old|prev|previous|ref|past)([._]|$)")
"""In the name of a network that a method keeps from an earlier task."""
_RIVAL = re.compile(r"(^|[._])(ema|swa|avg|averaged?|shadow|teacher|best)([._]|$)")
"""In the name of weights that may be evaluated in place of the trained ones. They often come without buffers."""


@dataclass(frozen=True)
class Match:
    """The part of a checkpoint that holds the model."""

    weights: dict[str, Tensor]
    """Under the model's own keys. One that the model lacks keeps its key."""
    beside: list[str]
    """The names of the checkpoint's other parts, such as `optimizer`."""


def match_keys(model: nn.Module, checkpoint: Mapping[str, Tensor], prefix: str | None) -> Match:
    """What the checkpoint holds under `prefix`, or without one under the prefix that fits the model."""
    adapters = set(getattr(model, "peft_config", ()))
    wrappers = _WRAPPERS | (adapters if len(adapters) == 1 else set())

    def bare(key: str) -> str:
        return ".".join(part for part in key.split(".") if part not in wrappers)

    tensors: dict[str, Tensor] = {}
    for key, tensor in checkpoint.items():
        if tensors.setdefault(bare(key), tensor) is not tensor:
            raise UsageError(f"It holds {bare(key)} twice, under different wrappers. Save one of them alone.")
    state = model_state(model)
    own = {bare(name): key for name, key in (_names_on_disk(model, state) | {key: key for key in state}).items()}
    # peft saves DoRA's magnitudes without the last part of their name.
    own |= {name.removesuffix(".weight"): key for name, key in own.items() if name.endswith("magnitude_vector.weight")}
    if prefix is None:
        parameters = {name for name, key in own.items() if isinstance(state[key], nn.Parameter)}
        prefix = _fitting_prefix(tensors, own, parameters)
    prefix = bare(prefix).strip(".")
    start = f"{prefix}." if prefix else ""
    inside = {key.removeprefix(start): tensor for key, tensor in tensors.items() if key.startswith(start)}
    if prefix and not inside:
        raise UsageError(f"It has nothing under {prefix!r}. It has {listed(list(tensors))}. Check --prefix.")
    beside = {_branch(key, prefix) for key in tensors if not key.startswith(start)}
    return Match({own.get(key, key): tensor for key, tensor in inside.items()}, sorted(beside))


def named_keys(names: Iterable[str], keys: Collection[str]) -> set[str]:
    """The keys that a user means: by a key, a module or a pattern with `*`, and failing those by their start."""
    found: set[str] = set()
    for name in names:
        whole = {key for key in keys if fnmatchcase(key, name) or fnmatchcase(key, f"{name}.*")}
        found |= whole or {key for key in keys if key.startswith(name)}
    return found


def listed(keys: Sequence[str]) -> str:
    """The first few keys, for a message."""
    return ", ".join(keys[:6]) + (f" and {len(keys) - 6} more" if len(keys) > 6 else "") or "no tensors"


def _names_on_disk(model: nn.Module, state: dict[str, Tensor]) -> dict[str, str]:
    """Transformers 5 saves some models under older names. This gives the model's key for each."""
    if not hasattr(model, "save_pretrained") or "transformers.core_model_loading" not in sys.modules:
        return {}
    from transformers.core_model_loading import revert_weight_conversion

    keys = {place_of(tensor): key for key, tensor in state.items()}
    saved = revert_weight_conversion(cast(Any, model), dict(state))
    return {name: keys[place_of(tensor)] for name, tensor in saved.items() if place_of(tensor) in keys}


def _fitting_prefix(tensors: Mapping[str, Tensor], own: Collection[str], parameters: set[str]) -> str:
    """The prefix under which most of the model's keys are found, unless other weights fit as well."""
    under: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        parts = key.split(".")
        for cut in range(len(parts)):
            if (rest := ".".join(parts[cut:])) in own:
                under[".".join(parts[:cut])][rest] = tensor
    current = {prefix: found for prefix, found in under.items() if not EARLIER_COPY.search(prefix)} or under
    if not current:
        return ""
    best = max(current, key=lambda prefix: len(current[prefix]))

    def competes(prefix: str) -> bool:
        found, taken = current[prefix], current[best]
        # A copy that the model itself holds is a part of it.
        if all(f"{prefix}.{key}".removeprefix(f"{best}.") in own for key in found):
            return False
        if not (_RIVAL.search(prefix) or _RIVAL.search(best)):
            return prefix != best and len(found) == len(taken)
        fits = found.keys() >= parameters & taken.keys()
        return fits and not all(key in taken and _same(found[key], taken[key]) for key in found)

    if rivals := [prefix for prefix in current if competes(prefix)]:
        raise UsageError(
            f"It holds different weights for the model under each of {sorted([best, *rivals])}. "
            "Choose one with --prefix: the one that you evaluated."
        )
    return best


def _same(first: Tensor, second: Tensor) -> bool:
    return first.dtype == second.dtype and torch.equal(first, second)


def _branch(key: str, prefix: str) -> str:
    """A key up to the first part in which it leaves the prefix."""
    parts, wanted = key.split("."), prefix.split(".")
    depth = next((place for place, pair in enumerate(zip(parts, wanted, strict=False)) if pair[0] != pair[1]), 0)
    return ".".join(parts[: depth + 1])
