"""Which of NumPy's functions, methods and attributes kernels have, and what stands for each."""

import builtins
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from accel_sdk import ir
from accel_sdk.frontend import complex_numbers
from accel_sdk.frontend.arrays import (
    assignment,
    creation,
    elementwise,
    indexing,
    reductions,
    shapes,
)
from accel_sdk.frontend.arrays.elementwise import as_array, is_scalar
from accel_sdk.frontend.arrays.routines import (
    arrangement,
    constructors,
    intrinsics,
    linalg,
    scans,
    sorting,
    statistics,
    ufuncs,
)
from accel_sdk.frontend.arrays.workspace import Workspace
from accel_sdk.frontend.composites import ArrayValue, Complex
from accel_sdk.frontend.interface import HostFunction
from accel_sdk.frontend.limits import Refusal
from accel_sdk.frontend.symbolic import Host, describe

LIBRARY = "accel_sdk.frontend.arrays.routines."
"""The package whose functions are in the kernel language. All others take a `Workspace` first."""
_REDUCING = {np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min}
_REDUCING |= {np.logical_or: np.any, np.logical_and: np.all}


def _shape(w: Workspace, a: Any) -> tuple[Any, ...]:
    if isinstance(a, tuple):
        return (len(a), *(_shape(w, a[0]) if a else ()))
    return () if is_scalar(a) else as_array(w, a).shape


def _ndim(w: Workspace, a: Any) -> int:
    return a.ndim if isinstance(a, ArrayValue) else len(_shape(w, a))


def _as_array(w: Workspace, a: Any, dtype: Any = None) -> Any:
    return as_array(w, a, dtype)


