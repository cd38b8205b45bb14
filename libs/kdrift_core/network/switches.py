"""Turns off torch's reduced precision, compiler or fused attention for a while, and leaves its switches as they were.

Precision has two sets of switches. The old ones are `cudnn.allow_tf32` and the matmul precision. Torch 2.9 added
a tree of `fp32_precision` switches, where "none" inherits from the parent. Setting an old switch overwrites some of
the new ones, and reading an old one raises if the new ones contradict it.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from kdrift_core.base.extras import release

Switch = tuple[str, str]
"""A backend and an operation."""

_ROOT = ("generic", "all")
_PARENTS = [_ROOT, ("cuda", "all"), ("mkldnn", "all")]
_LEAVES = [(backend, operation) for backend in ("cuda", "mkldnn") for operation in ("matmul", "conv", "rnn")]


class _FullPrecision:
    """The switches belong to the process, so the first block to start sets them and the last to end restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._blocks:
                if hasattr(torch.backends, "fp32_precision"):
                    self._undo.enter_context(_new_switches_off())
                    self._undo.enter_context(_old_cudnn_switch_disconnected())
                else:
                    self._undo.enter_context(_replaced(torch.backends.cudnn, "allow_tf32", False))
                self._undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
                torch.set_float32_matmul_precision("highest")
            self._blocks += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._blocks -= 1
            if not self._blocks:
                self._undo.close()


full_precision = _FullPrecision()


def compiler_off() -> AbstractContextManager[Any]:
    """Within the block, what `torch.compile` has wrapped runs eagerly. Its compiled code stays for later."""
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    if release(torch.__version__) >= (2, 6):
        return torch.compiler.set_stance("force_eager")
    # A compiled function starts by installing the compiler's hook. `config.disable` would skip it for good.
    frames = sys.modules["torch._dynamo.eval_frame"]
    installer = "_maybe_set_eval_frame" if hasattr(frames, "_maybe_set_eval_frame") else "set_eval_frame"
    return _replaced(frames, installer, lambda hook: None)


def fused_attention_off() -> AbstractContextManager[Any]:
    """Within the block, attention is computed from plain operators."""
    if release(torch.__version__) < (2, 3):
        return torch.backends.cuda.sdp_kernel(enable_flash=False, enable_math=True, enable_mem_efficient=False)
    from torch.nn.attention import SDPBackend, sdpa_kernel

    return sdpa_kernel(SDPBackend.MATH)


@contextmanager
def _new_switches_off() -> Iterator[None]:
    # A switch shows its own value only while its parents have none.
    own = {}
    for switch in _PARENTS:
        own[switch] = _read(switch)
        _write(switch, "none")
    own |= {switch: _read(switch) for switch in _LEAVES}
    _write(_ROOT, "ieee")
    for switch in _LEAVES:
        # cuDNN's switches start as "TF32 unless a parent says otherwise". No setter can bring that state back.
        if own[switch] == "tf32" and _read(switch) == "ieee":
            del own[switch]
    for switch in own:
        _write(switch, "ieee")
    try:
        yield
    finally:
        for switch, precision in own.items():
            _write(switch, precision)


@contextmanager
def _old_cudnn_switch_disconnected() -> Iterator[None]:
    """Make `cudnn.allow_tf32` read False and ignore writes, also in `cudnn.flags()`.

    Really setting it would overwrite the initial state of cuDNN's new switches. The kernels read only those.
    """
    attribute = vars(type(torch.backends.cudnn))["allow_tf32"]
    with (
        _replaced(attribute, "getter", lambda: False),
        _replaced(attribute, "setter", lambda allowed: None),
        _replaced(torch._C, "_get_cudnn_allow_tf32", attribute.getter),
        _replaced(torch._C, "_set_cudnn_allow_tf32", attribute.setter),
    ):
        yield


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


# The public `mkldnn.fp32_precision` writes to the root, so these go by the functions behind it.
def _read(switch: Switch) -> str:
    return torch._C._get_fp32_precision_getter(*switch)


def _write(switch: Switch, precision: str) -> None:
    torch._C._set_fp32_precision_setter(*switch, precision)
