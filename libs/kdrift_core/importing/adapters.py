"""A peft adapter holds only what was trained. The rest comes from the user's function, where that is safe."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath

import torch
from torch import Tensor, nn

from kdrift_core.errors import RecordingWarning, UsageError
from kdrift_core.importing.checkpoints import settings_beside
from kdrift_core.importing.configs import adapter_config
from kdrift_core.importing.matching import listed
from kdrift_core.recording.model.weights import model_state

_BASE = "base_model_name_or_path"
_UNRELATED = 0.2
"""Below this cosine, an adapter was not trained on from the one before."""


def is_adapter(model: nn.Module, weights: Mapping[str, Tensor]) -> bool:
    """Whether these weights leave the frozen base of a peft model out."""
    return hasattr(model, "peft_config") and not weights.keys() >= model_state(model).keys()


def pretrained_keys(model: nn.Module, twin: nn.Module) -> set[str]:
    """The keys that an adapter need not hold: frozen, the same in a second build, and not the head."""
    heads = [name for name, module in model.named_modules() if isinstance(module, nn.Linear)][-1:]
    state, again = model_state(model), model_state(twin)
    adapters = tuple(f".{name}" for name in getattr(model, "peft_config", ()))
    return {
        key
        for key, tensor in state.items()
        # peft keeps the untrained original of a head that it saves, and never calls it.
        if ".original_module." in key
        or (
            not tensor.requires_grad
            and key.rpartition(".")[0] not in heads
            and not key.rpartition(".")[0].endswith(adapters)
            and torch.equal(tensor, again[key])
        )
    }


def require_statistics(model: nn.Module, given: Collection[str]) -> None:
    """Running statistics move in training even where every weight is frozen, and an adapter does not save them."""
    tracking = (name for name, module in model.named_modules() if getattr(module, "track_running_stats", False))
    keys = (f"{name}.running_{moment}" for name in tracking for moment in ("mean", "var"))
    if missing := [key for key in keys if key not in given and ".original_module." not in f"{key}."]:
        raise UsageError(
            f"The adapter lacks {listed(missing)}. Training moves these statistics even in a frozen base. Import "
            "checkpoints of the whole state dict; or, if those layers were in eval mode throughout, add "
            "--keep '*.running_*'."
        )


def require_same_base(model: nn.Module, checkpoint: Path, series: Sequence[Path]) -> None:
    """Raise if the adapter names another base than the built model does."""
    saved, built = _base_name(checkpoint), getattr(adapter_config(model), _BASE, None)
    if not saved or (built and Path(saved).resolve() == Path(built).resolve()):
        return
    bases = sorted({name for path in series if (name := _base_name(path))})
    # A single base may have been copied to another place.
    if len(bases) == 1 and (not built or _last_part(saved) == _last_part(built)):
        return
    remedy = "Return a function from the task's index to the model on that task's base"
    raise UsageError(
        f"Its adapter_config.json names the base {saved!r}, and the model's is {built!r}. "
        f"{remedy if len(bases) > 1 else 'Build the model on that base'}. If it has the same weights under another "
        f"name, set `{_BASE}` in the model's `peft_config` to the saved one."
    )


def warn_if_started_afresh(before: Mapping[str, Tensor], weights: Mapping[str, Tensor], path: Path) -> None:
    """Of two consecutive adapters on one base. No file says whether the first was merged before the second began."""
    keys = [key for key in weights if "lora_A" in key and key in before and before[key].shape == weights[key].shape]
    if not keys:
        return
    old, new = (torch.cat([each[key].flatten().float() for key in keys]) for each in (before, weights))
    if torch.cosine_similarity(old, new, dim=0) < _UNRELATED:
        warnings.warn(
            f"The adapter in {path} was started afresh. If the one before it was merged into the base, return "
            "a function from the task's index to the model on the merged base, and import again.",
            RecordingWarning,
            stacklevel=2,
        )


def _base_name(checkpoint: Path) -> str:
    return str(settings_beside(checkpoint, "adapter_config.json").get(_BASE) or "")


def _last_part(name: str) -> str:
    return PurePosixPath(name.replace("\\", "/")).name