def _where(w: Workspace, condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return w.run(np.nonzero, as_array(w, condition))
    return elementwise.where(w, condition, x, y)


def _pair(w: Workspace, real: Any, imag: Any) -> Any:
    return elementwise.apply(w, partial(complex_numbers.of, w.b), "pair", real, imag)


def _complex(w: Workspace, real: Any = 0.0, imag: Any = 0.0) -> Any:
    if isinstance(real, Complex) or isinstance(imag, Complex):
        turned = complex_numbers.apply(w.b, "multiply", imag, Complex(0.0, 1.0))
        return complex_numbers.apply(w.b, "add", real, turned)
    return complex_numbers.of(w.b, real, imag)


def _extreme(op: str, w: Workspace, *args: Any) -> Any:
    """Python's `max` and `min`."""
    if len(args) == 1 and isinstance(args[0], ArrayValue) and args[0].ndim == 1:
        return reductions.extreme(op, w, args[0])
    items = args[0] if len(args) == 1 and isinstance(args[0], tuple) else args
    if any(isinstance(item, ArrayValue | Complex) for item in items):
        raise Refusal(f"Python's `{op[:3]}` compares real numbers: use `np.{op}` or `np.{op[:3]}`")
    return w.run(getattr(builtins, op[:3]), tuple(items))


def _reduce(
    w: Workspace, op: Any, array: Any, axis: Any = 0, dtype: Any = None, *, keepdims: Any = False
) -> Any:
    if op not in _REDUCING:
        raise Refusal(f"in a kernel `np.{op.__name__}` has no `reduce`: write a loop")
    if op in (np.add, np.multiply):
        return reductions.reduce(op.__name__, w, array, axis, dtype, keepdims=keepdims)
    return ROUTINES[_REDUCING[op]](w, as_array(w, array, dtype), axis, keepdims=keepdims)


def _at(w: Workspace, op: Any, a: Any, indices: Any, b: Any, /) -> None:
    if not isinstance(a, ArrayValue) or op.nin != 2 or op.__name__ not in ir.PRIMITIVES:
        raise Refusal("in a kernel `at` takes an array, and a function such as `np.add`")
    assignment.scatter(
        w, assignment.scattered(w, a, indexing.parts_of(w, a, indices)), b, op.__name__
    )


def _astype(w: Workspace, x: Any, dtype: Any, *, copy: Any = True) -> Any:
    keeps = isinstance(x, ArrayValue) and not shapes.constant(copy, "copy")
    return as_array(w, x, dtype) if keeps else elementwise.cast(w, x, dtype)


def _cast(dtype: Any) -> Callable[..., Any]:
    return lambda w, x, /: _astype(w, elementwise.operand(w, x), dtype, copy=False)


def _is_complex(w: Workspace, x: Any) -> bool:
    return isinstance(x, Complex) or (isinstance(x, ArrayValue) and x.dtype.kind == "c")


def _result_type(w: Workspace, *values: Any) -> Any:
    return elementwise.result_type(
        w, *(as_array(w, x) if isinstance(x, tuple) else x for x in values)
    )


def _square(w: Workspace, x: Any, /) -> Any:
    if _is_complex(w, x):
        return w.run(ufuncs.square, x)
    return elementwise.apply(w, lambda item: w.run(np.square, item), "square", x)


def _named(module: Any, library: Any, names: str) -> dict[Any, Any]:
    return {getattr(module, name): getattr(library, name) for name in names.split()}


ROUTINES: dict[Any, Callable[..., Any]] = {
    **_named(np, creation, "full full_like array arange meshgrid stack"),
    np.zeros: creation.filled(0),
    np.ones: creation.filled(1),
    **dict.fromkeys([np.empty, np.ndarray], creation.filled(None)),
    np.zeros_like: creation.filled_like(0),
    np.ones_like: creation.filled_like(1),
    np.empty_like: creation.filled_like(None),
    np.asarray: _as_array,
    np.asanyarray: _as_array,
    np.ascontiguousarray: shapes.contiguous,
    np.copy: lambda w, a: creation.array(w, a),
    np.astype: _astype,
    **{kind: _cast(kind) for kind in (np.complex64, np.complex128)},
    complex: _complex,
    np.result_type: _result_type,
    np.iscomplexobj: _is_complex,
    np.shape: _shape,
    np.ndim: _ndim,
    np.size: reductions.count,
    np.real: partial(shapes.part, 0),
    np.imag: partial(shapes.part, 1),
    np.where: _where,
    np.square: _square,
    **_named(np, shapes, "reshape transpose moveaxis swapaxes expand_dims squeeze flip"),
    **_named(np, shapes, "ravel broadcast_to roll repeat tile diagonal"),
    np.lib.stride_tricks.sliding_window_view: shapes.windows,
    np.ix_: creation.open_mesh,
    np.sum: partial(reductions.reduce, "add"),
    np.prod: partial(reductions.reduce, "multiply"),
    **dict.fromkeys([np.max, np.amax], partial(reductions.extreme, "maximum")),
    **dict.fromkeys([np.min, np.amin], partial(reductions.extreme, "minimum")),
    np.any: partial(reductions.logical, "maximum"),
    np.all: partial(reductions.logical, "minimum"),
    **{getattr(np, op): partial(reductions.search, op) for op in ("argmax", "argmin")},
    **_named(np, reductions, "matmul tensordot einsum"),
    np.dot: partial(reductions.dot, -2),
    np.inner: partial(reductions.dot, -1),
    max: partial(_extreme, "maximum"),
    min: partial(_extreme, "minimum"),
    sum: statistics.python_sum,
    any: statistics.python_any,
    all: statistics.python_all,
    math.prod: partial(reductions.reduce, "multiply"),
    **dict.fromkeys([np.degrees, np.rad2deg, math.degrees], ufuncs.degrees),
    **dict.fromkeys([np.radians, np.deg2rad, math.radians], ufuncs.radians),
    **dict.fromkeys([np.round, np.around], ufuncs.around),
    **dict.fromkeys([divmod, np.divmod], ufuncs.divmod),
    **_named(
        np,
        ufuncs,
        """positive conjugate angle reciprocal float_power logical_not logical_and logical_or
        logical_xor fmax fmin signbit heaviside logaddexp sinc clip nan_to_num isclose
        allclose array_equal polyval""",
    ),
    **_named(
        np,
        constructors,
        """linspace logspace tri eye identity tril triu diag fill_diagonal indices fromfunction
        diag_indices tril_indices triu_indices hanning hamming blackman""",
    ),
    **_named(
        np,
        arrangement,
        """copyto flipud fliplr atleast_1d atleast_2d concatenate hstack vstack column_stack
        append pad take take_along_axis dstack split rot90 select isin""",
    ),
    **_named(
        np,
        statistics,
        """mean var std average ptp count_nonzero nansum nanmean cov corrcoef bincount histogram
        nanmax nanmin trapezoid""",
    ),
    **_named(
        np,
        scans,
        """diff gradient cumsum cumprod flatnonzero unravel_index nonzero argwhere searchsorted
        digitize interp correlate convolve""",
    ),
    **_named(np, sorting, "sort argsort median quantile percentile unique"),
    **_named(np, linalg, "outer vdot vecdot kron trace cross"),
    **_named(np.linalg, linalg, "norm det inv solve cholesky"),
    intrinsics.count: reductions.count,
    intrinsics.complex_of: _pair,
    intrinsics.from_indices: shapes.continued,
    **{own: own for own in (_reduce, _at, shapes.dense_copy)},
}

METHODS: dict[str, Any] = {
    **{name: getattr(np, name) for name in """all any argmax argmin argsort astype clip conj
        conjugate cumprod cumsum diagonal dot max mean min nonzero prod ravel repeat reshape
        round searchsorted squeeze std sum swapaxes take trace transpose var""".split()},
    "flatten": arrangement.flatten, "fill": arrangement.fill, "item": arrangement.item,
    "sort": sorting.sort_in_place, "copy": shapes.dense_copy,
}  # fmt: skip
UFUNC_METHODS = {"outer": ufuncs.outer, "accumulate": scans.accumulate}
UFUNC_METHODS |= {"reduce": _reduce, "at": _at}  # type: ignore[dict-item]
INTRINSICS = {"argmax": np.argmax, "argmin": np.argmin}
"""What those of `lang` are, when they are given no generator."""

_OUT = frozenset(["out"])
ON_HOST: dict[Any, HostFunction] = {
    sorting.sort_into: HostFunction("np.sort", sorting.sort_on_host, _OUT),
    sorting.argsort_into: HostFunction("np.argsort", sorting.argsort_on_host, _OUT),
    linalg.solve_into: HostFunction("np.linalg.solve", linalg.solve_on_host, _OUT),
    linalg.cholesky_into: HostFunction("np.linalg.cholesky", linalg.cholesky_on_host, _OUT),
}
"""What NumPy does for a large array, where the device's memory is the host's own."""
WHEN_DIFFERENTIATED: dict[Any, Any] = {
    sorting.sort: sorting.sort_by_order,
    linalg.norm: linalg.norm_without_shortcuts,
}
"""Other ways to write some routines, which give a quicker gradient or a complete one."""
RULES: dict[Any, Any] = {
    linalg.solve_into: linalg.solve_gradient,
    linalg.from_pivots: linalg.from_pivots_gradient,
}
"""As `custom_vjp` gives them."""


def attribute(w: Workspace, owner: Any, name: str) -> Any:
    """Of an array or a number, its methods aside."""
    if name == "dtype" and not (isinstance(owner, Host) and owner.type.weak):
        if isinstance(owner, ArrayValue):
            return owner.dtype
        dtype = w.b.type(complex_numbers.parts(owner)[0]).dtype
        return np.promote_types(dtype, np.complex64) if isinstance(owner, Complex) else dtype
    if name in ("shape", "ndim", "size", "real", "imag"):
        return ROUTINES[getattr(np, name)](w, owner)
    if isinstance(owner, ArrayValue):
        match name:
            case "T":
                return shapes.transpose(w, owner)
            case "mT":
                return shapes.swapaxes(w, owner, -1, -2)
            case "flat":
                return shapes.flat(w, owner)
            case "itemsize":
                return owner.dtype.itemsize
    raise Refusal(f"in a kernel {describe(owner)} has no `{name}`")
