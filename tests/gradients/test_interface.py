"""What a gradient takes and gives, and what it refuses."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import accel_sdk as accel
from accel_sdk.lang import Const, atomic_add, atomic_cas, function, kernel, parallel, stop_gradient
from gradients.differences import on

X = np.array([1.0, -2, 4, 3, 0.5, 7])


@kernel
def energy(x, k):
    return 0.5 * k * np.sum((x[1:] - x[:-1]) ** 2)


def slope_of_energy(x, k):
    return -k * np.diff(np.diff(x), prepend=0, append=0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_gradient_has_the_dtype_and_the_kind_of_its_argument(device, dtype):
    value, (dx, dk) = accel.value_and_grad(energy, ("x", "k"))(device.array(X, dtype), 2.0)
    assert isinstance(dx, accel.Array)
    assert dx.dtype == dtype
    assert_array_equal(dx.numpy(), slope_of_energy(X, 2))
    assert (value, dk) == (94.5, 47.25)


def test_other_sizes_and_scalars_need_no_other_code(cpu):
    gradient = accel.grad(energy, "x")
    steps = [gradient.bind(cpu.array(np.arange(n) ** 2.0), k) for n, k in ((9, 1.0), (30, 2.5))]
    assert steps[0].variant is steps[1].variant
    steps[1]()
    assert_allclose(steps[1].result.numpy(), slope_of_energy(np.arange(30) ** 2.0, 2.5))


def test_it_takes_ndarrays_keywords_and_plain_functions_and_can_be_pickled():
    gradient = pickle.loads(pickle.dumps(accel.grad(energy, "x")))
    assert_array_equal(gradient(k=3.0, x=X), slope_of_energy(X, 3))
    assert repr(gradient) == "<kernel grad_energy(x, k)>"

    def cube(x):
        return x**3

    assert accel.grad(cube, "x")(2.0) == 12


def test_a_product_loop():
    @kernel
    def product(x):
        p = 1.0
        for i in range(len(x)):
            p = p * x[i]
        return p

    assert accel.grad(product, "x")(np.full(3, 2.0)).tolist() == [4, 4, 4]
    assert accel.grad(product, "x")(np.array([0.0, 2, 3])).tolist() == [6, 0, 0]


def test_an_overwritten_array_is_differentiated_at_its_first_value_and_kept(device):
    @kernel
    def square(x, times=2):
        for _ in range(times):
            x *= x

    x, dx = on(device, [X, np.ones(6)])
    assert_allclose(accel.vjp(square, "x", of="x")(x, dx).numpy(), 4 * X**3)
    assert_allclose(accel.vjp(square, "x", of="x")(x, 1, dx).numpy(), 2 * X)
    assert_array_equal(x.numpy(), X)


def test_each_result_has_a_cotangent():
    @kernel
    def several(x):
        return np.sin(x), x.sum(), np.argmax(x)

    assert_allclose(accel.vjp(several, "x")(X, X, 2.0, None), X * np.cos(X) + 2)


def test_cotangents_for_returns_that_are_starred_or_of_other_lengths():
    @kernel
    def starred(x):
        return *(x, 2 * x), 4 * x

    @kernel
    def optional(x, both: Const):
        if both:
            return x, 2 * x
        return 5 * x

    assert_array_equal(accel.vjp(starred, "x")(X, (X, X, X)), 7 * X)
    assert_array_equal(accel.vjp(optional, "x")(X, True, X, X), 3 * X)
    assert_array_equal(accel.vjp(optional, "x")(X, False, X, None), 5 * X)


def test_one_array_as_two_arguments_has_two_gradients(device):
    @kernel
    def weighted(a, b):
        return np.sum(a * b**2)

    x = device.array(X)
    da, db = accel.grad(weighted, ("a", "b"))(x, x)
    assert_array_equal([da.numpy(), db.numpy()], [X**2, 2 * X**2])


class World(NamedTuple):
    size: float
    stiffness: float
    steps: int


def test_the_fields_of_a_struct_and_what_the_host_folds():
    @kernel
    def stretched(x, world):
        grid = np.ones(int(world.size))
        return grid.sum() * x.sum() * (1 - world.stiffness) ** world.steps + world.size**2

    world, slope = World(5.5, 0.5, 3), -15 * X.sum() / 4
    assert accel.grad(stretched, "world.stiffness")(X, world) == slope
    assert accel.grad(stretched, "world")(X, world) == World(11, slope, None)


def test_a_kernel_calls_gradients_at_the_top_level_and_in_its_loops(device):
    @function
    def well(p, depth):
        return depth * np.sum(np.cumprod(p**2))

    pull, slope = accel.grad(well, "p"), accel.grad(energy, "x")

    @kernel
    def forces(points, out):
        for i in parallel(len(points)):
            out[i] = -pull(points[i], i * 1.0)

    @kernel
    def descend(x):
        for _ in range(3):
            x -= 0.1 * slope(x, 2.0)

    for width in (3, 9):
        points, out = on(device, [np.ones((5, width)), np.zeros((5, width))])
        forces(points, out)
        assert_array_equal(out.numpy(), -np.outer(range(5), 2 * np.arange(width, 0, -1)))
    x, wanted = device.array(X), X.copy()
    descend(x)
    for _ in range(3):
        wanted -= 0.1 * slope_of_energy(wanted, 2)
    assert_allclose(x.numpy(), wanted)


def test_higher_derivatives(device):
    @kernel
    def power(x, n):
        y = 1.0
        for _ in range(n):
            y *= x
        return y

    @kernel
    def misfit(x, target):
        return np.sum(np.where(x > 0, x * np.sqrt(x) - target, 0) ** 2)

    assert accel.grad(accel.grad(accel.grad(power, "x"), "x"), "x")(2.0, 5) == 60 * 2**2
    # At the optimum every cotangent is 0, but the curvature is not.
    x, target, v = on(device, [X, np.abs(X) ** 1.5, np.ones(6)])
    curvature = accel.vjp(accel.grad(misfit, "x"), "x")(x, target, v)
    assert_allclose(curvature.numpy(), 4.5 * np.maximum(X, 0))


def test_the_arm_that_is_not_taken_gives_no_nan(device):
    @kernel
    def entropy(p, missing):
        terms = -p * np.log(p)
        terms[0] += 0  # so that it is stored
        fit = np.where(np.isnan(missing), 0, (p - missing) ** 2)
        return np.sum(np.where(p > 0, terms, 0) + fit + np.sqrt(np.maximum(p - 1, 0)))

    p, missing = np.array([0, 0.5, 0.5, 0, 0.5]), np.array([np.nan, np.nan, 0, 0, 0])
    rise = -np.log(0.5) - 1
    found = accel.grad(entropy, "p")(*on(device, [p, missing]))
    assert_allclose(found.numpy(), [0, rise, rise + 1, 0, rise + 1])


def test_elements_that_a_filter_leaves_unread_give_no_nan(device):
    @kernel
    def products(w, lower):
        by_index, by_value = np.zeros(len(w)), np.zeros(len(w))
        for i in parallel(len(w)):
            by_index[i] = sum(lower[i, j] * w[j] for j in range(len(w)) if j <= i)
        for i in parallel(len(w)):
            by_value[i] = sum(lower[i, j] * w[j] for j in range(len(w)) if lower[i, j] > 0)
        return by_index @ by_value

    ones = np.tri(6)
    found = accel.grad(products, "w")(*on(device, [X, np.where(ones, 1, np.nan)]))
    assert_allclose(found.numpy(), 2 * ones.T @ ones @ X)


def test_a_power_has_a_mixed_derivative_where_its_exponent_is_zero():
    @kernel
    def power(x):
        return x[0] ** x[1]

    gradient = accel.grad(power, "x")
    assert accel.vjp(gradient, "x")(np.array([2.0, 0]), np.array([1.0, 0])).tolist() == [0, 0.5]
    assert gradient(np.zeros(2))[0] == 0


@pytest.mark.parametrize("n", [4, 6])
def test_a_singular_matrix_has_its_cofactors_or_nan_as_the_slope_of_its_determinant(n):
    @kernel
    def determinant(a):
        return np.linalg.det(a[:n, :n])

    gradient, last = accel.grad(determinant, "a"), np.diag(np.arange(n) == n - 1)
    assert_array_equal(gradient(np.eye(n) - last), last)
    assert np.isnan(gradient(np.eye(n, k=1))).all()


def test_atomics_whose_old_values_go_unused_stay_parallel(cpu):
    @kernel
    def deposit(x, at):
        grid = np.zeros(len(x))
        for i in parallel(len(x)):
            atomic_add(grid, at[i], x[i] ** 2)
        return np.sum(grid**2)

    step = accel.grad(deposit, "x").bind(*on(cpu, [X, np.arange(6) // 2]))
    assert not accel.ir.find(step.program.body, accel.ir.For)


def test_ties_count_once(device):
    @kernel
    def peaks(x):
        return x.max() + 10 * max(x[0], x[1])

    found = accel.grad(peaks, "x")(device.array(np.ones(40))).numpy()
    assert found.tolist() == [6, 5] + [0] * 38


def test_stores_of_one_value_by_many_iterations_count_once(device):
    @kernel
    def repeated(x, at):
        y = np.zeros(len(x))
        for i in parallel(len(at)):
            y[at[i]] = 3 * x[at[i]]
        return y.sum()

    found = accel.grad(repeated, "x")(*on(device, [X, np.arange(3000) % 2]))
    assert found.numpy().tolist() == [3, 3, 0, 0, 0, 0]


def test_routines_have_their_slope_where_they_take_a_shortcut():
    @kernel
    def shortcuts(x, knots):
        z = 4 + 1j * x[0]
        return np.exp(z).imag + np.sqrt(z).imag + np.interp(x[1], knots, 2 * knots)

    found = accel.grad(shortcuts, "x")(np.array([0.0, 2]), np.arange(6.0))
    assert_allclose(found, [np.exp(4) + 0.25, 2])


def test_matmul_has_a_slope_by_alpha_and_beta_at_their_defaults(device):
    a, b, out, dout = np.random.default_rng(0).normal(size=(4, 6, 6))
    gradient = accel.vjp(accel.matmul, ("a", "alpha", "beta", "out"), of="out")
    da, dalpha, dbeta, dfirst = gradient(*on(device, [a, b, out, 1.0, 0.0, dout]))
    assert_allclose(da.numpy(), dout @ b.T)
    assert_allclose([dalpha, dbeta], [np.sum(a @ b * dout), np.sum(out * dout)])
    assert not dfirst.numpy().any()


def test_stop_gradient_cuts_a_path():
    @kernel
    def cut(x, k):
        return np.sum(x * stop_gradient(x)) + k * stop_gradient(k * k) + stop_gradient(x[0])

    dx, dk = accel.grad(cut, ("x", "k"))(X, 3.0)
    assert (dx.tolist(), dk) == (X.tolist(), 9)
    assert cut(X, 3.0) == cut.python(X, 3.0) == X @ X + 28


def test_a_rule_replaces_a_helpers_derivative_even_if_it_comes_late(device):
    @function
    def rounded(x, step):
        return np.rint(x / step) * step

    @kernel
    def loss(x):
        total = np.sum(rounded(x, 2.0) ** 2)
        for i in parallel(len(x)):
            total += rounded(x[i], 2.0)
        return total

    gradient, x = accel.grad(loss, "x"), device.array(X)
    assert not gradient(x).numpy().any()

    @rounded.custom_vjp
    def _(x, step, dy):
        return dy

    assert_array_equal(gradient(x).numpy(), 4 * np.rint(X / 2) + 1)
    assert_array_equal(accel.vjp(gradient, "x")(x, x).numpy(), 2 * X)
    with pytest.raises(accel.KernelError, match="gives no gradient for `step`"):
        accel.grad(rounded, "step")(1.0, 2.0)


@function
def cosine(x):
    return np.cos(x)


@function
def sine_twice(x):
    y = np.sin(x)
    return y, y


@function
def sines(x):
    y = np.empty_like(x)
    for i in parallel(len(x)):
        y[i] = np.sin(x[i])
    return y


@cosine.custom_vjp
def _(x, dy):
    return -dy * np.sin(x)


@sine_twice.custom_vjp
def _(x, first, second):
    return (first + second) * np.cos(x)


@sines.custom_vjp
def _(x, dy):
    return dy * cosine(x)


def squares_of_an_array(x):
    return np.sum(sines(x) ** 2)


def squares_of_equal_results(x):
    total = 0.0
    for i in parallel(len(x)):
        first, second = sine_twice(x[i])
        total += first * second
    return total


def squares_in_a_serial_loop(x):
    total = 0.0
    for i in range(len(x)):
        total += 1 - cosine(x[i]) ** 2
    return total


@pytest.mark.parametrize(
    "loss", [squares_of_an_array, squares_of_equal_results, squares_in_a_serial_loop]
)
def test_a_second_derivative_follows_rules_and_the_rules_that_they_call(device, loss):
    curvature = accel.vjp(accel.grad(loss, "x"), "x")(*on(device, [X, np.ones(6)]))
    assert_allclose(curvature.numpy(), 2 * np.cos(2 * X))


def test_a_rule_cannot_be_for_an_array_that_parallel_iterations_share():
    @function
    def put(y, i, value):
        y[i] = value

    @put.custom_vjp
    def _(y, i, value, dy):
        return dy * (np.arange(len(y)) != i), None, dy[i]

    @kernel
    def filled(x, shares: Const):
        y = np.zeros((len(x), len(x)))
        for i in parallel(len(x)):
            put(y[0 if shares else i], i, x[i])
        return np.sum(y**2)

    assert_array_equal(accel.grad(filled, "x")(X, False), 2 * X)
    with pytest.raises(accel.KernelError, match="all of `y`, which parallel iterations share"):
        accel.grad(filled, "x")(X, True)


def test_a_rule_is_refused_where_its_copies_would_hide_a_write():
    @function
    def grown(a, b):
        b *= 2
        b += a
        return b

    @grown.custom_vjp
    def _(a, b, dresult, db):
        return dresult + db, 2 * (dresult + db)

    @kernel
    def loss(x, source: Const, changes: Const = False):
        rows = np.outer(np.ones(5), x)
        for t in range(4):
            row = grown(rows[t + source], rows[t + 1])
            if changes:
                row[0] = 0
        return rows[4].sum()

    assert accel.grad(loss, "x")(X, 0).tolist() == [9] * 6
    with pytest.raises(accel.KernelError, match="`b`, which may overlap another"):
        accel.grad(loss, "x")(X, 1)
    with pytest.raises(accel.KernelError, match="returns a view of an argument"):
        accel.grad(loss, "x")(X, 0, True)


def test_an_opaque_kernel_needs_a_rule(device):
    @kernel(opaque=True, writes="y")
    def smooth(x, y):
        y[...] = np.fft.irfft(np.fft.rfft(x) * [1, 1, 0, 0])

    @kernel
    def loss(x, weights):
        y = np.empty_like(x)
        smooth(x, y)
        return np.sum(y * weights)

    x, weights = on(device, [X, X**2])
    line = loss.function.__code__.co_firstlineno + 3
    with pytest.raises(accel.KernelError, match=f"`smooth` at .*:{line}, which is opaque"):
        accel.grad(loss, "x")(x, weights)
    smooth(X, wanted := np.empty(6))
    assert_allclose(accel.grad(loss, "weights")(x, weights).numpy(), wanted)

    @smooth.custom_vjp
    def _(x, y, dy):
        dx = np.empty_like(dy)
        smooth(dy, dx)
        return dx

    smooth(X**2, wanted)
    assert_allclose(accel.grad(loss, "x")(x, weights).numpy(), wanted)
    assert_allclose(accel.vjp(smooth, "x", of="y")(x, device.zeros(6, float), weights), wanted)


@kernel
def doubled(x, n, scale: Const = 2.0):
    return x * scale * n


@kernel
def swapped(x):
    return atomic_cas(x, 0, 1.0, x[1]) + x[0]


@kernel
def shifted(x):
    return sum(x[i + 1] for i in range(len(x)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: accel.grad(doubled, "y"), accel.ArgumentError, "no parameter `y`, only x, n"),
        (lambda: accel.grad(doubled, 0), accel.ArgumentError, "a parameter's name"),
        (lambda: accel.grad(doubled, ("x", "x")), accel.ArgumentError, "`x` twice"),
        (lambda: accel.grad(doubled, "scale"), accel.ArgumentError, "is Const"),
        (lambda: accel.grad(doubled, "x")(X, 1), accel.KernelError, "returns an array"),
        (lambda: accel.grad(doubled, "n")(1.0, 1), accel.DTypeError, "real floats, but `n` is"),
        (lambda: accel.grad(doubled, "x")(1j, 1), accel.DTypeError, "a complex number"),
        (lambda: accel.grad(doubled, "x.mass")(X, 1), accel.KernelError, "no field `mass`"),
        (lambda: accel.vjp(doubled, "x")(X, 1, X[1:]), accel.ShapeError, r"has shape \(5,\)"),
        (lambda: accel.vjp(doubled, "x")(X), accel.ArgumentError, "missing"),
        (lambda: accel.grad(accel.copy, "source")(X, X + 1), accel.KernelError, "returns nothing"),
        (lambda: accel.grad(swapped, "x")(X), accel.KernelError, "`atomic_cas` at"),
        (lambda: accel.grad(shifted, "x")(X), IndexError, "out of range"),
        (lambda: accel.grad(energy, "x").python(X, 1.0), accel.UsageError, "derived"),
    ],
)
def test_a_refusal_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_gradient_by_a_broadcast_parameter_runs_in_parallel_without_atomics(cpu):
    @kernel
    def snake(x, alpha):
        return x + np.sin(alpha * x) ** 2

    x, alpha = np.full((2048, 32), 0.5), np.linspace(1, 2, 32)
    gradient, arguments = accel.vjp(snake, ("x", "alpha")), [*map(cpu.array, (x, alpha, x))]
    assert "atomic" not in gradient.explain(*arguments)
    dx, dalpha = gradient(*arguments)
    np.testing.assert_allclose(dx.numpy(), x * (1 + alpha * np.sin(alpha)))
    np.testing.assert_allclose(dalpha.numpy(), 512 * np.sin(alpha))


def test_a_forgotten_cotangent_is_named():
    @kernel
    def double(x, factor=2):
        return x * factor

    with pytest.raises(accel.ArgumentError, match=r"missing a required .*argument: 'dresult'"):
        accel.vjp(double, "x")(np.ones(3))
