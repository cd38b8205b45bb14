"""The mutual information between each filter's outputs and the labels (Eq. 8 of the paper).

It uses the matrix-based Renyi entropy of order alpha (Wickstrøm et al., 2019). For n samples,

    K = exp(-D / (width * mean(D)))     D: the squared distances between the samples' outputs
    H(K) = log2(sum(l ** alpha)) / (1 - alpha), or -sum(l * log2(l)) for alpha 1, over the eigenvalues l of K / n
    I = H(K) + H(Y) - H(K * Y)          Y: 1 for two samples of the same class, and 0 otherwise

The elementwise product `K * Y` has one diagonal block for each class. Its eigenvalues are those of the blocks, which
are much cheaper to compute.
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
    """The positions of each class's samples. Classes of equal size are stacked into one tensor `[class, member]`."""
    order = labels.argsort(stable=True)
    members = order.split(labels.unique(return_counts=True)[1].tolist())
    return [torch.stack([m for m in members if len(m) == size]) for size in sorted(set(map(len, members)))]


def label_entropy(blocks: list[Tensor], alpha: float) -> Tensor:
    """`H(Y)` in bits, from `class_blocks`. No filter's mutual information can exceed it."""
    sizes = torch.tensor([block.shape[1] for block in blocks for _ in block], dtype=torch.float64)
    return _entropy(sizes / sizes.sum(), alpha)


def mutual_information(outputs: Tensor, labellings: Sequence[list[Tensor]], alpha: float, width: float) -> Tensor:
    """`[labelling, filter]` in bits, from `outputs[filter, sample, feature]` and each labelling's `class_blocks`.

    A constant filter gets 0, and a filter whose outputs are not finite gets NaN.
    """
    count = outputs.shape[1]
    # Subtract one sample before the mean. A constant filter then becomes exactly zero, without rounding errors.
    centred = torch.sub(outputs, outputs[:, :1], out=outputs.new_empty(outputs.shape))
    centred -= centred.mean(dim=1, keepdim=True)
    gram = product(centred, centred.mT)
    squared_norms = gram.diagonal(dim1=1, dim2=2)
    mean_distance = 2 * squared_norms.mean(dim=1)
    distances = (squared_norms[:, :, None] + squared_norms[:, None, :]).sub_(gram, alpha=2).clamp_(min=0)
    kernel = distances.div_(-width * mean_distance[:, None, None]).nan_to_num_(0, 0, 0).exp_()
    one_block = [torch.arange(count, device=kernel.device)[None]]
    output_entropy = _blocks_entropy(kernel, one_block, alpha)
    information = [
        output_entropy + float(label_entropy(blocks, alpha)) - _blocks_entropy(kernel, blocks, alpha)
        for blocks in labellings
    ]
    varies = mean_distance > 0
    return torch.where(mean_distance.isfinite(), torch.stack(information) * varies, torch.nan)


def _blocks_entropy(kernel: Tensor, blocks: list[Tensor], alpha: float) -> Tensor:
    """`[filter]`: the entropy of `kernel[filter, n, n]` with everything outside these diagonal blocks set to 0."""
    if alpha == 1 and kernel.is_cpu and _HAS_NUMBA:
        from kdrift_core.numerics.information.tridiagonal import block_entropy

        by_block = [block_entropy(kernel.numpy(), members) for stack in blocks for members in stack.numpy()]
        return torch.from_numpy(np.sum(by_block, axis=0))
    if alpha == 1 and kernel.is_cuda:
        parts = (_submatrices(kernel, stack).double() / kernel.shape[1] for stack in blocks)
        return torch.cat([determinant_entropy(part) for part in parts], dim=1).sum(dim=1)
    # A power below 1 magnifies the rounding errors of the small eigenvalues, so it needs float64.
    kernel = kernel.double() if alpha < 1 else kernel
    spectra = [torch.linalg.eigvalsh(_submatrices(kernel, stack)).flatten(1) for stack in blocks]
    return _entropy(torch.cat(spectra, dim=1), alpha)


def _submatrices(kernel: Tensor, members: Tensor) -> Tensor:
    """`[filter, class, member, member]`: the diagonal blocks of the classes in `members[class, member]`."""
    return kernel[:, members[:, :, None], members[:, None, :]]


def _entropy(eigenvalues: Tensor, alpha: float) -> Tensor:
    spectrum = eigenvalues.double().clamp(min=0)
    spectrum = spectrum / spectrum.sum(dim=-1, keepdim=True)
    if alpha == 1:
        return torch.special.entr(spectrum).sum(dim=-1) / math.log(2)
    return spectrum.pow(alpha).sum(dim=-1).log2() / (1 - alpha)
