"""Runs an operation on the memory of real tensors. It knows nothing of autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from accel_sdk.errors import DTypeError, UsageError
from accel_sdk.frameworks.operation import Operation
from accel_sdk.frameworks.shapes import Shaped, check_pure
from accel_sdk.frameworks.trees import Tree, flatten
from accel_sdk.ir import DTYPES

_NUMPY_DTYPES = {
    getattr(torch, dtype.name): dtype for dtype in (*DTYPES, np.dtype("c8"), np.dtype("c16"))
}


def shaped(operation: Operation, leaves: Sequence[Any]) -> list[Any]:
    """With a `Shaped` for each tensor."""
    try:
        return [
            Shaped(_NUMPY_DTYPES[x.dtype], x.shape) if isinstance(x, torch.Tensor) else x
            for x in leaves
        ]
    except KeyError as error:
        raise DTypeError(
            f"{operation.kernel.name}: kernels do not support {error.args[0]}: pass tensor.float()"
        ) from None


def launch(operation: Operation, leaves: Sequence[Any]) -> tuple[Tree, list[Any]]:
    """The result's structure and leaves. Each tensor has memory of its own."""
    hosts = [*leaves]
    try:
        for n, leaf in enumerate(leaves):
            if isinstance(leaf, torch.Tensor):
                if not leaf.is_cpu:
                    return _launch_on(leaf.device, operation, leaves)
                hosts[n] = host = leaf.numpy(force=True)
                host.setflags(False)  # so the kernel's own checks refuse a write, at no cost
        result = operation.apply(operation.kernel, hosts)
    except (TypeError, UsageError):
        _explain(operation, leaves)
        raise
    if type(result) is np.ndarray and result.flags.writeable:
        return None, [torch.from_numpy(result)]
    if result is None:
        _explain(operation, leaves)
    tree = flatten(result, results := list[Any]())
    return tree, _unaliased([*map(_from_host, results)], ())


def _explain(operation: Operation, leaves: Sequence[Any]) -> None:
    """Raises a clearer error, if there is one."""
    try:
        check_pure(operation, shaped(operation, leaves))
    except (DTypeError, UsageError) as error:
        raise error from None


def _from_host(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.flags.writeable:
        return torch.from_numpy(value)
    is_numeric = isinstance(value, np.ndarray | np.generic)  # an argument, or a number
    return torch.from_numpy(np.array(value)) if is_numeric else value


def _launch_on(device: Any, operation: Operation, leaves: Sequence[Any]) -> tuple[Tree, list[Any]]:
    check_pure(operation, shaped(operation, leaves))
    leaves = [
        x.detach().to(device).resolve_conj().resolve_neg() if isinstance(x, torch.Tensor) else x
        for x in leaves
    ]
    tree = flatten(operation.apply(operation.kernel, leaves), results := list[Any]())
    moved = [x.to(device) if isinstance(x, torch.Tensor) else x for x in map(_from_host, results)]
    return tree, _unaliased(moved, leaves)


def _unaliased(results: list[Any], others: Sequence[Any]) -> list[Any]:
    """Autograd could not follow a change to a tensor that shares its memory unannounced."""
    seen = {x.data_ptr() for x in others if isinstance(x, torch.Tensor)}
    for n, result in enumerate(results):
        if isinstance(result, torch.Tensor):
            if (address := result.data_ptr()) in seen:
                results[n] = result.clone()
            seen.add(address)
    return results
