"""Reads the tensors out of a `torch.save` file, without running any code that the file names.

PyTorch's own `weights_only` refuses a whole checkpoint if it holds one other object, such as an `argparse.Namespace`.
Here the few functions that rebuild tensors are allowed. Every other class or function is replaced by a stand-in that
does nothing but keep the object's attributes.
"""

import pickle
import tarfile
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from kdrift_core.base.extras import release
from kdrift_core.errors import UsageError

_DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}
_BUILDERS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_tensor_v3": lambda *args: torch._utils._rebuild_tensor_v3(*args),
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    "torch._tensor._rebuild_from_type_v2": lambda build, kind, args, state: build(*args),
}


class _StandIn(dict[Any, Any]):
    """Replaces an object of any class in the pickle. It keeps the attributes as dict items, so tensors are found."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any) -> "_StandIn":
        return _StandIn()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            # A pickled module keeps its tensors and children in three dicts of its own.
            parts = [state[name] for name in ("_parameters", "_buffers", "_modules") if name in state]
            for part in parts or [state]:
                self.update(part)

    def append(self, item: Any) -> None:
        pass

    add = extend = append


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        qualified = f"{module}.{name}"
        if qualified in _DTYPES:
            return _DTYPES[qualified]
        # Return a fresh function or class each time. A pickle can set attributes on it, which must not outlast this
        # load.
        if build := _BUILDERS.get(qualified):
            return lambda *args: build(*args)
        return type("StandIn", (_StandIn,), {})


_PICKLE = SimpleNamespace(
    __name__=__name__, Unpickler=_Unpickler, load=lambda file, **options: _Unpickler(file, **options).load()
)


def load_inert(path: Path) -> Any:
    """The file's content as nested dicts with tensors in them."""
    is_zip = zipfile.is_zipfile(path)
    # `torch.load` would pass TorchScript and tar archives to other loaders, which bypass our unpickler.
    if is_zip:
        with zipfile.ZipFile(path) as archive:
            needs_other_loader = any("constants.pkl" in name for name in archive.namelist())
    else:
        needs_other_loader = tarfile.is_tarfile(path)
    if needs_other_loader:
        raise UsageError(f"{path} is a TorchScript or tar archive. Save `model.state_dict()` in its place.")
    mmap_option: dict[str, Any] = {"mmap": is_zip} if release(torch.__version__) >= (2, 1) else {}
    try:
        return torch.load(str(path), map_location="cpu", pickle_module=_PICKLE, weights_only=False, **mmap_option)
    except Exception as error:
        raise UsageError(
            f"{path} is cut off, or is not a PyTorch checkpoint ({type(error).__name__}: {str(error)[:200]}). "
            "Give files that torch.save or safetensors wrote."
        ) from None
