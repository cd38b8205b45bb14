"""The entropy of small kernel matrices on a CPU, without their eigenvalues: five times as quick as `eigvalsh`.

Householder reflections (Golub and Van Loan, *Matrix Computations*) turn an n by n matrix into a tridiagonal matrix T
with the same eigenvalues l. Then

    -sum(l * log(l)) = integral over t > 0 of  sum(l / (l + t)) - sum(l) / (1 + t),

and the first sum is `n - t * d/dt log det(T + t * I)`, which a recurrence along the diagonal gives. As a function of
log(t) the integrand is analytic, so the trapezoid rule needs only about 30 nodes to match the matrix's float32.

Numba may reorder this arithmetic, so a change in how a loop is written can change the last digits of the result.
"""

import math

import numpy as np
from numba import njit

_STEP = 1.1
_NODES = np.exp(np.arange(-15.4, 16, _STEP))
_VECTOR = 16
"""Rows are padded to a multiple of this many floats, so that loops over a row fill whole vector registers."""
_compiled = njit(nogil=True, fastmath=True, error_model="numpy", cache=True)
# The helpers are inlined. If they were compiled separately, the process that compiles them would round differently from
# one that loads them from the cache.
_inlined = njit(inline="always")


@_compiled
def block_entropy(kernels: np.ndarray, members: np.ndarray) -> np.ndarray:
    """`-sum(l * log2(l))` over the eigenvalues of each `kernels[filter, n, n][members][:, members] / n`."""
    size = len(members)
    padded = (size + _VECTOR - 1) // _VECTOR * _VECTOR
    matrix = np.zeros((padded, padded), np.float32)
    work = np.zeros((4, padded), np.float32)
    diagonal = np.empty(size)
    squares = np.empty(size)
    found = np.empty(len(kernels))
    for index in range(len(kernels)):
        for row in range(size):
            source = kernels[index, members[row]]
            if size == len(source):
                # The block is the whole matrix, so its rows can be copied without indexing each column.
                for column in range(size):
                    matrix[members[row], column] = source[column]
            else:
                for column in range(size):
                    matrix[row, column] = source[members[column]]
        _tridiagonalise(matrix, work, diagonal, squares)
        found[index] = _integrate(diagonal / kernels.shape[1], squares / kernels.shape[1] ** 2)
    return found


@_inlined
def _tridiagonalise(a: np.ndarray, work: np.ndarray, diagonal: np.ndarray, squares: np.ndarray) -> None:
    """Reduce `a` to a tridiagonal matrix, and write its diagonal and its squared off-diagonal. `a` is overwritten.

    Rows are eliminated from the last to the first. A reflection by the vector v subtracts `v w' + w v'` from `a`.
    That subtraction is put off to the pass that computes the next reflection's `p = a @ u`, which halves the passes.
    """
    work[:] = 0
    v, w, u, p = work[0], work[1], work[2], work[3]
    for last in range(len(diagonal) - 1, -1, -1):
        width = (last + _VECTOR - 1) // _VECTOR * _VECTOR
        v_last, w_last = v[last], w[last]
        # Apply the pending reflection to the last row, and make the next reflection's vector u from that row.
        norm = np.float32(0)
        for j in range(width):
            u[j] = a[last, j] - v_last * w[j] - w_last * v[j] if j < last else np.float32(0)
            norm += u[j] * u[j]
        diagonal[last] = a[last, last] - 2 * v_last * w_last
        squares[last] = norm
        scale = np.float32(0)
        if norm > 1e-24:
            scale = np.float32(1 / math.sqrt(norm + math.sqrt(norm) * abs(u[last - 1])))
            u[last - 1] += math.copysign(math.sqrt(norm), u[last - 1])
        for j in range(width):
            u[j] = u[j] * scale
            p[j] = 0
        # Apply the pending reflection to the other rows, and multiply them by u.
        for i in range(last):
            v_i, w_i, u_i = v[i], w[i], u[i]
            for j in range(width):
                entry = a[i, j] - v_i * w[j] - w_i * v[j]
                a[i, j] = entry
                p[j] += entry * u_i
        # The new reflection is now the pending one, with v = u and w = p - (p . u / 2) * u.
        half = np.float32(0)
        for j in range(width):
            half += np.float32(0.5) * p[j] * u[j]
        for j in range(width):
            v[j] = u[j]
            w[j] = p[j] - half * u[j] if j < last else np.float32(0)


@_inlined
def _integrate(diagonal: np.ndarray, squares: np.ndarray) -> float:
    """The entropy in bits of a tridiagonal matrix T, by the integral above.

    `det(T + t * I)` is the product of the pivots of Gaussian elimination. For each node t, `inverse` is 1 / pivot and
    `slope` is d pivot / dt, so their products add up to the derivative of the log determinant.
    """
    size = len(diagonal)
    trace = diagonal.sum()
    inverse = np.zeros(len(_NODES))
    slope = np.zeros(len(_NODES))
    total = np.zeros(len(_NODES))
    for i in range(size):
        for node in range(len(_NODES)):
            ratio = squares[i] * inverse[node]
            slope[node] = 1 + ratio * inverse[node] * slope[node]
            # An exact pivot is at least t. The lower bound keeps rounding errors from making it zero or negative.
            inverse[node] = 1 / max(diagonal[i] + _NODES[node] - ratio, 1e-3 * _NODES[node])
            total[node] += slope[node] * inverse[node]
    terms = _NODES * (np.maximum(size - _NODES * total, 0) - trace / (1 + _NODES))
    # Below the first node the integrand is taken as constant.
    return _STEP * (terms.sum() + terms[0] / math.expm1(_STEP)) / math.log(2)
