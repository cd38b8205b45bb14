"""Compares the built model with the settings that Transformers and peft save beside the weights.

A setting such as `lora_alpha` or `num_attention_heads` changes the output without changing any tensor's shape, so
loading the weights would not reveal a mismatch.
"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from kdrift_core.errors import UsageError
from kdrift_core.importing.checkpoints import settings_beside

_MODEL_SETTINGS_TO_SKIP = re.compile(
    r"_.*|architectures|auto_map|transformers_version|(torch_)?dtype|problem_type|finetuning_task|use_cache"
    r"|id2label|label2id|num_labels|vocab_size|(bos|eos)_token_id|return_dict|output_(attentions|hidden_states)"
    r"|.*(dropout|drop_path|drop_rate|pdrop|layerdrop).*|initializer_.*|gradient_checkpointing"
)
"""Settings that may differ: they are metadata, matter only in training, or are checked through the weights' shapes."""
_ADAPTER_SETTINGS_TO_SKIP = re.compile(
    r"base_model_name_or_path|revision|auto_mapping|peft_version|task_type|inference_mode|runtime_config|.*dropout"
    r"|target_modules|exclude_modules|layers_to_transform|layers_pattern|modules_to_save|bias"
)
"""Adapter settings that may differ. The weights' keys already show which modules the adapter is attached to."""


def require_same_settings(model: nn.Module, checkpoint: Path) -> None:
    """Raise if `config.json` or `adapter_config.json` describes another model than the built one."""
    _require_same_model_settings(model, checkpoint)
    _require_same_adapter_settings(model, checkpoint)


def _require_same_model_settings(model: nn.Module, checkpoint: Path) -> None:
    config: Any = getattr(model, "config", None)
    saved = settings_beside(checkpoint, "config.json") if hasattr(config, "to_dict") else None
    if not saved:
        return
    built = _as_json(config.to_dict())
    if differences := [*_differences(saved, built, _MODEL_SETTINGS_TO_SKIP), *_moved_labels(saved, built)]:
        raise UsageError(
            f"Its config.json has {'; '.join(differences[:6])}. Build the model from that file, with `from_pretrained`."
        )


def _require_same_adapter_settings(model: nn.Module, checkpoint: Path) -> None:
    config = adapter_config(model)
    saved = settings_beside(checkpoint, "adapter_config.json") if config else None
    if not saved:
        return
    # A file from an older peft lacks the newer settings. Its adapter behaves as with their defaults.
    saved = _as_json(type(config)().to_dict()) | saved
    built = _as_json(config.to_dict())
    if differences := list(
        _differences(_ignoring_harmless_init(saved), _ignoring_harmless_init(built), _ADAPTER_SETTINGS_TO_SKIP)
    ):
        raise UsageError(
            f"Its adapter_config.json has {'; '.join(differences[:6])}. Build the adapter from that file, with "
            "`get_peft_model(base, PeftConfig.from_pretrained(folder))`."
        )


def adapter_config(model: nn.Module) -> Any:
    """The peft configuration of a model with one adapter, or None."""
    configs = list(getattr(model, "peft_config", {}).values())
    return configs[0] if len(configs) == 1 else None


def _as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as they would be read back from JSON: tuples and sets become lists, and keys become strings."""
    return json.loads(
        json.dumps(settings, default=lambda value: sorted(value) if isinstance(value, set) else str(value))
    )


def _differences(saved: Mapping[str, Any], built: Mapping[str, Any], skipped: re.Pattern[str]) -> Iterator[str]:
    """Describe each setting that differs. All empty values, such as None, False and [], count as equal."""
    for name, value in saved.items():
        if name not in built or skipped.fullmatch(name):
            continue
        if name.endswith("_config") and isinstance(value, dict) and isinstance(built[name], dict):
            yield from (f"{name}.{found}" for found in _differences(value, built[name], skipped))
        elif value != built[name] and (value or built[name]):
            yield f"{name}={value!r:.80} where the model has {built[name]!r:.80}"


def _moved_labels(saved: Mapping[str, Any], built: Mapping[str, Any]) -> Iterator[str]:
    """Describe each class name that the model has in another output column than the checkpoint.

    A name that the model lacks is no fault, since a head may grow and its labels may be unnamed.
    """
    names = built.get("id2label") or {}
    for column, name in (saved.get("id2label") or {}).items():
        if names.get(column) != name and name in names.values():
            yield f"the label {name!r} in column {column} where the model has {names.get(column)!r}"


def _ignoring_harmless_init(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with every initialisation that leaves the base model alone replaced by the default, True.

    The trained weights overwrite the initial ones. So the initialisation matters only for methods that also change the
    base model, such as PiSSA (Meng et al., 2024).
    """
    is_init = re.compile(r"init_\w*weights").fullmatch
    harmless = (True, False, "gaussian", "orthogonal", "eva")
    return {name: True if is_init(name) and value in harmless else value for name, value in settings.items()}
