import pytest

from accel_sdk import ir
from accel_sdk.passes import fusion
from language.programs import assert_text, evaluate, translated


def two_loops(first, second, extent="n"):
    text = f"for i in parallel({extent}): {first}\nfor j in parallel({extent}): {second}"
    translation = translated(text)
    return translation, *translation.program.body


def fused(first, second):
    return fusion.concatenate((first,), (second,), {"n": 6, "m": 3}, [])


def test_two_loops_become_one():
    translation, first, second = two_loops("y[i] = 2 * x[i]", "x[j] = y[j] + 1")
    body = fused(first, second)
    assert_text(
        body,
        """
        parallel i in 0..n:
            y[i] = 2.0 * x[i]
            x[i] = y[i] + 1.0
        """,
    )
    assert evaluate(translation, body) == evaluate(translation, (first, second))


@pytest.mark.parametrize(
    ("write", "use", "loops"),
    [
        ("y[5 - i] = x[i]", "x[j] = y[5 - j]", 1),
        ("y[2 * i] = x[i]", "x[j] = y[2 * j] + y[2 * j + 1]", 1),
        ("y[i] = x[i]", "a[j, 0] = y[j + m]", 1),
        ("y[i] = x[i]", "a[j, 0] = y[j + 1]", 2),
        ("y[i] = x[i]", "a[j, 0] = y[0]", 2),
        ("y[i] = x[i + 1]", "x[j] = 0", 2),
        ("y[at[i]] = x[i]", "a[j, 0] = y[at[j]]", 2),
    ],
)
def test_loops_stay_apart_if_an_iteration_may_need_another(write, use, loops):
    translation, first, second = two_loops(write, use, "m")
    assert len(body := fused(first, second)) == loops
    assert evaluate(translation, body) == evaluate(translation, (first, second))


def test_a_temporary_that_stays_within_its_iteration_becomes_a_variable():
    translation = translated("for i in parallel(m):\n y[i] = x[i]\n a[i, 0] = y[i] + b[i + 1, 0]")
    body = fusion.scalar_replace(translation.program.body, {"y", "b"})
    assert_text(
        body,
        """
        parallel i in 0..m:
            y_here: f32 = x[i]
            a[i, 0] = y_here + b[i + 1, 0]
        """,
    )
    assert evaluate(translation, body)["a"] == evaluate(translation, translation.program.body)["a"]


def test_a_producer_is_computed_where_its_result_was_read():
    translation = translated(
        "for i in parallel(n): t = x[i] + 1; y[i] = t * t\na[0, 0] = sum(y[k] for k in range(n))"
    )
    producer, *consumer = translation.program.body
    array, body = fusion.inline_producer(producer, tuple(consumer))
    assert array.name == "y"
    assert_text(ir.find(body, ir.Reduce)[0].body, "yield (x[k] + 1.0) * (x[k] + 1.0)")
    assert evaluate(translation, body)["a"] == evaluate(translation, translation.program.body)["a"]


@pytest.mark.parametrize(
    ("made", "used"),
    [
        ("x[i] + 1", "a[j, 0] = y[0]"),
        ("x[i] + 1", "x[j] = y[j]"),
        ("x[i] + 1", "a[j, 0] = sum(y[k] for k in range(n))"),
        ("exp(x[i])", "a[j, 0] = y[j]; b[j, 0] = y[j]"),
    ],
)
def test_it_is_not_if_that_repeats_work_or_reads_what_has_changed(made, used):
    _, producer, consumer = two_loops(f"y[i] = {made}", used)
    assert fusion.inline_producer(producer, (consumer,)) is None
