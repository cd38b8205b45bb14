"""Translates a live call of an ATen operator into a node that uses only allowed operators."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from kdrift_core.network.operators import aten_overloads
from kdrift_core.recording.capture.tape import Tape

COPIES = {"clone", "contiguous", "detach", "alias", "lift_fresh", "lift_fresh_copy", "requires_grad"}
CASTS = {"to", "_to_copy", "type_as"}
_DROPOUTS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}
_RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "view_as", "reshape_as"}
_BLANKS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "zero"}
_REWRITTEN = COPIES | CASTS | _DROPOUTS | _RESHAPES | _BLANKS | {"copy"}
"""Operators that `translate` drops, or replaces with another."""

Emit = Callable[[int | None], int]
"""Adds a call to the tape and returns its node. Given a node, it uses that as the call's first argument, which is how
a view is derived again after its base has changed."""


def pure_name(func: Any) -> str:
    """An operator's name without the underscore that marks writing in place: `add` for `add_`."""
    name = func.overloadpacket.__name__
    return name if name.endswith("__") else name.removesuffix("_")


def decomposition(func: Any) -> Callable[..., Any] | None:
    """For an operator that `translate` does not know, torch's way to compute it from simpler ones, if it has one."""
    if pure_name(func) in _REWRITTEN or _allowed_overload(func) is not None:
        return None
    return _torch_decomposition(func)


def translate(
    tape: Tape,
    func: Any,
    given: dict[str, Any],
    result: Any,
    args: list[Any],
    kwargs: dict[str, Any],
    user_line: Callable[[], str],
) -> Emit:
    """Decide which node stands for a call that has just returned `result`.

    `given` has the live arguments by name, and `args` and `kwargs` have them in the graph's notation.
    """
    name = pure_name(func)
    is_random = _draws_random_numbers(name, given)
    # None means that the call needs no node, because its result has the same values as its first argument.
    op = _allowed_overload(func)
    if name in COPIES or (name in _DROPOUTS and not is_random):
        op = None
    elif name in CASTS:
        op = None if result.dtype == given["self"].dtype else "to.dtype"
        args = [args[0], tape.encode(result.dtype)]
        kwargs = {}
    elif name in _RESHAPES and func._overloadname != "dtype":
        # `view` would fail on the channels-last tensors with which a graph is run.
        op = "reshape.default"
        args = [args[0], list(result.shape)]
        kwargs = {}
    elif name in _BLANKS:
        op = "zeros.default"
        args = [list(result.shape)]
        kwargs = {"dtype": tape.encode(result.dtype)}
    elif name == "copy":
        op = "expand.default"
        args = [args[1], list(result.shape)]
        kwargs = {}
    elif is_random or op is None:
        is_random = is_random or torch.Tag.nondeterministic_seeded in func.tags
        reason = "it draws random numbers in eval mode" if is_random else f"it uses the operator {func}"
        refusal = tape.refuse(f"{reason}, at {user_line()}")
        return lambda _: refusal
    elif linear_args := _as_linear(tape, name, given, kwargs):
        op = "linear.default"
        args = linear_args

    def emit(first: int | None) -> int:
        actual = args if first is None else [{"node": first}, *args[1:]]
        return tape.emit(op, *actual, **kwargs) if op else actual[0]["node"]

    return emit


def _draws_random_numbers(name: str, given: dict[str, Any]) -> bool:
    """Whether a call has randomness switched on: dropout, also inside an RNN or attention, or a randomised ReLU."""
    has_dropout = given.get("train") and given.get("p", given.get("dropout"))
    has_attention_dropout = given.get("dropout_p")
    return bool(has_dropout or has_attention_dropout or (name == "rrelu" and given.get("training")))


def _as_linear(tape: Tape, name: str, given: dict[str, Any], kwargs: dict[str, Any]) -> list[Any] | None:
    """If a call is `x @ weight`, the arguments of the equal `linear`, so that it is found as a layer with filters."""
    values = list(given.values())
    if name in ("matmul", "mm"):
        x, weight = values[:2]
        bias = None
    elif name == "addmm" and not kwargs and values[0].ndim == 1:
        bias, x, weight = values[:3]
    else:
        return None
    weight_node = tape.nodes[tape.value(weight).read()]
    if weight.ndim != 2 or weight_node.from_input or not weight_node.from_weights:
        return None
    return [tape.encode(x), {"node": tape.emit("t.default", tape.encode(weight))}, tape.encode(bias)]


@cache
def _allowed_overload(func: Any) -> str | None:
    """The allowed overload that returns what `func` returns or writes, such as `add.Tensor` for `add_.Tensor`."""

    def signature(operator: Any) -> list[tuple[str, str]]:
        return [(argument.name, str(argument.type)) for argument in operator._schema.arguments if not argument.is_out]

    if func.namespace != "aten":
        return None
    name = pure_name(func)
    for overload, operator in aten_overloads().items():
        if overload.partition(".")[0] == name and signature(operator) == signature(func):
            return overload
    return None


@cache
def _torch_decomposition(func: Any) -> Callable[..., Any] | None:
    if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
        return func.decompose
    if torch.Tag.nondeterministic_seeded in func.tags:
        return None
    from torch._decomp import core_aten_decompositions

    return dict(core_aten_decompositions().items()).get(func)
