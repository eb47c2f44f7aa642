"""The lines that compute a call's uniforms give what the formulas give, or decline."""

import math
import random
import types

import numpy as np
import pytest

from accel_sdk import ir
from accel_sdk.frontend import formulas, numbers, straight_line
from accel_sdk.frontend.formulas import Argument, Choose, Compute, Convert, Literal
from accel_sdk.frontend.identity import fingerprint
from accel_sdk.lang import kernel

VALUES = {
    "i": [0, 1, -1, 3, -7, 127, 128, 65504, 65520, 2**24 + 1, 2**53 + 1, 2**63, -(2**63), 10**400],
    "f": [0.0, -0.0, 0.1, -2.5, 1e-46, 65520.0, 2.0**53, 3.5e38, 1e308, math.inf, math.nan],
    "b": [False, True],
    "s": [*map(np.float32, (0, 0.1, -3, math.inf))],
    "n": [*map(np.int8, (0, -128, 5))],
    "u": [*map(np.uint64, (0, 3, 2**64 - 1))],
}
UNARY = "negative", "invert", "absolute"
BINARY = *(op for op in numbers.EXACT if op not in UNARY), *numbers.COMPARISONS, "divide"
CASTS = numbers.INT, numbers.WIDE_INT, numbers.FLOAT, numbers.TRUTH, *map(numbers.Type, ir.DTYPES)


def compiled(formula, dtype, example):
    program = types.SimpleNamespace(uniforms=[ir.Uniform("u", dtype)])
    translation = types.SimpleNamespace(
        program=program, formulas=[formula], requirements=(), conditions=()
    )
    return straight_line.compile_uniforms(translation, example)


def draw(rng, depth):
    if not depth or rng.random() < 0.2:
        name = rng.choice("iiifffbbsnu")
        return Argument(name) if rng.random() < 0.7 else Literal(rng.choice(VALUES[name]))
    a, b = draw(rng, depth - 1), draw(rng, depth - 1)
    others = Compute(rng.choice(UNARY), (a,)), Convert(a, rng.choice(CASTS))
    binary = Compute(rng.choice(BINARY), (a, b))
    return rng.choice([binary, binary, binary, *others, Choose(Argument("b"), a, b)])


@pytest.mark.parametrize("seed", range(4))
def test_random_formulas_agree_bit_for_bit(seed):
    rng, agreed = random.Random(seed), 0
    for _ in range(1000):
        formula, dtype = draw(rng, rng.randint(0, 3)), rng.choice(ir.DTYPES)
        function = compiled(formula, dtype, {name: each[0] for name, each in VALUES.items()})
        for _ in range(5):
            arguments = {name: rng.choice(each) for name, each in VALUES.items()}
            try:
                (value,) = function(arguments)
            except straight_line.DECLINED:
                continue
            wanted = numbers.convert(formulas.evaluate(formula, arguments), dtype)
            same = fingerprint(dtype.type(value)) == fingerprint(wanted)
            assert same or (value != value and wanted != wanted), (formula, dtype, arguments)
            agreed += 1
    assert agreed > 3000


def test_a_python_bool_is_inverted_as_an_integer():
    function = compiled(Compute("invert", (Argument("b"),)), ir.INDEX, {"b": True})
    assert function({"b": True}) == (-2,)


def test_an_arm_that_is_not_taken_raises_nothing():
    @kernel
    def power(n, y):
        y[0] = 2**n if n >= 0 else 0

    y = np.ones(1, np.int64)
    for n, wanted in [(1, 2), (2, 4), (3, 8), (-1, 0), (4, 16)]:
        power(n, y)
        assert y == wanted
