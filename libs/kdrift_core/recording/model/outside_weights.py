"""Finds weights that a forward pass uses and the model's state dict lacks.

PyTorch does not see a module in a plain list or object, nor one that `forward=` takes from its surroundings. Left
alone, such a module would run in training mode, and its weights would seem never to change.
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
        """What is recorded beside the model's state dict, by its path from the model. The rest are constants."""
        self.beyond_reach: dict[int, tuple[str, int]] = {}
        """The name and size of each trainable parameter that only `forward=` leads to."""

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
        """Through each part's own `eval`, which it may have overridden."""
        for module in (self.model, *self.outside):
            module.eval()
        return self

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Module]]:
        """Each module under the name that its weights have."""
        yield from self.model.named_modules()
        paths = {id(part): path for path, part in self.stored.items()}
        for module in self.outside:
            path = paths.get(id(module))
            yield from ((name if path else "", inner) for name, inner in module.named_modules(prefix=path or ""))

    def take_in(
        self, run: Callable[[TorchFunctionMode], object], forward: Callable[..., Any], recorded: Collection[str]
    ) -> None:
        """Run passes until one meets no unknown parameter. `recorded` has the keys of the stage before."""
        passed: list[Tensor] = []
        while True:
            known = [*self.state().values(), *self.outside.parameters(), *passed]
            try:
                run(_UnknownParameterWatch({id(tensor) for tensor in known}))
            except _UnknownParameterError as found:
                passed.append(found.parameter)
                if self._adopt(found.parameter, forward, recorded):
                    continue
            return self._require_most_weights()

    def _adopt(self, parameter: nn.Parameter, forward: Callable[..., Any], recorded: Collection[str]) -> bool:
        """Returns False for a parameter that nothing leads to, such as one that the pass makes anew each time."""
        known = {id(module) for module in self.modules()}
        from_model = _find(parameter, {"": self.model}, known)
        found = from_model or _find(parameter, _surroundings(forward), known)
        if found is None:
            return False
        path, part = found
        parameters = list(part.parameters()) if isinstance(part, nn.Module) else [part]
        trainable = [each for each in parameters if each.requires_grad]
        if isinstance(part, nn.Module):
            self.outside.append(part)
        if not from_model:
            self.beyond_reach |= {id(each): (path, each.numel()) for each in trainable}
        elif trainable or not model_state(self.model) or any(f"{key}.".startswith(f"{path}.") for key in recorded):
            self.stored[path] = part
        return True

    def _require_most_weights(self) -> None:
        """A head or a bias layer beside the model is kept as a constant. The network itself must not be."""
        outside = sum(size for _, size in self.beyond_reach.values())
        if outside > sum(tensor.numel() for tensor in self.state().values()):
            name, _ = max(self.beyond_reach.values(), key=lambda entry: entry[1])
            raise UsageError(
                f"Most of the weights that `forward=` uses are in `{name}`, which is no part of the model, so their "
                "drift could not be followed. Give a module that holds them all, such as an `nn.ModuleDict`; or, if "
                "they are never trained, say so with `requires_grad_(False)`."
            )


class _UnknownParameterError(BaseException):
    """Ends a pass before it can change the module that owns the parameter. The user's `except` must not catch it."""

    def __init__(self, parameter: nn.Parameter) -> None:
        self.parameter = parameter


class _UnknownParameterWatch(TorchFunctionMode):
    def __init__(self, known: set[int]) -> None:
        super().__init__()
        self.known = known

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for argument in tree_flatten((args, kwargs))[0]:
            if isinstance(argument, nn.Parameter) and id(argument) not in self.known:
                raise _UnknownParameterError(argument)
        return func(*args, **kwargs or {})


def _surroundings(forward: Any) -> dict[str, Any]:
    """The objects that a function can reach by name."""
    if isinstance(forward, partial):
        given = {f"args[{index}]": value for index, value in enumerate(forward.args)}
        return given | forward.keywords | _surroundings(forward.func)
    if not inspect.isfunction(forward):
        return {"forward": getattr(forward, "__self__", forward)}
    variables = inspect.getclosurevars(forward)
    defaults = {name: parameter.default for name, parameter in inspect.signature(forward).parameters.items()}
    return {**variables.globals, **variables.nonlocals, **defaults}


def _find(parameter: nn.Parameter, roots: dict[str, Any], known: set[int]) -> tuple[str, Any] | None:
    """The nearest unknown module that holds a parameter, or else the parameter itself, with its path."""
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
        return [] if len(item) > MAX_ITEMS else list(item.items() if isinstance(item, dict) else enumerate(item))
    if isinstance(item, nn.Module):
        plain = [(name, part) for name, part in vars(item).items() if name not in ("_modules", "_parameters")]
        return [*item._modules.items(), *item._parameters.items(), *plain]
    # An optimiser leads to the parameters, and not to their module.
    if isinstance(item, type | ModuleType | Optimizer) or not hasattr(item, "__dict__"):
        return []
    return list(vars(item).items())
