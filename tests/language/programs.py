"""The IR that the front end makes of a few lines of a kernel."""

import textwrap

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk import ir
from accel_sdk.frontend import numbers
from accel_sdk.frontend.source import Source
from accel_sdk.frontend.translate import ArrayKind, Target, translate
from accel_sdk.ir.text import show
from accel_sdk.ir.verify import verify
from language.authors import define

_KINDS = {
    **dict.fromkeys("xy", ArrayKind(np.dtype(np.float32), 1, 0)),
    **dict.fromkeys("ab", ArrayKind(np.dtype(np.float32), 2, 1)),
    "at": ArrayKind(ir.INDEX, 1, 0),
    **dict.fromkeys("nm", numbers.INT),
}
_EXAMPLE = {
    name: np.zeros((9,) * kind.rank) if isinstance(kind, ArrayKind) else 9
    for name, kind in _KINDS.items()
}


def kernel_of(text):
    """`x` and `y` are vectors, `a` and `b` matrices, `at` has indices, and `n` and `m` are ints."""
    lines = textwrap.indent(textwrap.dedent(text).strip("\n"), "    ")
    return define(f"def k({', '.join(_KINDS)}):\n{lines}")


def translated(text):
    return translate(Source(kernel_of(text)), _KINDS, _EXAMPLE, Target())


def body_of(text):
    return translated(text).program.body


def assert_text(body, expected):
    assert show(body) == textwrap.dedent(expected).strip("\n")


def arguments(size=6, n=6, m=3):
    rng = np.random.default_rng(size)
    floats = [rng.integers(1, 9, (size,) * rank).astype("f4") for rank in (1, 1, 2, 2)]
    return dict(zip(_KINDS, [*floats, rng.permutation(size), n, m], strict=True))


def evaluate(translation, body):
    """Each array, once `body` has run on `arguments()` in place of the translation's own."""
    device, given = accel.device("numpy"), arguments()
    program = attrs.evolve(translation.program, body=body)
    verify(program)
    arrays = {array.name: device.array(given[array.name]) for array in program.arrays}
    (executable,) = device.compile([program])
    views = [array.layout.view() for array in arrays.values()]
    device.driver.bind(executable, views, translation.uniforms(given)[0])()
    return {name: array.numpy().tolist() for name, array in arrays.items()}
