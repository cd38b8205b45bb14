"""Use a model that is in the middle of training, and hand it back exactly as it was."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

from kdrift_core.network.precision import strict_float32
from kdrift_core.network.preconditions import is_written, named
from kdrift_core.network.switches import compiler_off
from kdrift_core.recording.capture.preserve_state import nested_objects, own_randomness, preserved_contents

_HALF = (torch.float16, torch.bfloat16)


class DispatchMode(TorchDispatchMode):
    """A dispatch mode that does not import the compiler, which takes seconds."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


@contextmanager
def preserved_model(model: nn.Module) -> Iterator[None]:
    """Within the block the model runs eagerly in float32, and whatever it does to itself is undone after.

    That covers modes, attributes, caches, writes to its tensors and the random state. Nothing is deep-copied.
    """
    modules = list(model.modules())
    held, modes = nested_objects(vars(module) for module in modules), [module.training for module in modules]
    # A module with very many children or tensors holds them in containers that `within` does not look into.
    candidates = {id(v): v for v in [*held, *model.parameters(), *model.buffers()] if isinstance(v, Tensor)}
    tensors = [(v, v.data, v.requires_grad) for v in candidates.values() if v.layout == torch.strided]
    guard = _Guard()
    with ExitStack() as stack:
        for context in (own_randomness(), strict_float32(), compiler_off(), preserved_contents(held)):
            stack.enter_context(context)
        try:
            for tensor, data, _ in tensors:
                guard.watched.add(storage_of(data))
                if data.dtype in _HALF:
                    tensor.data = data.float()
            for module in modules:
                # A wrapper would wait for the other ranks, or run the model on other threads.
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


def storage_of(tensor: Tensor) -> int:
    """The same number for all tensors that share their memory."""
    return tensor.untyped_storage()._cdata


def widened(arguments: Any) -> Any:
    """Arguments with float32 in place of each half-precision type."""
    return tree_map_only(torch.dtype, lambda dtype: torch.float32 if dtype in _HALF else dtype, arguments)


class _Guard(DispatchMode):
    """Keeps the old content of each watched storage that is written to, and keeps casts in float32."""

    def __init__(self) -> None:
        super().__init__()
        self.watched: set[int] = set()
        self._saved: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not hasattr(func, "_schema"):
            return func(*args, **kwargs)
        given = named(func, args, kwargs)
        for argument in func._schema.arguments:
            # Batch normalisation updates its statistics without declaring it.
            if is_written(argument) or argument.name in ("running_mean", "running_var"):
                for tensor in tree_flatten(given.get(argument.name))[0]:
                    if isinstance(tensor, Tensor) and storage_of(tensor) in self.watched:
                        self.watched.remove(storage_of(tensor))
                        self._saved.append((tensor.untyped_storage(), tensor.untyped_storage().clone()))
        if "dtype" in given:
            args, kwargs = widened((args, kwargs))
        return func(*args, **kwargs)

    def undo(self) -> None:
        for storage, content in self._saved:
            storage.copy_(content)
