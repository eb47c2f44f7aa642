"""What the checks need to know of a step, whatever its kind."""

from collections.abc import Iterator
from typing import Any

import accel_sdk as accel
from accel_sdk import ir


def launches(*steps: Any) -> Iterator[Any]:
    """The kernels' steps within `steps`, as often as they run."""
    for step in steps:
        if hasattr(step, "times"):
            yield from launches(*step.steps * step.times)
        else:
            yield step


def parts(step: Any) -> list[Any]:
    """A kernel that calls the host is a series of steps. Any other is its one part."""
    return list(step.steps) if hasattr(step, "steps") and not hasattr(step, "times") else [step]


def programs(step: Any) -> list[ir.Program]:
    return [part.program for part in parts(step) if hasattr(part, "program")]


def kernel_of(step: Any) -> Any:
    return getattr(parts(step)[0], "kernel", None)


def arrays_of(step: Any) -> dict[str, accel.Array]:
    """An array that a launch is given twice goes by its first name."""
    named = {n: value for n, value in step.arguments.items() if isinstance(value, accel.Array)}
    if parts(step) == [step]:
        return {name: named[name] for name in getattr(step, "layouts", named)}
    first = {array.layout: name for name, array in reversed(named.items())}
    used = {name for part in parts(step) if programs(part) for name in part.layouts}
    used.update(first[a.layout] for part in parts(step) for a in arrays_of(part).values())
    return {name: array for name, array in named.items() if name in used}


def written_by(step: Any) -> list[str]:
    """Its results are among these, and its temporaries are not."""
    return [name for name, array in arrays_of(step).items() if array.layout in step.writes]


def scratch_of(step: Any) -> list[str]:
    """The temporaries that it writes, which leaves out its constants."""
    own = getattr(parts(step)[0], "temporaries", ())
    if not own:
        return []
    stored = {array.name for program in programs(step) for array in ir.written(program.body)}
    layouts = [layout for part in parts(step) for layout in part.writes]
    arrays = arrays_of(step).items()
    return [n for n, array in arrays if n in own and (n in stored or array.layout in layouts)]


def names_within(step: Any, part: Any) -> dict[str, str]:
    """For each array of one of its parts, the name that `step` has for it."""
    names = {array.layout: name for name, array in arrays_of(step).items()}
    return {name: names[array.layout] for name, array in arrays_of(part).items()}
