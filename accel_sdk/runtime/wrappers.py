"""Kernels that the SDK writes around another, to call it with other parameters."""

import functools
import linecache
from collections.abc import Callable, Sequence
from typing import Any

from accel_sdk.frontend.vocabulary import Const
from accel_sdk.runtime.kernel import Kernel


@functools.lru_cache(1024)
def wrapper(
    kernel: Kernel, parameters: str, body: Sequence[str], types: Sequence[type] = ()
) -> Kernel:
    """The lines of `body` know `kernel` as `kernel_`, and the `types` as `types_0` and so on."""
    text = "\n    ".join([f"def {kernel.name}({parameters}):", *body]) + "\n"
    # A kernel is translated from its text, which goes where tracebacks would look for it.
    file = f"<{kernel.name} {hash((kernel, text, types)) % 2**64:x}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    names = {"Const": Const, "kernel_": kernel} | {f"types_{n}": t for n, t in enumerate(types)}
    exec(compile(text, file, "exec"), names, defined := dict[str, Callable[..., Any]]())
    return Kernel(defined[kernel.name], kernel.fastmath)
