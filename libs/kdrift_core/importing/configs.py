"""Holds the built model to the settings that Transformers and peft save beside the weights.

A setting such as `lora_alpha` or `num_attention_heads` changes the output, and no shape.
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
"""These are records, or matter only in training, or show in the weights' shapes."""
_ADAPTER_SETTINGS_TO_SKIP = re.compile(
    r"base_model_name_or_path|revision|auto_mapping|peft_version|task_type|inference_mode|runtime_config|.*dropout"
    r"|target_modules|exclude_modules|layers_to_transform|layers_pattern|modules_to_save|bias"
)
"""The same for an adapter. Where it is attached shows in the weights' keys."""


def require_same_settings(model: nn.Module, checkpoint: Path) -> None:
    """Raise if `config.json` or `adapter_config.json` describes another model than the built one."""
    config: Any = getattr(model, "config", None)
    if hasattr(config, "to_dict") and (saved := settings_beside(checkpoint, "config.json")):
        built = _as_json(config.to_dict())
        if differences := [*_differences(saved, built, _MODEL_SETTINGS_TO_SKIP), *_moved_labels(saved, built)]:
            raise UsageError(
                f"Its config.json has {'; '.join(differences[:6])}. Build the model from that file, with "
                "`from_pretrained`."
            )
    if (config := adapter_config(model)) and (saved := settings_beside(checkpoint, "adapter_config.json")):
        # A file from an older peft lacks the newer settings, and was trained with their defaults.
        saved = _as_json(type(config)().to_dict()) | saved
        built = _as_json(config.to_dict())
        if differences := list(_differences(_plain_init(saved), _plain_init(built), _ADAPTER_SETTINGS_TO_SKIP)):
            raise UsageError(
                f"Its adapter_config.json has {'; '.join(differences[:6])}. Build the adapter from that file, with "
                "`get_peft_model(base, PeftConfig.from_pretrained(folder))`."
            )


def adapter_config(model: nn.Module) -> Any:
    """The peft configuration of a model with one adapter, or None."""
    configs = list(getattr(model, "peft_config", {}).values())
    return configs[0] if len(configs) == 1 else None


def _as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as a file would give them: lists for tuples, and text for keys."""
    return json.loads(
        json.dumps(settings, default=lambda value: sorted(value) if isinstance(value, set) else str(value))
    )


def _differences(saved: Mapping[str, Any], built: Mapping[str, Any], skipped: re.Pattern[str]) -> Iterator[str]:
    for name, value in saved.items():
        if name not in built or skipped.fullmatch(name):
            continue
        if name.endswith("_config") and isinstance(value, dict) and isinstance(built[name], dict):
            yield from (f"{name}.{found}" for found in _differences(value, built[name], skipped))
        elif value != built[name] and (value or built[name]):
            yield f"{name}={value!r:.80} where the model has {built[name]!r:.80}"


def _moved_labels(saved: Mapping[str, Any], built: Mapping[str, Any]) -> Iterator[str]:
    """A head may grow and its labels may be unnamed, but a name must stay in its column."""
    names = built.get("id2label") or {}
    for column, name in (saved.get("id2label") or {}).items():
        if names.get(column) != name and name in names.values():
            yield f"the label {name!r} in column {column} where the model has {names.get(column)!r}"


def _plain_init(settings: Mapping[str, Any]) -> dict[str, Any]:
    """How an adapter was initialised matters only for methods such as PiSSA, which also change the base."""
    is_init = re.compile(r"init_\w*weights").fullmatch
    plain = (True, False, "gaussian", "orthogonal", "eva")
    return {name: True if is_init(name) and value in plain else value for name, value in settings.items()}
