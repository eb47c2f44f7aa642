"""The Triton kernels of gpu_timings.py. Each takes whole rows, whose length is a power of two."""

import triton
import triton.language as tl


@triton.jit
def row(n: tl.constexpr):
    return tl.program_id(0) * n + tl.arange(0, n)


@triton.jit
def copy(a, y, n: tl.constexpr):
    at = row(n)
    tl.store(y + at, tl.load(a + at))


@triton.jit
def add(a, b, y, n: tl.constexpr):
    at = row(n)
    tl.store(y + at, tl.load(a + at) + tl.load(b + at))


@triton.jit
def chain(a, y, n: tl.constexpr):
    at = row(n)
    x = tl.load(a + at)
    tl.store(y + at, 2 * tl.sigmoid(2 * ((x * 1.5 + 0.25) * x - 0.5)) - 1)  # tl has no tanh


@triton.jit
def softmax(a, y, n: tl.constexpr):
    at = row(n)
    x = tl.load(a + at)
    rise = tl.exp(x - tl.max(x, 0))
    tl.store(y + at, rise / tl.sum(rise, 0))


@triton.jit
def row_sums(a, sums, n: tl.constexpr):
    tl.store(sums + tl.program_id(0), tl.sum(tl.load(a + row(n)), 0))
