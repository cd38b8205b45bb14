"""The entropy of small kernel matrices on a GPU, without their eigenvalues.

On a GPU, `eigvalsh` works through a stack of matrices one at a time, whereas a Cholesky factorisation takes them all
at once and gives their determinants. For the eigenvalues l of a matrix A,

    -sum(l * log(l)) = integral over t > 0 of  log det(I + A / t) - trace(A) * log(1 + 1 / t).

As a function of log(t) the integrand is analytic, so the trapezoid rule converges exponentially (Trefethen and
Weideman, 2014). With 19 nodes its error is no larger than the rounding of the float32 matrix.
"""

import math

import torch
from torch import Tensor

_STEP = 1.6
"""The distance between two nodes, in log(t)."""
_MAX_ENTRIES = 2**26
"""The most matrix entries to factorise in one call."""


def determinant_entropy(matrices: Tensor) -> Tensor:
    """`[...]`: `-sum(l * log2(l))` over the eigenvalues of each of `matrices[..., n, n]`, whose trace is at most 1."""
    matrices = matrices.double()
    nodes = torch.arange(-15.4, 14, _STEP, dtype=torch.float64, device=matrices.device).exp()
    trace = matrices.diagonal(dim1=-2, dim2=-1).sum(dim=-1, keepdim=True)
    values = _log_determinants(matrices, nodes) - trace * (1 / nodes).log1p()
    # Add the nodes beyond both ends in closed form, as geometric series. Below the first node the integrand is linear
    # in log(t), and above the last it falls as 1 / t^2.
    tail = 1 / math.expm1(_STEP)
    below = nodes[0] * tail * (values[..., 0] + (1 + tail) * (values[..., 0] - values[..., 1]))
    above = nodes[-1] * tail * values[..., -1]
    return _STEP * (below + values @ nodes + above) / math.log(2)


def _log_determinants(matrices: Tensor, nodes: Tensor) -> Tensor:
    """`[..., node]`: `log det(I + A / t)` for each matrix A and each node t."""
    identity = torch.eye(matrices.shape[-1], dtype=torch.float64, device=matrices.device)
    found = []
    for some in nodes.split(max(_MAX_ENTRIES // matrices.numel(), 1)):
        factors, failed = torch.linalg.cholesky_ex(identity.addcdiv(matrices[..., None, :, :], some[:, None, None]))
        found.append(torch.where(failed == 0, 2 * factors.diagonal(dim1=-2, dim2=-1).log().sum(dim=-1), 0))
    # Rounding can make an eigenvalue slightly negative, and the factorisation then fails for the smallest t. The true
    # value falls as t grows, so give those nodes the value of the next larger node.
    return torch.cat(found, dim=-1).flip(-1).cummax(dim=-1).values.flip(-1)
