"""tinygrad on the same OpenCL device, replaying its JIT, with no beam search."""

from collections.abc import Callable

import numpy as np
from tinygrad import Device, Tensor, TinyJit
from workloads import Array, Job


def _jitted(function: Callable[..., Tensor], *inputs: Array) -> Job:
    tensors = [Tensor(np.ascontiguousarray(x), device="CL").realize() for x in inputs]
    jitted, held = TinyJit(lambda *args: function(*args).contiguous().realize()), []

    def run() -> None:
        held[:] = [jitted(*tensors)]
        Device["CL"].synchronize()

    run()
    run()  # the second call is the one that it records
    return run, lambda: held[0].numpy()


def add(a: Array, b: Array) -> Job:
    return _jitted(Tensor.add, a, b)


def chain(x: Array) -> Job:
    return _jitted(lambda x: ((x * 1.5 + 0.25) * x - 0.5).tanh(), x)


def total(x: Array) -> Job:
    return _jitted(Tensor.sum, x)


def softmax(x: Array) -> Job:
    return _jitted(Tensor.softmax, x)


def layer_norm(*inputs: Array) -> Job:
    return _jitted(lambda x, gain, bias: x.layernorm() * gain + bias, *inputs)


def column_sums(x: Array) -> Job:
    return _jitted(lambda x: x.sum(0), x)


def transpose(x: Array) -> Job:
    return _jitted(Tensor.transpose, x)


def matmul(a: Array, b: Array, times: int) -> Job:
    flips = [not m.flags.c_contiguous for m in (a, b)]
    run, result = _jitted(
        lambda p, q: (p.T if flips[0] else p) @ (q.T if flips[1] else q),
        *(m.T if flip else m for m, flip in zip((a, b), flips, strict=True)),
    )
    return lambda: [run() for _ in range(times)], result
