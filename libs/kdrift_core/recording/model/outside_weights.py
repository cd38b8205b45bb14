"""Finds weights that a forward pass uses and the model's state dict lacks.

PyTorch does not register a module that is kept in a plain list or object, or that `forward=` takes from a closure or a
global. If the recorder missed such a module, it would run in training mode, and its weights would seem never to change.
"""

import inspect
from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten

from kdrift_core.errors import UsageError
from kdrift_core.recording.capture.preserve_state import MAX_DEPTH, MAX_ITEMS
from kdrift_core.recording.model.weights import model_state


class WholeModel(nn.Module):
    """The user's model, and the modules and parameters outside it that its forward pass uses."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.outside = nn.ModuleList()
        self.stored: dict[str, nn.Module | nn.Parameter] = {}
        """The outside parts that are recorded as weights, by attribute path from the model.

        The rest become constants.
        """
        self.only_in_forward: dict[int, tuple[str, int]] = {}
        """The name and size of each trainable parameter that `forward=` can reach and the model cannot, by its `id`."""

    def state(self) -> dict[str, Tensor]:
        """The tensors to record as the stage's weights."""
        state = model_state(self.model)
        for path, part in self.stored.items():
            if isinstance(part, nn.Module):
                state |= {f"{path}.{key}": tensor for key, tensor in model_state(part).items()}
            else:
                state[path] = part
        return state

    def eval(self) -> "WholeModel":
        """Call each part's own `eval`, since a part may have overridden it."""
        for module in (self.model, *self.outside):
            module.eval()
        return self

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Module]]:
        """Each module, under the name that its recorded weights start with. A module with none has an empty name."""
        yield from self.model.named_modules()
        paths = {id(part): path for path, part in self.stored.items()}
        for module in self.outside:
            path = paths.get(id(module))
            yield from ((name if path else "", inner) for name, inner in module.named_modules(prefix=path or ""))

    def find_outside_weights(
        self, run: Callable[[TorchFunctionMode], object], forward: Callable[..., Any], recorded: Collection[str]
    ) -> None:
        """Repeat the forward pass, adding each unknown parameter's module, until a pass meets no unknown parameter.

        `run` makes one pass under the given mode. `recorded` has the keys of the previous stage's weights.
        """
        handled: list[Tensor] = []
        while True:
            known = [*self.state().values(), *self.outside.parameters(), *handled]
            try:
                run(_UnknownParameterWatch({id(tensor) for tensor in known}))
            except _UnknownParameterError as found:
                handled.append(found.parameter)
                if self._adopt(found.parameter, forward, recorded):
                    continue
            return self._require_most_weights()

    def _adopt(self, parameter: nn.Parameter, forward: Callable[..., Any], recorded: Collection[str]) -> bool:
        """Find the module that owns a parameter, and add it.

        Returns False if the parameter cannot be found, as when the forward pass creates it anew each time.
        """
        known = {id(module) for module in self.modules()}
        from_model = _find(parameter, {"": self.model}, known)
        found = from_model or _find(parameter, _reachable_objects(forward), known)
        if found is None:
            return False
        path, part = found
        parameters = list(part.parameters()) if isinstance(part, nn.Module) else [part]
        trainable = [each for each in parameters if each.requires_grad]
        if isinstance(part, nn.Module):
            self.outside.append(part)
        if not from_model:
            self.only_in_forward |= {id(each): (path, each.numel()) for each in trainable}
        # A frozen part stays a constant, unless the model has no other weights or an earlier stage recorded the part.
        elif trainable or not model_state(self.model) or any(f"{key}.".startswith(f"{path}.") for key in recorded):
            self.stored[path] = part
        return True

    def _require_most_weights(self) -> None:
        """Raise if only `forward=` can reach most of the weights.

        Such weights are recorded as constants. That is acceptable for a head or a bias layer, but not for the network.
        """
        outside = sum(size for _, size in self.only_in_forward.values())
        if outside > sum(tensor.numel() for tensor in self.state().values()):
            name, _ = max(self.only_in_forward.values(), key=lambda entry: entry[1])
            raise UsageError(
                f"Most of the weights that `forward=` uses are in `{name}`, which is no part of the model, so their "
                "drift could not be followed. Give a module that holds them all, such as an `nn.ModuleDict`; or, if "
                "they are never trained, say so with `requires_grad_(False)`."
            )


class _UnknownParameterError(BaseException):
    """Aborts a forward pass at an unknown parameter, before the pass can change its module in training mode.

    It is a `BaseException`, so that an `except Exception` in the user's code does not catch it.
    """

    def __init__(self, parameter: nn.Parameter) -> None:
        self.parameter = parameter


class _UnknownParameterWatch(TorchFunctionMode):
    """Raises `_UnknownParameterError` when a torch function receives a parameter whose `id` is not in `known`."""

    def __init__(self, known: set[int]) -> None:
        super().__init__()
        self.known = known

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for argument in tree_flatten((args, kwargs))[0]:
            if isinstance(argument, nn.Parameter) and id(argument) not in self.known:
                raise _UnknownParameterError(argument)
        return func(*args, **kwargs or {})


def _reachable_objects(forward: Any) -> dict[str, Any]:
    """The objects that a function can reach by name."""
    if isinstance(forward, partial):
        given = {f"args[{index}]": value for index, value in enumerate(forward.args)}
        return given | forward.keywords | _reachable_objects(forward.func)
    if not inspect.isfunction(forward):
        return {"forward": getattr(forward, "__self__", forward)}
    variables = inspect.getclosurevars(forward)
    defaults = {name: parameter.default for name, parameter in inspect.signature(forward).parameters.items()}
    return {**variables.globals, **variables.nonlocals, **defaults}


def _find(parameter: nn.Parameter, roots: dict[str, Any], known: set[int]) -> tuple[str, Any] | None:
    """Search breadth first from `roots` for a parameter.

    Returns the nearest unknown module that holds it, or else the parameter itself, with the attribute path to it.
    """
    queue = deque(roots.items())
    visited: set[int] = set()
    while queue:
        path, item = queue.popleft()
        if id(item) in visited or path.count(".") > 2 * MAX_DEPTH:
            continue
        visited.add(id(item))
        is_outside = isinstance(item, nn.Module) and id(item) not in known
        if item is parameter or (is_outside and any(each is parameter for each in item.parameters())):
            return path, item
        queue += [(f"{path}.{name}".lstrip("."), part) for name, part in _named_parts(item)]
    return None


def _named_parts(item: Any) -> list[tuple[Any, Any]]:
    if isinstance(item, dict | list | tuple):
        if len(item) > MAX_ITEMS:
            return []
        return list(item.items() if isinstance(item, dict) else enumerate(item))
    if isinstance(item, nn.Module):
        plain = [(name, part) for name, part in vars(item).items() if name not in ("_modules", "_parameters")]
        return [*item._modules.items(), *item._parameters.items(), *plain]
    # Optimisers are skipped: a search through one would find the bare parameter, and miss the module that owns it.
    if isinstance(item, type | ModuleType | Optimizer) or not hasattr(item, "__dict__"):
        return []
    return list(vars(item).items())
