"""Strict float32, and how close a graph's logits must come to the live model's."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from kdrift_core.network.switches import full_precision

TOLERANCE = 1e-3


@contextmanager
def strict_float32() -> Iterator[None]:
    """Switch off autocast, TF32 and bfloat16 matrix products, which would move logits by a percent."""
    # CUDA's autocast is set directly, because `torch.autocast("cuda")` would warn on a machine without a GPU.
    cuda_autocast = torch.is_autocast_enabled()
    torch.set_autocast_enabled(False)
    try:
        with full_precision, torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_autocast_enabled(cuda_autocast)


def single_precision(dtype: torch.dtype) -> torch.dtype:
    """The type in which a graph computes: float32 for any real type, complex64 for any complex one."""
    if dtype.is_floating_point:
        return torch.float32
    if dtype.is_complex:
        return torch.complex64
    return dtype


def logits_agree(ours: Tensor, live: Tensor) -> bool:
    """Whether each logit differs from the live model's by at most 0.1% of that logit plus 0.1% of the median logit."""
    if ours.shape != live.shape:
        return False
    ours, live = ours.float().cpu(), live.float().cpu()
    typical = float(live.abs().nan_to_num(0, 0).median())
    return torch.allclose(ours, live, rtol=TOLERANCE, atol=TOLERANCE * typical + 1e-6, equal_nan=True)


def diverged(logits: Tensor) -> bool:
    """Whether a row of `logits[sample, class]` has no finite maximum. Minus infinity elsewhere only masks a class."""
    return not bool(logits.amax(dim=1).isfinite().all())
