"""What to write in place of Python that the language lacks."""

import ast

from accel_sdk.frontend.limits import Refusal

_INSTEAD: dict[type, str] = {
    ast.Dict: "dictionaries are not supported: use a tuple, a named tuple or an array",
    ast.DictComp: "dictionaries are not supported: use a tuple, a named tuple or an array",
    ast.Set: "sets are not supported: use a tuple",
    ast.JoinedStr: "in a kernel only `print` takes an f-string",
    ast.NamedExpr: "`:=` is not supported: assign in a statement of its own",
    ast.Import: "import outside the kernel",
    ast.ImportFrom: "import outside the kernel",
    ast.Try: "a kernel cannot catch an error: test with `if` first",
    ast.Global: "kernels cannot assign globals: write to an array, or return a value",
    ast.Nonlocal: "kernels cannot assign outer variables: write to an array, or return a value",
    ast.Match: "`match` is not supported: use `if` and `elif`",
}
_OPAQUE = "or call a `@kernel(opaque=True, writes=...)`, whose body is ordinary NumPy"
FIXED_LIST = "a kernel cannot change a list: make an array with `np.zeros` or `np.array`"


def unsupported(node: ast.AST) -> Refusal:
    general = f"this is not in the kernel language: use loops, branches and arithmetic, {_OPAQUE}"
    return Refusal(_INSTEAD.get(type(node), general))


def unknown_call(name: str, module: str) -> str:
    if name.endswith(("breakpoint", "set_trace")):
        return f"`{name}` does not run on a device: debug with `kernel.python(...)`, then remove it"
    if "random" in f"{module}.{name}":
        return f"`{name}` keeps a state: use `random_uniform(seed, counter)` or `random_normal`"
    return f"`{name}` is not in the kernel language: write it with loops, {_OPAQUE}"


def private(name: str) -> str:
    return (
        f"`{name}` is assigned inside a parallel loop, so each iteration has its own, which has no "
        "value before that assignment or after the loop: gather a result with `+=`, `-=`, "
        f"`{name} = max({name}, ...)` or `min`, store it in an array, or loop with `range`"
    )


def partial(name: str) -> str:
    return (
        f"`{name}` gathers terms from parallel iterations, which have no order: read it after the "
        "loop, or use `range`"
    )


def unassigned(name: str) -> str:
    return f"`{name}` is assigned inside a loop that may not run: give it a value before it"
