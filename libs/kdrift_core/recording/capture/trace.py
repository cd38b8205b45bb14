"""Watch one real forward pass, and write down its operators."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten

from kdrift_core.base.extras import release
from kdrift_core.errors import CaptureError
from kdrift_core.network.graph import Node
from kdrift_core.network.operators import aten_overloads
from kdrift_core.network.preconditions import is_written, named
from kdrift_core.recording.capture.preserve_model import DispatchMode, storage_of, widened
from kdrift_core.recording.capture.tape import Tape, Value, place_of

_LIBRARIES = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[2]}/")
_COPIES = {"clone", "contiguous", "detach", "alias", "lift_fresh", "lift_fresh_copy", "requires_grad"}
_CASTS = {"to", "_to_copy", "type_as"}
_DROPOUTS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}
_RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "view_as", "reshape_as"}
_BLANKS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "zero"}
_PLACEMENT = {"device", "layout", "pin_memory", "memory_format"}
_EXITS = {"numpy", "tolist", "__array__", "__dlpack__"}


@dataclass
class Trace:
    """One pass at one batch size."""

    nodes: list[Node]
    constants: dict[str, Tensor]
    input_reads: list[str]
    """The user's lines that read values of the input into Python."""
    weight_reads: list[str]
    """Those that read values of the weights."""
    discrete: bool
    """The pass makes a discrete choice from the input, so a few samples do not show all that it does."""


def trace(model: nn.Module, state: Mapping[str, Tensor], call: Callable[[Tensor], Tensor], x: Tensor) -> Trace:
    """Trace `call(x)`, within `borrowed(model)`. Raises `CaptureError` for what a graph cannot hold."""
    tracer = _Tracer(Tape(x, state), {id(module): path for path, module in model.named_modules()})
    # Inference mode shows whole operators such as `linear`, before autograd would take them apart.
    with torch.inference_mode(), _Exits(tracer), tracer:
        logits = call(x)
    tape = tracer.tape
    output = tape.value(logits).read()
    discrete = any(tape.entries[node].discrete for node in tape.needed(output))
    return Trace(*tape.finish(output), list(tracer.input_reads), list(tracer.weight_reads), discrete)


