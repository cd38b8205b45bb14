"""Turns off torch's reduced precision or its fused attention within a block, and restores its settings afterwards.

Precision has two sets of switches. The old ones are `cudnn.allow_tf32` and the matmul precision. Torch 2.9 added
a tree of `fp32_precision` switches, where "none" inherits from the parent and "ieee" is full precision. Setting an old
switch overwrites some of the new ones, and reading an old one raises if the new ones contradict it.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

from kdrift_core.base.extras import release

Switch = tuple[str, str]
"""A backend and an operation."""

_ROOT = ("generic", "all")
_PARENTS = [_ROOT, ("cuda", "all"), ("mkldnn", "all")]
_LEAVES = [(backend, operation) for backend in ("cuda", "mkldnn") for operation in ("matmul", "conv", "rnn")]


class _FullPrecision:
    """Turns reduced precision off within a block.

    The switches are shared by all threads, so the first block to start sets them and the last to end restores them.
    """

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
                    self._undo.enter_context(replaced_attribute(torch.backends.cudnn, "allow_tf32", False))
                self._undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
                torch.set_float32_matmul_precision("highest")
            self._blocks += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._blocks -= 1
            if not self._blocks:
                self._undo.close()


full_precision = _FullPrecision()


def fused_attention_off() -> AbstractContextManager[Any]:
    """Within the block, attention is computed from plain operators."""
    if release(torch.__version__) < (2, 3):
        return torch.backends.cuda.sdp_kernel(enable_flash=False, enable_math=True, enable_mem_efficient=False)
    from torch.nn.attention import SDPBackend, sdpa_kernel

    return sdpa_kernel(SDPBackend.MATH)


@contextmanager
def _new_switches_off() -> Iterator[None]:
    # Reading a switch gives the value that it inherits. Clear the parents first, to learn each switch's own value.
    own = {}
    for switch in _PARENTS:
        own[switch] = _read(switch)
        _write(switch, "none")
    own |= {switch: _read(switch) for switch in _LEAVES}
    _write(_ROOT, "ieee")
    for switch in _LEAVES:
        # cuDNN's switches start as "TF32 unless a parent says otherwise", and no setter can bring that state back.
        # So leave such a switch alone. It follows the root.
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

    Really setting it would overwrite the initial state of cuDNN's new switches. The kernels read only the new ones.
    """
    attribute = vars(type(torch.backends.cudnn))["allow_tf32"]
    with (
        replaced_attribute(attribute, "getter", lambda: False),
        replaced_attribute(attribute, "setter", lambda allowed: None),
        replaced_attribute(torch._C, "_get_cudnn_allow_tf32", attribute.getter),
        replaced_attribute(torch._C, "_set_cudnn_allow_tf32", attribute.setter),
    ):
        yield


@contextmanager
def replaced_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute within the block, and put its old value back afterwards."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


# Setting the public `mkldnn.fp32_precision` changes the root switch instead, so torch's private functions are needed.
def _read(switch: Switch) -> str:
    return torch._C._get_fp32_precision_getter(*switch)


def _write(switch: Switch, precision: str) -> None:
    torch._C._set_fp32_precision_setter(*switch, precision)
