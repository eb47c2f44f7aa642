"""The kernels that the SDK itself offers, and that backends may implement their own way."""

import numpy as np

from accel_sdk.frontend.vocabulary import Function as function
from accel_sdk.frontend.vocabulary import Intrinsic
from accel_sdk.runtime.kernel import kernel
from accel_sdk.runtime.memory import transfer
from accel_sdk.runtime.memory.array import Array

parallel = Intrinsic("parallel")


@kernel
def copy(source, target):
    """A kernel that copies `source` to `target`, which has the same shape, and casts it."""
    assert source.shape == target.shape, "the shapes differ"
    for i in parallel(target.shape):
        target[i] = source[i]


transfer.bind_copy = lambda source, target: copy.bind(Array(source), Array(target))


@kernel
def matmul(a, b, out, alpha=1, beta=0):
    """A kernel for `out = alpha * a @ b + beta * out`, on three matrices of one dtype.

    With `beta=0`, what `out` held is never read.
    """
    assert a.ndim == b.ndim == out.ndim == 2, "matmul takes three matrices"
    assert a.dtype == b.dtype == out.dtype, "the three dtypes must be the same"
    assert a.shape[1] == b.shape[0], "`a` must have as many columns as `b` has rows"
    assert out.shape == (a.shape[0], b.shape[1]), (
        "`out` must have the rows of `a` and columns of `b`"
    )
    for i, j in parallel(out.shape):
        product = sum(a[i, k] * b[k, j] for k in range(a.shape[1]))
        if alpha != 1:
            product = alpha * product
        if beta != 0:
            out[i, j] = product + beta * out[i, j]
        else:
            out[i, j] = product


@matmul.custom_vjp
@function
def _matmul_gradient(a, b, out, alpha, beta, dout):
    """From the body, the shortcuts at `alpha == 1` and `beta == 0` would have no slope."""
    if a.dtype.kind == "c":
        a, b, out, alpha, beta = a.conj(), b.conj(), out.conj(), np.conj(alpha), np.conj(beta)
    da, db = dout @ b.T, a.T @ dout
    return alpha * da, alpha * db, beta * dout, ((a @ b) * dout).sum(), (out * dout).sum()