class _Tracer(DispatchMode):
    def __init__(self, tape: Tape, paths: dict[int, str]) -> None:
        super().__init__()
        self.tape, self.paths = tape, paths
        self.input_reads: dict[str, None] = {}
        self.weight_reads: dict[str, None] = {}

    def read_out(self, arguments: Any) -> None:
        """Note that the values of these tensors leave PyTorch."""
        for tensor in tree_flatten(arguments)[0]:
            if isinstance(tensor, Tensor):
                entry = self.tape.entries[self.tape.value(tensor).read()]
                if entry.from_input or entry.from_weights:
                    (self.input_reads if entry.from_input else self.weight_reads)[_user_line()] = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = widened((args, kwargs or {}))
        if not hasattr(func, "_schema"):
            return self._higher_order(func, args)
        if func is torch.ops.aten.detach.default and release(torch.__version__) < (2, 5):
            return _with_version_counter(args[0])
        name, tape = _pure_name(func), self.tape
        if any(str(result.type) in ("bool", "int", "float", "number") for result in func._schema.returns):
            if name in ("item", "_local_scalar_dense", "is_nonzero", "equal", "allclose"):
                self.read_out(args)
            return func(*args, **kwargs)
        special = name in _COPIES | _CASTS | _DROPOUTS | _RESHAPES | _BLANKS or name == "copy"
        if not special and _pure_twin(func) is None and (parts := _decomposition(func)):
            with self:
                if (result := parts(*args, **kwargs)) is not NotImplemented:
                    return result

        tape.module = self._module()
        given = named(func, args, kwargs)
        first = tape.value(args[0]) if args and isinstance(args[0], Tensor) else None
        first_place = place_of(args[0]) if first else None
        written = [given[a.name] for a in func._schema.arguments if is_written(a) and a.name in given]
        outs = {a.name for a in func._schema.arguments if a.is_out}
        encoded = tape.encode(args) if name not in _CASTS | _COPIES else tape.encode(args[:1])
        keywords = {key: tape.encode(v) for key, v in kwargs.items() if key not in _PLACEMENT | outs}
        result = func(*args, **kwargs)
        emit = self._emitter(func, name, given, result, encoded, keywords)

        parts_of: list[tuple[Any, Callable[[int | None], int]]] = [(result, emit)]
        if isinstance(result, list | tuple):
            parts_of = [(part, partial(_item_of, tape, emit, i)) for i, part in enumerate(result)]
        for tensor, make in parts_of:
            if not isinstance(tensor, Tensor):
                continue
            if written and torch.Tag.inplace_view not in func.tags:
                node = make(None)
                if any(isinstance(v, Tensor) and v.dtype != tensor.dtype for v in args):
                    node = tape.emit("to.dtype", {"node": node}, tape.encode(tensor.dtype))
                tape.write(tape.value(tensor), node)
            elif first and first_place and storage_of(tensor) == first_place[0]:
                tape.bind(tensor, Value(base=first, view=make))
                tape.value(tensor).read()
            else:
                tape.bind(tensor, Value(node := make(None)))
                entry = tape.entries[node]
                floats = any(isinstance(v, Tensor) and v.is_floating_point() for v in args)
                entry.discrete |= entry.from_input and floats and tensor.dtype == torch.int64
        return result

    def _higher_order(self, func: Any, args: Any) -> Any:
        """`torch.cond` is traced as the `if` that it stands for."""
        if func.name() != "cond":
            raise CaptureError(f"it uses the operator {func.name()}, at {_user_line()}")
        with self:
            return args[1 if args[0] else 2](*args[3])

    def _emitter(
        self,
        func: Any,
        name: str,
        given: dict[str, Any],
        result: Any,
        args: list[Any],
        kwargs: dict[str, Any],
    ) -> Callable[[int | None], int]:
        """A function that emits this call, on another first argument if it is given one."""
        tape, twin = self.tape, _pure_twin(func)
        is_random = (given.get("train") and given.get("p", given.get("dropout"))) or given.get("dropout_p")
        is_random = is_random or (name == "rrelu" and given.get("training"))
        op: str | None = twin
        if name in _COPIES or (name in _DROPOUTS and not is_random):
            op = ""
        elif name in _CASTS:
            op = "" if result.dtype == given["self"].dtype else "to.dtype"
            args, kwargs = [args[0], tape.encode(result.dtype)], {}
        elif name in _RESHAPES and func._overloadname != "dtype":
            # `view` would fail on channels-last tensors.
            op, args, kwargs = "reshape.default", [args[0], list(result.shape)], {}
        elif name in _BLANKS:
            op, args, kwargs = "zeros.default", [list(result.shape)], {"dtype": tape.encode(result.dtype)}
        elif name == "copy":
            op, args, kwargs = "expand.default", [args[1], list(result.shape)], {}
        elif is_random or twin is None:
            drawn = is_random or torch.Tag.nondeterministic_seeded in func.tags
            what = "it draws random numbers in eval mode" if drawn else f"it uses the operator {func}"
            refusal = tape.refuse(f"{what}, at {_user_line()}")
            return lambda _: refusal
        elif linear := self._as_linear(name, given, kwargs):
            op, args = "linear.default", linear

        def emit(first: int | None) -> int:
            actual = args if first is None else [{"node": first}, *args[1:]]
            return tape.emit(op, *actual, **kwargs) if op else actual[0]["node"]

        return emit

    def _as_linear(self, name: str, given: dict[str, Any], kwargs: dict[str, Any]) -> list[Any] | None:
        """The arguments of `linear` for a product with a weight matrix, so that its columns are filters."""
        tape, values = self.tape, list(given.values())
        if name in ("matmul", "mm"):
            x, weight, bias = values[0], values[1], None
        elif name == "addmm" and not kwargs and values[0].ndim == 1:
            bias, x, weight = values[:3]
        else:
            return None
        entry = tape.entries[tape.value(weight).read()]
        if weight.ndim != 2 or entry.from_input or not entry.from_weights:
            return None
        return [tape.encode(x), {"node": tape.emit("t.default", tape.encode(weight))}, tape.encode(bias)]

    def _module(self) -> str:
        for frame in _frames():
            code = frame.f_code
            if code.co_varnames[:1] == ("self",) and (path := self.paths.get(id(frame.f_locals.get("self")))):
                return path
        return ""


class _Exits(TorchFunctionMode):
    """Sees the ways out of PyTorch that are no operators. It also keeps attention off its fused path."""

    def __init__(self, tracer: _Tracer) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _EXITS:
            self.tracer.read_out(args)
        return func(*args, **kwargs or {})


def _with_version_counter(tensor: Tensor) -> Tensor:
    """The same view of the same memory, but no inference tensor.

    Older torch detaches for `.data` and in every factory, such as `zeros`, and then sets the result's version counter.
    """
    with torch.inference_mode(False):
        alias = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        alias.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
        return alias.conj() if tensor.is_conj() else alias


def _item_of(tape: Tape, emit: Callable[[int | None], int], index: int, first: int | None) -> int:
    return tape.emit("item_of", {"node": emit(first)}, index)


def _pure_name(func: Any) -> str:
    """An operator's name without the mark of writing in place."""
    name = func.overloadpacket.__name__
    return name if name.endswith("__") else name.removesuffix("_")


@cache
def _pure_twin(func: Any) -> str | None:
    """The allowed operator that returns what `func` returns or writes."""

    def signature(operator: Any) -> list[tuple[str, str]]:
        return [(a.name, str(a.type)) for a in operator._schema.arguments if not a.is_out]

    name = _pure_name(func)
    candidates = (item for item in aten_overloads().items() if item[0].partition(".")[0] == name)
    matches = (key for key, operator in candidates if signature(operator) == signature(func))
    return next(matches, None) if func.namespace == "aten" else None


@cache
def _decomposition(func: Any) -> Callable[..., Any] | None:
    """PyTorch's own way to compute an operator from simpler ones."""
    if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
        return func.decompose
    if torch.Tag.nondeterministic_seeded in func.tags:
        return None
    from torch._decomp import core_aten_decompositions

    return dict(core_aten_decompositions().items()).get(func)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not trace.__code__:
        yield frame
        frame = frame.f_back


def _user_line() -> str:
    for frame in _frames():
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno} in {frame.f_code.co_name}"
    return "a layer of torch.nn"
