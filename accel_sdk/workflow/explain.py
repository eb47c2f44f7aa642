"""A workflow's plans in words, and its units as a graph."""

import collections
import shutil
import subprocess
from collections.abc import Sequence

from accel_sdk.runtime.memory.storage import Storage
from accel_sdk.unit.declare.base import BaseUnit, linked, path_of, state_of, works_on_host
from accel_sdk.unit.execute.plan import Plan
from accel_sdk.workflow.dataflow import Dataflow, base_array
from accel_sdk.workflow.passes import usage

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"}) | dict.fromkeys(range(32), " ")


class Text(str):
    """A string that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def buffers(plans: Sequence[Plan]) -> dict[Storage, str]:
    """Each buffer that the plans work on, and what it holds."""
    pooled = {block: f"pool {n}" for plan in plans for n, block in enumerate(plan.pool)}
    names: dict[Storage, dict[str, None]] = collections.defaultdict(dict)
    arrays = [a for plan in plans for unit in plan.units for *_, a in linked(unit)]
    arrays += [a for plan in plans for unit in plan.units for a in state_of(unit).scratch]
    for array in arrays:
        if array.placement is not None and array.label:
            names[array.layout.storage.root()[0]][array.label] = None
    layouts = (a for plan in plans for task in plan.tasks for a in usage.touched(task.step))
    roots = (layout.storage.root()[0] for layout in layouts)
    return {root: pooled.get(root) or ", ".join(names[root]) or "an array" for root in roots}


def explain(title: str, plans: Sequence[Plan]) -> Text:
    sections: dict[str, list[str]] = collections.defaultdict(list)
    number = 0
    for plan in plans:
        sections["Launches"] += [f"host: {u.name}.on_run" for u in plan.units if works_on_host(u)]
        for task in plan.tasks:
            sections["Launches"].append(f"{(number := number + 1)}. {task}")
    held = buffers(plans)
    for heading, note in (note for plan in plans for note in plan.notes):
        sections[heading].append(note)
    sections["Buffers"] = [f"{storage.nbytes:,} bytes: {name}" for storage, name in held.items()]
    total = sum(storage.nbytes for storage in held)
    lines = [f"{title}: {number} launch{'es' * (number != 1)}, {total:,} bytes"]
    for heading, notes in sections.items():
        lines += [heading, *(f"  {note}" for note in notes)] if notes else []
    return Text("\n".join(lines))


class Drawing(Text):
    """Graphviz text. A notebook shows it as a picture."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        if (dot := shutil.which("dot")) is None:
            return {"text/plain": f"// Install Graphviz to see this as a picture.\n{self}"}
        drawn = subprocess.run([dot, "-Tsvg"], input=self.encode(), capture_output=True, check=True)
        return {"image/svg+xml": drawn.stdout.decode()}


def _quoted(*lines: str) -> str:
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in lines) + '"'


def draw(name: str, units: Sequence[BaseUnit], plans: Sequence[Plan]) -> Drawing:
    """Units that run as one launch share a box, and arrays that were optimised away are dashed."""
    dataflow, ids = Dataflow(units), {unit: f"u{n}" for n, unit in enumerate(units)}
    hidden = {storage for plan in plans for storage in plan.hidden}
    lines = [
        'node [shape=box, style=rounded, fontname="sans-serif"]',
        'edge [fontname="sans-serif"]',
    ]
    lines += [f"{ids[u]} [label={_quoted(path_of(u), type(u).__name__)}]" for u in units]
    for n, task in enumerate(task for plan in plans for task in plan.tasks):
        if len(fused := [ids[unit] for unit in task.units if unit in ids]) > 1:
            lines.append(f"subgraph cluster_{n} {{ color=gray; {'; '.join(fused)} }}")
    outside: dict[int, str] = {}
    for unit in units:
        for port_name, port, array in linked(unit):
            if port.role != "input":
                continue
            layout, key = array.placement, id(base_array(array))
            if key not in dataflow.producer and key not in outside:
                outside[key] = f"a{len(outside)}"
                lines.append(
                    f"{outside[key]} [label={_quoted(array.label or 'array')}, shape=plain]"
                )
            source = outside.get(key) or ids[dataflow.producer[key]]
            label = _quoted(port_name, *[f"{layout.dtype} {layout.shape}"] if layout else [])
            style = ", style=dashed" if layout and layout.storage in hidden else ""
            lines.append(f"{source} -> {ids[unit]} [label={label}{style}]")
    body = "".join(f"  {line}\n" for line in lines)
    return Drawing(f"digraph {_quoted(name)} {{\n{body}}}")
