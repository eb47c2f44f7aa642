import pytest

from accel_sdk import ir
from accel_sdk.ir.analysis import affine
from language.programs import body_of


@pytest.mark.parametrize(
    ("lines", "step"),
    [
        ("y[i] = 0", 1),
        ("y[n - 1 - i] = 0", -1),
        ("y[3 * (i + n) - i] = 0", 2),
        ("j = 2 * i; k = j + j + at[0]; y[k] = 0", 4),
        ("y[i * n - n * i + m // 2] = 0", 0),
        ("for k in range(i): y[i + n * k] = 0", 1),
        ("y[i + argmax(x[k] for k in range(n))] = 0", 1),
        ("y[argmax(a[i, k] for k in range(n))] = 0", None),
        ("for k in range(i, n): y[k] = 0", None),
        ("y[i * n] = 0", None),
        ("y[i * i] = 0", None),
        ("y[i // 2] = 0", None),
        ("y[at[i]] = 0", None),
        ("y[np.int8(i)] = 0", None),
        ("y[i * 2**62 * 2] = 0", None),
        ("at[0] = i; y[at[0]] = 0", None),
        ("p = local(1, np.int64); p[0] = i; y[p[0]] = 0", None),
        ("j = 0\n  if x[i] > 0: j = 1\n  y[i + j] = 0", None),
    ],
)
def test_the_step_of_an_index(lines, step):
    (loop,) = body_of(f"for i in range(n):\n  {lines}")
    (index,) = ir.find(loop, ir.Store)[-1].index
    assert affine.step(index, loop.axis.index, loop.body) == step


def test_forms_are_equal_however_they_are_spelled():
    i, n = affine.atom("i"), affine.atom("n")
    assert (i + 1) * (n - 2) == n * i + n - i * 2 - 2
    assert (i * n + i).coefficient("i") == n + 1
    assert (i * n).substitute({"i": n + 1, "n": i}) == n * i + i


@pytest.mark.parametrize(("link", "step"), [("j = j + 1", 1), ("j = j * j + i", None)])
def test_a_long_chain_of_definitions_takes_neither_stack_nor_time(link, step):
    (loop,) = body_of("for i in range(n):\n  j = i\n" + f"  {link}\n" * 1500 + "  y[j] = 0")
    assert affine.step(loop.body[-1].index[0], loop.axis.index, loop.body) == step
