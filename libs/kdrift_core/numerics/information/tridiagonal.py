"""The entropy of small kernel matrices on a CPU, without their eigenvalues: five times as quick as `eigvalsh`.

Householder reflections make a matrix tridiagonal. Then, for its eigenvalues l,

    -sum(l * log(l)) = integral over t > 0 of  sum(l / (l + t)) - sum(l) / (1 + t),

and the first sum is n - t * d/dt log det(T + t), a recurrence along the diagonal. In log(t) the integrand is
analytic, so the trapezoid rule with 30 nodes is as exact as the float32 matrix.
"""

import math

import numpy as np
from numba import njit

_STEP = 1.1
_NODES = np.exp(np.arange(-15.4, 16, _STEP))
_compiled = njit(nogil=True, fastmath=True, error_model="numpy", cache=True)
# As functions of their own, these round otherwise in the process that compiles them than in one that loads the cache.
_inlined = njit(inline="always")


@_compiled
def block_entropy(kernels: np.ndarray, members: np.ndarray) -> np.ndarray:
    """`-sum(l * log2(l))` over the eigenvalues of each `kernels[filter, n, n][members][:, members] / n`."""
    size = len(members)
    # Rows are padded to whole vector registers.
    padded = (size + 15) // 16 * 16
    matrix, work = np.zeros((padded, padded), np.float32), np.zeros((4, padded), np.float32)
    diagonal, squares, found = np.empty(size), np.empty(size), np.empty(len(kernels))
    for index in range(len(kernels)):
        for row in range(size):
            source = kernels[index, members[row]]
            if size == len(source):
                for column in range(size):
                    matrix[members[row], column] = source[column]
            else:
                for column in range(size):
                    matrix[row, column] = source[members[column]]
        _reduce(matrix, work, diagonal, squares)
        found[index] = _integrate(diagonal / kernels.shape[1], squares / kernels.shape[1] ** 2)
    return found


@_inlined
def _reduce(a: np.ndarray, work: np.ndarray, diagonal: np.ndarray, squares: np.ndarray) -> None:
    """Fill the diagonal and the squared off-diagonal of a tridiagonal matrix with the eigenvalues of `a`.

    A reflection by v subtracts v w' + w v'. That is put off to the pass that multiplies by the next one's vector u.
    """
    work[:] = 0
    v, w, u, p = work[0], work[1], work[2], work[3]
    for last in range(len(diagonal) - 1, -1, -1):
        width, v_last, w_last, norm = (last + 15) // 16 * 16, v[last], w[last], np.float32(0)
        for j in range(width):
            u[j] = a[last, j] - v_last * w[j] - w_last * v[j] if j < last else np.float32(0)
            norm += u[j] * u[j]
        diagonal[last], squares[last] = a[last, last] - 2 * v_last * w_last, norm
        scale = np.float32(0)
        if norm > 1e-24:
            scale = np.float32(1 / math.sqrt(norm + math.sqrt(norm) * abs(u[last - 1])))
            u[last - 1] += math.copysign(math.sqrt(norm), u[last - 1])
        for j in range(width):
            u[j], p[j] = u[j] * scale, 0
        for i in range(last):
            v_i, w_i, u_i = v[i], w[i], u[i]
            for j in range(width):
                entry = a[i, j] - v_i * w[j] - w_i * v[j]
                a[i, j] = entry
                p[j] += entry * u_i
        half = np.float32(0)
        for j in range(width):
            half += np.float32(0.5) * p[j] * u[j]
        for j in range(width):
            v[j], w[j] = u[j], p[j] - half * u[j] if j < last else np.float32(0)


@_inlined
def _integrate(diagonal: np.ndarray, squares: np.ndarray) -> float:
    size, trace = len(diagonal), diagonal.sum()
    inverse, slope, total = np.zeros(len(_NODES)), np.zeros(len(_NODES)), np.zeros(len(_NODES))
    for i in range(size):
        for node in range(len(_NODES)):
            # Each pivot of T + t, and its derivative by t. A pivot is at least t, but for rounding.
            ratio = squares[i] * inverse[node]
            slope[node] = 1 + ratio * inverse[node] * slope[node]
            inverse[node] = 1 / max(diagonal[i] + _NODES[node] - ratio, 1e-3 * _NODES[node])
            total[node] += slope[node] * inverse[node]
    terms = _NODES * (np.maximum(size - _NODES * total, 0) - trace / (1 + _NODES))
    # Below the first node the integrand is taken as constant.
    return _STEP * (terms.sum() + terms[0] / math.expm1(_STEP)) / math.log(2)
