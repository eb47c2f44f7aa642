import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.codegen.cpu.product import block_products
from accel_sdk.lang import kernel, parallel
from codegen.dumps import CPU, after, blank


@kernel
def products(a, b):
    return a @ b + 1


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("batch", "m", "n", "k"),
    [
        ((5,), 7, 70, 300),
        ((2, 3), 50, 17, 33),
        ((2,), 600, 520, 9),
        ((40,), 5, 6, 5),
        ((0,), 9, 40, 9),
    ],
)
def test_a_batch_of_products_of_any_size(cpu, batch, m, n, k):
    a, b = whole_numbers(*batch, m, k), whole_numbers(*batch, k, n)
    assert "blocked as a batch" in products.explain(cpu.array(a), cpu.array(b))
    np.testing.assert_array_equal(products(cpu.array(a), cpu.array(b)).numpy(), a @ b + 1)


@kernel
def gathered_rows(x, at, w, y):
    for i, j in parallel(y.shape):
        y[i, j] = sum(x[at[i] % len(x), 2 * k + 1] * w[k, j] for k in range(len(w)))


@kernel
def wrapped_rows(x, at, w, y):
    for i, j in parallel(y.shape):
        y[i, j] = sum(x[i, (i + k) % x.shape[1]] * w[k, j] for k in range(len(w)))


@pytest.mark.parametrize("depth", [0, 5, 300])
def test_a_left_factor_is_read_in_place_only_if_its_offsets_add_up(cpu, depth):
    x, at, w = whole_numbers(53, 601)[::-1], np.arange(53) * 7, whole_numbers(depth, 20)
    terms, rows = np.arange(depth), np.arange(53)[:, None]
    lefts = {
        gathered_rows: x[at % 53][:, 2 * terms + 1],
        wrapped_rows: x[rows, (rows + terms) % 601],
    }
    for each, left in lefts.items():
        arguments = cpu.array(x[::-1])[::-1], cpu.array(at), cpu.array(w), cpu.empty((53, 20), "f4")
        each(*arguments)
        assert ("multiply_offsets" in each.source(*arguments)) == (each is gathered_rows)
        np.testing.assert_array_equal(arguments[3].numpy(), left @ w)


@kernel
def segment_product(x, at, first, w, y):
    for i, j in parallel(y.shape):
        y[i, j] = sum(x[i, at[first + k] % 8] * w[k, j] for k in range(len(w)))


def test_a_product_with_no_terms_loads_no_index(cpu):
    y = cpu.array(whole_numbers(9, 20))
    segment_product(whole_numbers(9, 8), np.arange(3), 1 << 40, whole_numbers(0, 20), y)
    assert not y.numpy().any()


def test_a_batch_chooses_its_items_before_the_plain_loop_reserves_memory_for_each():
    text = after(block_products, CPU, products, blank(5, 9, 20), blank(5, 20, 30))
    assert text.startswith("request block_sizes\n")


@kernel
def nested_products(a, b, y):
    for n in parallel(len(y)):
        for i in range(y.shape[1]):
            for j in parallel(y.shape[2]):
                y[n, i, j] = sum(a[n, i, k] * b[n, k, j] for k in range(a.shape[2]))


@pytest.mark.parametrize("spec", ["cpu", "opencl:0,schedule=gpu"])
def test_a_batch_that_is_written_as_nested_loops_is_blocked(opencl, spec):
    a, b = whole_numbers(3, 20, 30), whole_numbers(3, 30, 40)
    arguments = [*map(accel.device(spec).array, (a, b, 0 * (a @ b)))]
    assert "blocked as" in nested_products.explain(*arguments)
    nested_products(*arguments)
    np.testing.assert_array_equal(arguments[2].numpy(), a @ b)
