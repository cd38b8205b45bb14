"""Runs a model that is in the middle of training, and leaves it exactly as it was."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

from kdrift_core.base.extras import release
from kdrift_core.network.precision import strict_float32
from kdrift_core.network.preconditions import arguments_by_name
from kdrift_core.network.switches import replaced_attribute
from kdrift_core.recording.capture.preserve_state import nested_objects, own_randomness, preserved_contents

_HALF = (torch.float16, torch.bfloat16)


class DispatchMode(TorchDispatchMode):
    """A mode that sees every ATen operator that runs, without spending seconds on importing the compiler."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


@contextmanager
def preserved_model(model: nn.Module) -> Iterator[None]:
    """Within the block the model runs eagerly in float32. Afterwards, whatever it changed in itself is undone.

    That covers its modes, attributes and caches, writes to its tensors, and the random state. The model is not copied.
    """
    modules = list(model.modules())
    held = nested_objects(vars(module) for module in modules)
    modes = [module.training for module in modules]
    # `nested_objects` skips very long containers, so ask the model for its parameters and buffers too.
    candidates = {id(v): v for v in [*held, *model.parameters(), *model.buffers()] if isinstance(v, Tensor)}
    tensors = [(v, v.data, v.requires_grad) for v in candidates.values() if v.layout == torch.strided]
    guard = _WriteGuard()
    with ExitStack() as stack:
        for context in (own_randomness(), strict_float32(), _compiler_off(), preserved_contents(held)):
            stack.enter_context(context)
        try:
            for tensor, data, _ in tensors:
                guard.watched.add(storage_of(data))
                if data.dtype in _HALF:
                    tensor.data = data.float()
            for module in modules:
                # Bypass these wrappers. They would wait for the other ranks, or run the model on other threads.
                if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
                    vars(module)["forward"] = module.module
            with guard:
                yield
        finally:
            guard.undo()
            for tensor, data, trainable in tensors:
                tensor.data = data
                if tensor.requires_grad != trainable:
                    tensor.requires_grad_(trainable)
            # A scripted module keeps its mode outside its attributes.
            for module, training in zip(modules, modes, strict=True):
                module.training = training


def is_written(argument: Any) -> bool:
    """Whether an operator writes to this argument of its schema."""
    return argument.alias_info is not None and argument.alias_info.is_write


def storage_of(tensor: Tensor) -> int:
    """An identifier of a tensor's memory, which is the same for all its views."""
    return tensor.untyped_storage()._cdata


def without_half_precision(arguments: Any) -> Any:
    """Arguments with float32 in place of each half-precision type."""
    return tree_map_only(torch.dtype, lambda dtype: torch.float32 if dtype in _HALF else dtype, arguments)


def _compiler_off() -> AbstractContextManager[Any]:
    """Within the block, code under `torch.compile` runs eagerly. Its compiled version is kept for later."""
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    if release(torch.__version__) >= (2, 6):
        return torch.compiler.set_stance("force_eager")
    # A compiled function first installs the compiler's hook, so make that do nothing. With `config.disable`, torch
    # would never compile the function again.
    frames = sys.modules["torch._dynamo.eval_frame"]
    installer = "_maybe_set_eval_frame" if hasattr(frames, "_maybe_set_eval_frame") else "set_eval_frame"
    return replaced_attribute(frames, installer, lambda hook: None)


class _WriteGuard(DispatchMode):
    """Copies each watched storage before the first write to it, so that `undo` can restore it.

    It also turns casts to half precision into casts to float32.
    """

    def __init__(self) -> None:
        super().__init__()
        self.watched: set[int] = set()
        self._saved: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not hasattr(func, "_schema"):
            return func(*args, **kwargs)
        given = arguments_by_name(func, args, kwargs)
        for argument in func._schema.arguments:
            # Batch normalisation updates its statistics without declaring it.
            if is_written(argument) or argument.name in ("running_mean", "running_var"):
                for tensor in tree_flatten(given.get(argument.name))[0]:
                    if isinstance(tensor, Tensor) and storage_of(tensor) in self.watched:
                        self.watched.remove(storage_of(tensor))
                        self._saved.append((tensor.untyped_storage(), tensor.untyped_storage().clone()))
        if "dtype" in given:
            args, kwargs = without_half_precision((args, kwargs))
        return func(*args, **kwargs)

    def undo(self) -> None:
        for storage, content in self._saved:
            storage.copy_(content)
