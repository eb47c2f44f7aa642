"""What to write in place of the functions of Numba, Warp and Taichi."""

import math
import types
from typing import Any

import numpy as np

_LANGUAGES = {"numba": "Numba", "warp": "Warp", "taichi": "Taichi"}
THREAD_INDICES = ("threadIdx", "blockIdx", "blockDim", "gridDim")

_LOOP = "write `for i in parallel(n):`"
_ADVICE = {
    "prange": _LOOP,
    "ndrange": "write `for i, j in parallel(rows, columns):`",
    "grouped": "write `for i in parallel(x.shape):`, where `i` is a tuple of indices",
    "static literal_unroll": (
        "write a plain `range` or `if`, and annotate a parameter with `Const` if its value must be "
        "known when the kernel is compiled"
    ),
    " ".join(
        ["tid grid gridsize", *THREAD_INDICES]
    ): f"a kernel here is called once and has its own loop, so {_LOOP}",
    "syncthreads sync": "end the `parallel` loop and start another, which waits for the first",
    "array": "make an array with `np.zeros(shape, dtype)`",
    "vec2 vec3 vec4 mat22 mat33 mat44 Vector Matrix": "write `np.array([...])`",
    "cast": "call the dtype, as in `np.float32(value)`",
    "random rand_init randf randn randi": (
        "write `random_uniform(seed, counter)` or `random_normal(seed, counter)`"
    ),
}
_INSTEAD = {name: text for names, text in _ADVICE.items() for name in names.split()}


def language_of(thing: Any) -> str | None:
    """The one that a module, a function, a class or an object comes from."""
    if isinstance(thing, types.ModuleType):
        module = thing.__name__
    elif isinstance(thing, types.FunctionType):  # a decorator's wrapper has the author's module
        module = thing.__globals__.get("__name__", "")
    else:
        module = (thing if isinstance(thing, type) else type(thing)).__module__
    return _LANGUAGES.get(str(module).partition(".")[0])


def advice(spelled: str, root: Any) -> str | None:
    """For a dotted name, if `root`, the value of its first part, is of another language."""
    if (language := language_of(root)) is None:
        return None
    *owners, name = spelled.split(".")
    if owners[-1:] == ["atomic"] or name.startswith("atomic_"):
        instead = "write `y[i] += value`, `atomic_add(y, i, value)`, `atomic_min` or `atomic_max`"
    elif name in _INSTEAD:
        instead = _INSTEAD[name]
    elif modules := [m for m, known in (("np", np), ("math", math)) if name in vars(known)]:
        instead = f"write `{modules[0]}.{name}`"
    elif owners:
        instead = "use NumPy's functions, or those of `accel_sdk.lang`"
    else:
        instead = "if you wrote it, remove its decorator, as a kernel can call a plain function"
    return f"`{spelled}` belongs to {language}, and cannot be used in this kernel: {instead}"


def if_undefined(name: str) -> str | None:
    """For a name that a program in one of them would have imported."""
    if name == "prange":
        return f"in place of Numba's `prange`, {_LOOP}"
    language = {"cuda": "Numba", "wp": "Warp", "ti": "Taichi"}.get(name)
    return (
        language
        and f"in place of {language}'s functions use NumPy's, and for parallel work {_LOOP}"
    )
