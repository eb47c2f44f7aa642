"""What to write in place of Python that the language lacks."""

import ast
from typing import Any

from accel_sdk.frontend import other_languages
from accel_sdk.frontend.limits import Refusal

_INSTEAD: dict[type, str] = {
    ast.Dict: "dictionaries are not supported: use a tuple, a named tuple or an array",
    ast.DictComp: "dictionaries are not supported: use a tuple, a named tuple or an array",
    ast.Set: "sets are not supported: use a tuple",
    ast.JoinedStr: "in a kernel only `print` takes an f-string",
    ast.NamedExpr: "`:=` is not supported: assign in a statement of its own",
    ast.Import: "a kernel cannot import: move this line out of the function",
    ast.ImportFrom: "a kernel cannot import: move this line out of the function",
    ast.Try: "a kernel cannot catch an error: test with `if` first",
    ast.Global: "kernels cannot assign globals: write to an array, or return a value",
    ast.Nonlocal: "kernels cannot assign outer variables: write to an array, or return a value",
    ast.Match: "`match` is not supported: use `if` and `elif`",
}
_OPAQUE = "or call a `@kernel(opaque=True, writes=...)`, whose body is ordinary NumPy"
FIXED_LIST = (
    "a kernel cannot change a list: make an array with `np.zeros` or `np.array`. To collect "
    "values, select them as in `x[x > 0]`, or fill an array that is long enough and count them"
)
_IN_LANG = """parallel local flat_index sample argmax argmin stop_gradient random_bits
    random_uniform random_normal atomic_add atomic_min atomic_max atomic_exchange atomic_cas
    clip where sqrt exp log sin cos tanh floor ceil""".split()  # the most used


def unsupported(node: ast.AST) -> Refusal:
    general = f"this is not in the kernel language: use loops, branches and arithmetic, {_OPAQUE}"
    return Refusal(_INSTEAD.get(type(node), general))


def unknown_call(name: str, module: str) -> str:
    if name.endswith(("breakpoint", "set_trace")):
        return f"`{name}` does not run on a device: debug with `kernel.python(...)`, then remove it"
    if "random" in f"{module}.{name}":
        return (
            f"a kernel cannot call `{name}`, as each call changes a hidden state: use "
            "`random_uniform(seed, counter)` or `random_normal(seed, counter)` from "
            "`accel_sdk.lang`, with a different counter for each number, such as the loop's index"
        )
    return f"`{name}` is not in the kernel language: write it with loops, {_OPAQUE}"


def undefined(name: str) -> str:
    hint = "import it from `accel_sdk.lang`" if name in _IN_LANG else None
    hint = hint or other_languages.if_undefined(name)
    return f"`{name}` is not defined" + (f": {hint}" if hint else "")


def bad_dtype(dtype: Any) -> str:
    return f"{dtype!r} is not a supported dtype: use NumPy's, such as `np.float32` or `np.int64`"


def loop_over_elements(iterable: str) -> str:
    return (
        f"a loop over `{iterable}` gives its elements, as in Python, and not their indices: loop "
        f"over `parallel({iterable}.shape)` or `range(len({iterable}))`"
    )


def spell_axes(count: int) -> str:
    return "1 axis" if count == 1 else f"{count} axes"


def private(name: str) -> str:
    return (
        f"`{name}` is assigned inside a parallel loop, so each iteration has its own, which has no "
        "value before that assignment or after the loop: gather a result with `+=`, `-=`, "
        f"`{name} = max({name}, ...)` or `min`, store it in an array, or loop with `range`"
    )


def partial(name: str) -> str:
    return (
        f"the iterations of a parallel loop update `{name}` in no fixed order, so it has no value "
        "until the loop ends: read it after the loop, or use `range`"
    )


def unassigned(name: str) -> str:
    return f"`{name}` is assigned inside a loop that may not run: give it a value before it"


def one_dtype(what: str, first: object, second: object) -> str:
    return (
        f"{what} is {first} at one place and {second} at another, but a branch or a loop cannot "
        f"change a dtype: cast both to one, as with `np.{second}(...)` or `.astype(np.{second})`"
    )
