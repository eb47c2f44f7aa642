"""The IR that the front end makes of a few lines of a kernel."""

import textwrap

import numpy as np

from accel_sdk import ir
from accel_sdk.frontend import numbers
from accel_sdk.frontend.source import Source
from accel_sdk.frontend.translate import ArrayKind, translate
from language.authors import define

_KINDS = {
    **dict.fromkeys("xy", ArrayKind(np.dtype(np.float32), 1, 0)),
    **dict.fromkeys("ab", ArrayKind(np.dtype(np.float32), 2, 1)),
    "at": ArrayKind(ir.INDEX, 1, 0),
    **dict.fromkeys("nm", numbers.INT),
}


def translated(text):
    """`x` and `y` are vectors, `a` and `b` matrices, `at` has indices, and `n` and `m` are ints."""
    lines = textwrap.indent(textwrap.dedent(text).strip("\n"), "    ")
    return translate(Source(define(f"def k({', '.join(_KINDS)}):\n{lines}")), _KINDS)


def body_of(text):
    return translated(text).program.body
