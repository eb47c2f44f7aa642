"""Writes docs/reference/units.md from the standard units' docstrings, settings and ports."""

import inspect
import re
import typing
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from numpy.typing import DTypeLike

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.units import common

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "units.md"

INTRODUCTION = """\
# The standard units

<!-- Generated from the docstrings: run `python tools/unit_reference.py`. -->

The standard units are in `accel_sdk.units`. Batches come first, images are (batch, height, width,
channels), the main input is `x` and the main output is `y`. Settings and ports are keyword
arguments, and every unit also takes a `name`.

```python
import numpy as np
from accel_sdk import units

unit = units.Histogram(x=np.float32([0.1, 0.4, 0.9, 7]), bins=2).init()
unit.run()
assert unit.counts.numpy().tolist() == [2, 1]
assert unit.overflow.numpy() == 1
```

An *input* is read, and an *output* is filled by every run. *State* and *parameters* last from run
to run, and are cloned and saved. In a shape, a name stands for the same extent throughout a unit,
or for the setting of that name, and `...` for any axes. A *computed* shape or dtype depends on the
settings as the unit's text says. `backward(dy)` gives a unit's gradient unit, which has an output
`dp` for each differentiable port `p`.
"""

FAMILIES = {
    common.FLOATS: "float",
    common.INTEGERS: "integer",
    common.NUMBERS: "number",
    common.ANYTHING: "any",
}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    lines = lines and [list(header), ["---"] * len(header), *lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def settings(cls: Any) -> Iterator[tuple[str, str, str]]:
    for field in attrs.fields(cls):
        if field.init and field.name != "name" and field.name not in cls.ports() and cls.ports():
            yield f"`{field.name}`", f"`{annotation(cls, field.name)}`", default(field.default)


def annotation(cls: type, name: str) -> str:
    """As the source spells it, but with aliases written out."""
    owner = next(base for base in cls.__mro__ if name in inspect.get_annotations(base))
    text = re.findall(rf"^    {name}: (.+?)(?: = |$)", inspect.getsource(owner), re.MULTILINE)[-1]
    names = vars(inspect.getmodule(owner))

    def expanded(word: re.Match[str]) -> str:
        alias = names.get(word[0])
        if typing.get_origin(alias) is None or alias is DTypeLike:
            return word[0]
        return "ndarray" if alias is common.Host else re.sub(r"\b[a-z]+\.(?=\w)", "", str(alias))

    text = re.sub(r"\w+", expanded, text).replace("'", '"')
    return re.sub(r"Literal\[(.*?)\]", lambda found: found[1].replace(", ", " | "), text)


def default(value: Any) -> str:
    if value is attrs.NOTHING:
        return "required"
    if isinstance(value, attrs.Factory):  # type: ignore[arg-type]
        return "computed" if value.takes_self else default(value.factory())
    return f"`{value.__name__ if isinstance(value, type) else repr(value)}`".replace("'", '"')


def ports(cls: type[accel.Unit]) -> Iterator[tuple[str, str, str, str]]:
    first = next((name for name, port in cls.ports().items() if port.role == "input"), None)
    for name, port in cls.ports().items():
        role = "optional " * port.optional + port.role + ", a list" * port.many
        if callable(port.shape):
            shape = "computed"
        else:
            shape = f"`{port.shape}`" if port.shape else "scalar"
        usual = common.FLOATS if port.role == "input" else first or np.float32
        yield f"`{name}`", role, shape, dtype(cls, usual if port.dtype is None else port.dtype)


def dtype(cls: type, declared: Any) -> str:
    if isinstance(declared, str) and declared in attrs.fields_dict(cls):
        return f"as `{declared}`"
    if isinstance(declared, tuple):
        return FAMILIES.get(declared) or ", ".join(np.dtype(each).name for each in declared)
    return "computed" if inspect.isfunction(declared) else np.dtype(declared).name


def members(cls: type) -> Iterator[tuple[str, str]]:
    """The documented methods and properties that not every unit has."""
    for name, member in inspect.getmembers(cls):
        hidden = name.startswith("_") or name in ("reference", "example", "backward")
        if hidden or hasattr(accel.Workflow, name):
            continue
        if isinstance(member, property) or inspect.isfunction(member):
            if text := inspect.getdoc(member):
                yield f"`{name}{arguments(member)}`", " ".join(text.split())


def arguments(member: Any) -> str:
    if isinstance(member, property):
        return ""
    _, *rest = inspect.signature(member).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in rest]))


def section(cls: type[accel.Unit]) -> str:
    parts = (
        f"## {cls.__name__}",
        inspect.getdoc(cls),
        table(("Setting", "Type", "Default"), settings(cls)),
        table(("Port", "Role", "Shape", "Dtype"), ports(cls)),
        table(("Member", "Meaning"), members(cls)),
    )
    return "\n\n".join(filter(None, parts))


def page() -> str:
    items = [getattr(units, name) for name in sorted(units.__all__)]
    classes, helpers = ([*filter(test, items)] for test in (inspect.isclass, inspect.isfunction))
    names = [cls.__name__ for cls in classes] + [helper.__name__ for helper in helpers]
    contents = ",\n".join(f"[{name}](#{name.lower()})" for name in names)
    return (
        "\n\n".join([INTRODUCTION.rstrip(), contents, *map(section, classes), *map(usage, helpers)])
        + "\n"
    )


def usage(function: Any) -> str:
    parts = []
    for parameter in inspect.signature(function).parameters.values():
        bare = parameter.replace(annotation=parameter.empty, default=parameter.empty)
        given = parameter.default is not parameter.empty
        parts.append(f"{bare}={default(parameter.default).strip('`')}" if given else str(bare))
    name = function.__name__
    return f"## {name}\n\n`{name}({', '.join(parts)})`\n\n{inspect.getdoc(function)}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
