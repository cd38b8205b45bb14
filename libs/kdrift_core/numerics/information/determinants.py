"""The entropy of small kernel matrices on a GPU, where `eigvalsh` takes them one at a time and Cholesky all at once.

For the eigenvalues l of a matrix A,

    -sum(l * log(l)) = integral over t > 0 of  log det(I + A / t) - trace(A) * log(1 + 1 / t).

In log(t) the integrand is analytic, so the trapezoid rule with 19 nodes is as exact as the float32 matrix.
"""

import math

import torch
from torch import Tensor

_STEP = 1.6
_ENTRIES = 2**26


def determinant_entropy(matrices: Tensor) -> Tensor:
    """`[...]`: `-sum(l * log2(l))` over the eigenvalues of each of `matrices[..., n, n]`, whose trace is at most 1."""
    matrices = matrices.double()
    nodes = torch.arange(-15.4, 14, _STEP, dtype=torch.float64, device=matrices.device).exp()
    identity, found = torch.eye(matrices.shape[-1], dtype=torch.float64, device=matrices.device), []
    for some in nodes.split(max(_ENTRIES // matrices.numel(), 1)):
        factors, failed = torch.linalg.cholesky_ex(identity.addcdiv(matrices[..., None, :, :], some[:, None, None]))
        found.append(torch.where(failed == 0, 2 * factors.diagonal(dim1=-2, dim2=-1).log().sum(dim=-1), 0))
    # Rounding can leave an eigenvalue below minus the smallest nodes. Those take the value of the next.
    logs = torch.cat(found, dim=-1).flip(-1).cummax(dim=-1).values.flip(-1)
    trace = matrices.diagonal(dim1=-2, dim2=-1).sum(dim=-1, keepdim=True)
    values, tail = logs - trace * (1 / nodes).log1p(), 1 / math.expm1(_STEP)
    # Below the nodes the integrand is linear in log(t), and above them it falls as 1 / t^2.
    below = nodes[0] * tail * (values[..., 0] + (1 + tail) * (values[..., 0] - values[..., 1]))
    return _STEP * (below + values @ nodes + nodes[-1] * tail * values[..., -1]) / math.log(2)
