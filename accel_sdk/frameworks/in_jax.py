"""A kernel as a JAX function: a callback to the host, whose gradient is another such function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from accel_sdk.frameworks.operation import Operation, Operations
from accel_sdk.frameworks.shapes import Shaped
from accel_sdk.frameworks.traced import TracedOperation, arrays_among, filled, spread
from accel_sdk.frameworks.trees import Tree, flatten, unflatten
from accel_sdk.runtime.kernel import Kernel

_ARRAYS = (jax.Array, np.ndarray)


def jax_function(kernel: Kernel) -> Callable[..., Any]:
    operations = Operations(kernel, "JAX", _ARRAYS)

    @functools.wraps(kernel.function)
    def function(*args: Any, **kwargs: Any) -> Any:
        operation, leaves = operations.select(args, kwargs)
        tree, results = _call(operation, _without_weak_floats(leaves))
        return unflatten(tree, iter(results))

    return function


def _without_weak_floats(leaves: Sequence[Any]) -> list[Any]:
    """`jit` makes an array of a Python float, which must not widen the arrays that it meets."""
    floats = [x for x in leaves if isinstance(x, _ARRAYS) and x.dtype.kind == "f"]
    weak = {id(x) for x in floats if getattr(x, "weak_type", False) and not x.ndim}
    return [x.astype(jnp.result_type(*floats, np.float32)) if id(x) in weak else x for x in leaves]


def _call(operation: Operation, leaves: Sequence[Any]) -> tuple[Tree, list[Any]]:
    template = [Shaped(x.dtype, x.shape) if isinstance(x, _ARRAYS) else x for x in leaves]
    traced = TracedOperation(operation, template)
    return traced.tree, filled(traced.results, _apply(traced, *arrays_among(template, leaves)))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _apply(traced: TracedOperation, *arrays: Any) -> list[Any]:
    operation = traced.operation
    outputs = [
        jax.ShapeDtypeStruct(each.shape, jax.dtypes.canonicalize_dtype(each.dtype))
        for each in arrays_among(traced.results, traced.results)
    ]

    def on_host(*arrays: Any) -> list[Any]:
        leaves = filled(traced.leaves, [*map(np.asarray, arrays)])
        flatten(operation.apply(operation.kernel, leaves), results := list[Any]())
        pairs = zip(arrays_among(traced.results, results), outputs, strict=True)
        return [np.asarray(result, output.dtype) for result, output in pairs]

    if any(isinstance(x, jax.core.Tracer) for x in arrays):
        return [*jax.pure_callback(on_host, outputs, *arrays, vmap_method="sequential")]
    return [*map(jnp.asarray, on_host(*arrays))]  # a callback would be compiled for each call


def _forward(traced: TracedOperation, *primals: Any) -> tuple[list[Any], Any]:
    arrays = [each.value for each in primals]
    # What is saved must be arrays, so the flags travel as the structure around them.
    return _apply(traced, *arrays), (arrays, [() if x.perturbed else None for x in primals])


def _backward(traced: TracedOperation, saved: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
    leaves = filled(traced.leaves, saved[0])
    needed = tuple(flag is not None for flag in spread(traced.leaves, saved[1]))
    given = [
        None if type(x) is SymbolicZero or x.dtype == jax.dtypes.float0 else x for x in cotangents
    ]
    gradients: list[Any] = [None] * len(leaves)
    if any(x is not None for x in given):
        pullback, places = traced.operation.pullback(needed, traced.tree)
        _, found = _call(pullback, [*leaves, *spread(traced.results, given)])
        for n, gradient in zip(places, found, strict=True):
            gradients[n] = gradient.astype(leaves[n].dtype) if needed[n] else None
    return tuple(arrays_among(traced.leaves, gradients))


_apply.defvjp(_forward, _backward, symbolic_zeros=True)
