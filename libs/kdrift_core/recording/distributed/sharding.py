"""Gathers a model that FSDP has sharded, so that one rank can run it alone."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from kdrift_core.recording.capture.preserve_state import preserved_contents

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_state_dict_pre_hooks")


@contextmanager
def unsharded(model: Any) -> Iterator[Any]:
    """Yield the model with its full weights. If the model is sharded, every rank must enter this block."""
    modules = list(model.modules()) if isinstance(model, nn.Module) else []
    with ExitStack() as stack:
        if any(map(is_fsdp_wrapper, modules)):
            model = _unwrap(model, modules, stack)
        elif any(_is_dtensor(parameter) for module in modules for parameter in module._parameters.values()):
            _gather(modules, stack)
        yield model


def is_fsdp_wrapper(module: Any) -> bool:
    """Whether a module is a `FullyShardedDataParallel`. This does not import FSDP if the user has not done so."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    return fsdp is not None and isinstance(module, fsdp.FullyShardedDataParallel)


def _is_dtensor(tensor: Any) -> bool:
    return hasattr(tensor, "full_tensor")


def _unwrap(model: Any, modules: list[Any], stack: ExitStack) -> nn.Module:
    """For `FullyShardedDataParallel`: gather the weights, and replace each wrapper by the module that it wraps."""
    wrapper = next(filter(is_fsdp_wrapper, modules))
    stack.enter_context(type(wrapper).summon_full_params(model, writeback=False))
    stack.enter_context(preserved_contents(module._modules for module in modules))
    for module in modules:
        for name, child in module._modules.items():
            if is_fsdp_wrapper(child):
                module._modules[name] = child.module
    return model.module if is_fsdp_wrapper(model) else model


def _gather(modules: list[Any], stack: ExitStack) -> None:
    """For `fully_shard`: replace the shards by full tensors, and remove the hooks that would wait for all ranks."""
    for module in modules:
        if hasattr(module, "reshard"):
            module.reshard()
    stack.enter_context(
        preserved_contents(vars(module)[name] for module in modules for name in ("_parameters", *_HOOKS))
    )
    whole: dict[int, nn.Parameter] = {}
    for module in modules:
        for name, shard in module._parameters.items():
            if _is_dtensor(shard):
                if id(shard) not in whole:
                    with torch.no_grad():
                        whole[id(shard)] = nn.Parameter(shard.full_tensor(), shard.requires_grad)
                module._parameters[name] = whole[id(shard)]
        for hooks in (vars(module)[name] for name in _HOOKS):
            for key, hook in list(hooks.items()):
                if getattr(hook, "__module__", "").startswith("torch.distributed"):
                    del hooks[key]
