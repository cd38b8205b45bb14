"""Finds the model's weights in a checkpoint, which may also hold an optimiser or other copies of the network."""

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
"""The key parts that wrappers insert: DataParallel, `torch.compile`, FSDP, activation checkpointing and peft."""
EARLIER_COPY = re.compile(r"(^|[._])(old|prev|previous|ref|past)([._]|$)")
"""Matches the name of a network that a method keeps from an earlier task, such as `old_model`."""
_ALTERNATIVE_WEIGHTS = re.compile(r"(^|[._])(ema|swa|avg|averaged?|shadow|teacher|best)([._]|$)")
"""Matches the name of weights that the user may have evaluated in place of the trained ones, such as `ema`.

Such weights are often saved without the buffers.
"""


@dataclass(frozen=True)
class Match:
    """The part of a checkpoint that holds the model."""

    weights: dict[str, Tensor]
    """The tensors, under the model's own keys. A tensor that the model has no key for keeps the checkpoint's key."""
    beside: list[str]
    """The names of the checkpoint's other parts, such as `optimizer`."""


def match_keys(model: nn.Module, checkpoint: Mapping[str, Tensor], prefix: str | None) -> Match:
    """Take the tensors under `prefix` from a checkpoint. If `prefix` is None, the one that fits the model is used."""
    adapters = set(getattr(model, "peft_config", ()))
    wrappers = _WRAPPERS | (adapters if len(adapters) == 1 else set())

    def unwrapped(key: str) -> str:
        return ".".join(part for part in key.split(".") if part not in wrappers)

    tensors: dict[str, Tensor] = {}
    for key, tensor in checkpoint.items():
        if tensors.setdefault(unwrapped(key), tensor) is not tensor:
            raise UsageError(f"It holds {unwrapped(key)} twice, under different wrappers. Save one of them alone.")
    state = model_state(model)
    # This maps each name that a checkpoint may use for a tensor to the model's own key.
    own = {unwrapped(name): key for name, key in (_names_on_disk(model, state) | {key: key for key in state}).items()}
    # peft saves the magnitude vectors of DoRA (Liu et al., 2024) without the final `.weight`.
    own |= {name.removesuffix(".weight"): key for name, key in own.items() if name.endswith("magnitude_vector.weight")}
    if prefix is None:
        parameters = {name for name, key in own.items() if isinstance(state[key], nn.Parameter)}
        prefix = _fitting_prefix(tensors, own, parameters)
    prefix = unwrapped(prefix).strip(".")
    start = f"{prefix}." if prefix else ""
    inside = {key.removeprefix(start): tensor for key, tensor in tensors.items() if key.startswith(start)}
    if prefix and not inside:
        raise UsageError(f"It has nothing under {prefix!r}. It has {listed(list(tensors))}. Check --prefix.")
    beside = {_part_name(key, prefix) for key in tensors if not key.startswith(start)}
    return Match({own.get(key, key): tensor for key, tensor in inside.items()}, sorted(beside))


def named_keys(names: Iterable[str], keys: Collection[str]) -> set[str]:
    """The keys that the names in `--keep` or `--ignore` select.

    A name is a key, a module, or a pattern with `*`. If it matches nothing in those ways, it is taken as a prefix.
    """
    found: set[str] = set()
    for name in names:
        whole = {key for key in keys if fnmatchcase(key, name) or fnmatchcase(key, f"{name}.*")}
        found |= whole or {key for key in keys if key.startswith(name)}
    return found


def listed(keys: Sequence[str], most: int = 6) -> str:
    """The first few keys, for a message."""
    shown = ", ".join(keys[:most])
    if len(keys) > most:
        return f"{shown} and {len(keys) - most} more"
    return shown or "no tensors"


def _names_on_disk(model: nn.Module, state: dict[str, Tensor]) -> dict[str, str]:
    """Map the names under which Transformers 5 saves a model's tensors to the model's keys.

    For some models it writes the names of older releases, which differ from the keys in memory.
    """
    if not hasattr(model, "save_pretrained") or "transformers.core_model_loading" not in sys.modules:
        return {}
    from transformers.core_model_loading import revert_weight_conversion

    keys = {place_of(tensor): key for key, tensor in state.items()}
    saved = revert_weight_conversion(cast(Any, model), dict(state))
    return {name: keys[place_of(tensor)] for name, tensor in saved.items() if place_of(tensor) in keys}


def _fitting_prefix(tensors: Mapping[str, Tensor], own: Collection[str], parameters: set[str]) -> str:
    """The prefix under which most of the model's keys are found. Raises if another prefix fits equally well."""
    under: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        parts = key.split(".")
        for cut in range(len(parts)):
            rest = ".".join(parts[cut:])
            if rest in own:
                under[".".join(parts[:cut])][rest] = tensor
    current = {prefix: found for prefix, found in under.items() if not EARLIER_COPY.search(prefix)} or under
    if not current:
        return ""
    best = max(current, key=lambda prefix: len(current[prefix]))

    def competes(prefix: str) -> bool:
        """Whether the user might mean the weights under this prefix, and not those under `best`."""
        found = current[prefix]
        taken = current[best]
        # A copy of the network that is a submodule of the model belongs to the model, and is no alternative.
        if all(f"{prefix}.{key}".removeprefix(f"{best}.") in own for key in found):
            return False
        if not (_ALTERNATIVE_WEIGHTS.search(prefix) or _ALTERNATIVE_WEIGHTS.search(best)):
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


def _part_name(key: str, prefix: str) -> str:
    """The name of the checkpoint's part that a key outside the prefix belongs to.

    It is the key up to its first segment that differs from the prefix, such as `state.optimizer` for `state.model`.
    """
    parts = key.split(".")
    pairs = zip(parts, prefix.split("."), strict=False)
    depth = next((index for index, (part, wanted) in enumerate(pairs) if part != wanted), 0)
    return ".".join(parts[: depth + 1])
