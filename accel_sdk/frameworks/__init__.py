"""Kernels as differentiable functions of PyTorch and JAX, which are imported only on demand."""

import importlib.util
from collections.abc import Callable
from typing import Any

from accel_sdk.errors import UnsupportedError
from accel_sdk.runtime.kernel import Kernel


def as_torch(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the kernel as a function of torch's tensors, with a derived gradient.

    It works with autograd, `torch.func` and `torch.compile`. The kernel must return its results,
    and write to none of its arguments.
    """
    _require("torch")
    from accel_sdk.frameworks.in_torch import TorchFunction

    return TorchFunction(kernel if isinstance(kernel, Kernel) else Kernel(kernel))


def as_jax(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the kernel as a function of JAX's arrays, with a derived gradient.

    It works under `jit`, `grad` and `vmap`. The kernel must return its results, and write to none
    of its arguments.
    """
    _require("jax")
    from accel_sdk.frameworks.in_jax import jax_function

    return jax_function(kernel if isinstance(kernel, Kernel) else Kernel(kernel))


def _require(library: str) -> None:
    if importlib.util.find_spec(library) is None:
        raise UnsupportedError(
            f"as_{library} needs {library}, which is not installed: pip install {library}"
        )
