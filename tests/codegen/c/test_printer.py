import pytest

from accel_opencl.dialect import OPENCL
from accel_sdk import ir
from accel_sdk.codegen.c.library import Library
from accel_sdk.codegen.c.printer import Printer
from language.programs import body_of


def printed(body):
    printer = Printer(Library(OPENCL), body)
    printer.block(body)
    return [line.strip() for line in printer.lines]


@pytest.mark.parametrize(
    ("text", "node"),
    [
        ("for i in parallel(n): y[i] = 0", "Parallel"),
        ("y[0] = sum(x[k] for k in range(n))", "Reduce"),
        ("atomic_add(y, 0, 1)", "Atomic"),
    ],
)
def test_a_node_that_needs_a_decision_is_refused(text, node):
    with pytest.raises(TypeError, match=f"{node} is not a node that can stand here"):
        printed(body_of(text))


def test_a_bound_that_the_loop_changes_is_read_once():
    n, k = ir.Var("n", ir.INDEX), ir.Var("k", ir.INDEX)
    loop = ir.For(ir.Range(k, ir.index(0), n), (ir.Assign(n, k),))
    assert printed((loop,)) == [
        "long stop = n;",
        "for (long k = 0; k < stop; k++) {",
        "n = k;",
        "}",
    ]
