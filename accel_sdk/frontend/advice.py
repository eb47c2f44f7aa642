"""What to write in place of Python that the language lacks."""

import ast
import inspect
from typing import Any

from accel_sdk.frontend.limits import Refusal

_INSTEAD: dict[type, str] = {
    ast.List: "lists are not supported: use a tuple, or `local(shape, dtype)`",
    ast.ListComp: "lists are not supported: drop the brackets to reduce over a generator",
    ast.GeneratorExp: "a generator is the only argument of sum, max, min, argmax or argmin",
    ast.Lambda: "lambdas are not supported: write a helper marked `@function`",
    ast.NamedExpr: "`:=` is not supported: assign in a statement of its own",
    ast.FunctionDef: "define helpers outside the kernel, marked `@function`",
    ast.Import: "import outside the kernel",
    ast.ImportFrom: "import outside the kernel",
    ast.Raise: "kernels cannot raise: `assert` a fact about shapes, or set a flag in an array",
    ast.Global: "kernels cannot assign globals: write to an array",
    ast.Nonlocal: "kernels cannot assign outer variables: write to an array",
    ast.Match: "`match` is not supported: use `if` and `elif`",
}
_OPAQUE = "or run ordinary NumPy with `@kernel(opaque=True, writes=...)`"


def unsupported(node: ast.AST) -> Refusal:
    general = f"this is not in the kernel language: use loops, branches and arithmetic, {_OPAQUE}"
    return Refusal(_INSTEAD.get(type(node), general))


def unknown_call(name: str, callee: Any) -> str:
    if callee is print or name.endswith(("breakpoint", "set_trace")):
        return f"`{name}` does not run on a device: debug with `kernel.python(...)`, then remove it"
    if inspect.isfunction(callee):
        return f"`{name}` is plain Python: mark it `@function`, {_OPAQUE}"
    return f"`{name}` is not in the kernel language: see `accel_sdk.lang`, {_OPAQUE}"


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
