"""Matrix-based Renyi mutual information between each filter and the labels (Eq. 8; Wickstrom et al.).

    K = exp(-D / (width * mean(D)))     D: the squared distances between the samples' outputs
    H(K) = log2(sum(l ** alpha)) / (1 - alpha), or -sum(l * log2(l)) for alpha 1, over the eigenvalues of K / n
    I = H(K) + H(Y) - H(K * Y)          Y: 1 within a class and 0 across

`K * Y` is block-diagonal, so its eigenvalues are those of the class blocks, which are much cheaper.
"""

import math
from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from kdrift_core.numerics.gradients.products import product
from kdrift_core.numerics.information.determinants import determinant_entropy

_HAS_NUMBA = find_spec("numba") is not None
"""The base install has no Numba, and gets the same entropy from eigenvalues, more slowly."""


def class_blocks(labels: Tensor) -> list[Tensor]:
    """The members of each class as `[class, member]`, one tensor for each size of class."""
    order = labels.argsort(stable=True)
    members = order.split(labels.unique(return_counts=True)[1].tolist())
    return [torch.stack([m for m in members if len(m) == size]) for size in sorted(set(map(len, members)))]


def label_entropy(blocks: list[Tensor], alpha: float) -> Tensor:
    """`H(Y)` in bits: the most that a filter can know."""
    sizes = torch.tensor([block.shape[1] for block in blocks for _ in block], dtype=torch.float64)
    return _entropy(sizes / sizes.sum(), alpha)


def mutual_information(outputs: Tensor, labellings: Sequence[list[Tensor]], alpha: float, width: float) -> Tensor:
    """`[labelling, filter]` in bits from `outputs[filter, sample, feature]`; NaN where those are not finite."""
    count = outputs.shape[1]
    # Taking off one sample first leaves a constant filter exactly zero.
    centred = torch.sub(outputs, outputs[:, :1], out=outputs.new_empty(outputs.shape))
    centred -= centred.mean(dim=1, keepdim=True)
    gram = product(centred, centred.mT)
    norms = gram.diagonal(dim1=1, dim2=2)
    mean = 2 * norms.mean(dim=1)
    finite, varies = mean.isfinite(), mean > 0
    distances = (norms[:, :, None] + norms[:, None, :]).sub_(gram, alpha=2).clamp_(min=0)
    kernel = distances.div_(-width * mean[:, None, None]).nan_to_num_(0, 0, 0).exp_()
    whole = _blocks_entropy(kernel, [torch.arange(count, device=kernel.device)[None]], alpha)
    found = [whole + float(label_entropy(y, alpha)) - _blocks_entropy(kernel, y, alpha) for y in labellings]
    return torch.where(finite, torch.stack(found) * varies, torch.nan)


def _blocks_entropy(kernel: Tensor, blocks: list[Tensor], alpha: float) -> Tensor:
    """`[filter]`: the entropy of each kernel with all but these diagonal blocks set to zero."""
    if alpha == 1 and kernel.is_cpu and _HAS_NUMBA:
        from kdrift_core.numerics.information.tridiagonal import block_entropy

        return torch.from_numpy(np.sum([block_entropy(kernel.numpy(), rows) for b in blocks for rows in b.numpy()], 0))
    if alpha == 1 and kernel.is_cuda:
        parts = (kernel[:, b[:, :, None], b[:, None, :]].double() / kernel.shape[1] for b in blocks)
        return torch.cat([determinant_entropy(part) for part in parts], dim=1).sum(dim=1)
    # Below order 1, rounding errors in the small eigenvalues would dominate their powers.
    kernel = kernel.double() if alpha < 1 else kernel
    spectra = [torch.linalg.eigvalsh(kernel[:, b[:, :, None], b[:, None, :]]).flatten(1) for b in blocks]
    return _entropy(torch.cat(spectra, dim=1), alpha)


def _entropy(eigenvalues: Tensor, alpha: float) -> Tensor:
    spectrum = eigenvalues.double().clamp(min=0)
    spectrum = spectrum / spectrum.sum(dim=-1, keepdim=True)
    if alpha == 1:
        return torch.special.entr(spectrum).sum(dim=-1) / math.log(2)
    return spectrum.pow(alpha).sum(dim=-1).log2() / (1 - alpha)
