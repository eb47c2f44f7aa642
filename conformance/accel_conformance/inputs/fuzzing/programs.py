"""Draws whole kernels, and sizes to run them at.

A schedule's special paths are for kernels that lack things: exits, say, or inner loops. So each
kernel has a theme, which weights the productions, and loses some more of them at random.
"""

import math
import random
import re
from collections.abc import Mapping, Sequence

import attrs

from accel_conformance.inputs.fuzzing import group_nests, nests, smooth, statements
from accel_conformance.inputs.fuzzing.cases import Argument, Case, extent
from accel_conformance.inputs.fuzzing.grammar import Rejected
from accel_conformance.inputs.fuzzing.scope import KernelState, Scope


def _without(*tags: str) -> dict[str, float]:
    return dict.fromkeys(tags, 0)


_FLAT = _without("loop", "local", "helper", "extra axis") | {"several axes": 4, "exit": 0.3}
_REGULAR = _without("ragged", "guard", "atomic", "random", "several axes", "several clauses")
_REGULAR |= _without("layout", "extra axis", "several loops", "accumulation")
_ROWS = _REGULAR | _without("exit", "part", "literal extent", "other extent", "columns", "local")
_ROWS |= _without("computed index", "helper", "narrow") | {"end": 0.1, "broadcast": 0.3}
_ROWS |= {"new array": 0.6, "workspace": 0}
_COLUMNS = _REGULAR | {"nesting": 0, "columns": 5, "broadcast": 2, "computed index": 0.3}
_PLAIN = _without("atomic", "random", "local", "nesting") | {"plain": 1, "layout": 0.3}
THEMES: Mapping[str, Mapping[str, float]] = {
    "elementwise": _FLAT | {"layout": 2, "random": 4},
    "transposes": _FLAT
    | _without("computed index", "guard", "atomic", "random", "exit", "several loops")
    | _without("accumulation")
    | {"several axes": 5.5, "columns": 2, "store": 3, "input_element": 3, "branch": 0.3},
    "scatter": {"atomic": 6, "loop": 0.3, "computed index": 3, "broadcast": 3},
    "rows": _ROWS | {"serial": 2, "branch": 0.5, "reduction": 1.5, "normalise": 4},
    "sweeps": _ROWS
    | {"sweep": 99, "overwrite": 1.8, "hazard": 4, "same target": 0.3, "total": 12, "extreme": 4}
    | {"branch": 0.1, "declare": 0.2, "nesting": 0.2, "serial": 0.2, "input_element": 0.4},
    "columns": _COLUMNS | {"serial": 2},
    "locals": _COLUMNS
    | {"workspace": 11, "local": 3, "exit": 0.3, "branch": 0.5, "short": 4}
    | {"literal extent": 0.5, "other extent": 0.3, "computed index": 0.1},
    "teams": _without("literal extent", "columns", "several loops", "narrow")
    | {"reduction": 3, "nesting": 2, "branch": 2, "serial": 1.5, "update": 2, "sweep": 3}
    | {"atomic": 0.3, "other extent": 0.5},
    "choices": _REGULAR
    | _without("literal extent", "columns", "narrow", "local", "helper", "sweep", "nesting")
    | {"choice": 99, "otherwise": 1.8, "update": 8, "total": 6, "extreme": 6, "serial": 0.3}
    | {"filter": 0.3, "other extent": 0.3, "guard": 0.5, "fuel": 0.5, "deep": 0}
    | {"same target": 6, "new array": 0.3, "short": 6, "declare": 0.3, "normalise": 0.3},
    "totals": {"accumulation": 3, "atomic": 0.5, "several loops": 2},
    "products": {"product": 100, "top level": 99, "loop": 0.3, "narrow": 0, "floats": 99},
    "steps": {"top level": 99, "time_loop": 15, "parallel": 2, "reduction": 1.5},
    "anything": {},
    "stencils": _PLAIN | {"edge": 4, "boundary": 2, "serial": 2, "columns": 0.3},
    "nests": _PLAIN | {"nests": 2, "edge": 0.2, "guard": 0.3},
    "groups": _PLAIN | {"groups": 2},
}
# Whatever is piecewise constant passes no gradient on, and a scalar's is found on the host.
_FOR_GRADIENTS = {"gradient": 1, "rounded_exponential": 0.2, "position": 0.4, "scalar": 3}
_OPTIONAL = "branch exit guard atomic local helper nesting reduction tuple ragged random".split()
_WIDE = "float32", "float32", "float64", "int32", "int32", "int64", "uint32", "uint64"
_NARROW = "int8", "uint8", "int16", "uint16", "float16", "bool"

_FEWEST = 20  # productions of a kernel that is worth a build

# On both sides of where the schedules change: vectors, warps, short rows, lanes, tiles, blocks of
# a product or a sum, groups, strips and long rows.
_EDGES = 2, 4, 8, 16, 32, 48, 64, 128, 256, 512, 1024, 4096
_SIZES = sorted({edge + step for edge in _EDGES for step in (-1, 0, 1, 5)} - {1} | {100, 70_001})


@attrs.frozen
class Program:
    source: str
    arguments: tuple[Argument, ...]
    limits: Mapping[str, int]
    work: Mapping[tuple[str, ...], int]
    least: Mapping[str, int] = attrs.Factory(dict)
    """For a kernel that is written in NumPy, the smallest that each size may be."""

    def cost(self, sizes: Mapping[str, int]) -> int:
        """Roughly the operations that Python will take, or the elements of the largest array."""

        def count(dimensions: Sequence[str], spare: int = 0) -> int:
            return math.prod(max(extent(each, sizes), 1) + spare for each in dimensions)

        held = max(count(each.dimensions or (), each.spare) for each in self.arguments)
        return max(held, sum(operations * count(nest) for nest, operations in self.work.items()))

    def case(self, rng: random.Random, budget: int, least: int = 2, long: str = "") -> Case:
        """At sizes that cost about `budget` at most. One below 2 may need a build of its own.

        The `long` one is drawn first, and fills a warp or a block of rows if it can.
        """
        sizes = dict.fromkeys("mnd", least)
        for name in sorted(rng.sample("mnd", 3), key=lambda name: name != long):
            most = self.limits.get(name, _SIZES[-1])
            options = [size for size in (*range(least, 2), *_SIZES) if size <= most]
            fitting = [size for size in options if self.cost(sizes | {name: size}) <= budget]
            if name == long:
                fitting = [size for size in fitting if size >= 32] or fitting[-3:]
            sizes[name] = rng.choice(fitting[-rng.choice((3, 99, 99)) :] or options[:1])
        for name, low in self.least.items():  # 0 and 1 broadcast, so they are drawn often
            sizes[name] = rng.randint(low, 1) if rng.random() < 0.1 else max(sizes[name], low)
        stray = any(argument.below for argument in self.arguments) and rng.random() < 0.1
        return Case(
            self.source, self.arguments, sizes, rng.randrange(1000), stray, bool(self.least)
        )


def draw(
    rng: random.Random,
    theme: str,
    real: str | None = None,
    inexact: bool = False,
    fetches: bool = True,
    gradient: bool = False,
) -> Program:
    """`real` is the only float type to use, if given. `inexact` adds library functions.

    `fetches` allows atomics that give the old value, which a device may lack. `gradient` draws
    a kernel that is worth differentiating: mostly floats, in functions that are not linear.
    """
    while True:
        weights = {"inexact": float(inexact), "plain": 0, "gradient": 0, **THEMES[theme]}
        weights |= _FOR_GRADIENTS if gradient else {}
        weights["fetch"] = float(fetches and not inexact)  # bounds cannot follow an order
        for tag in _OPTIONAL:
            if weights.get(tag, 1) <= 1 and rng.random() < 0.3:
                weights[tag] = 0
        fuel = rng.randint(2, max(int(5 * weights.get("fuel", 1)), 2))
        state = KernelState(rng, weights, (), fuel)
        scope = Scope(state, depth=2 if state.weight("deep") else 1)
        dtypes = [rng.choice(_WIDE) for _ in range(rng.choice((1, 1, 2)))]
        dtypes += [rng.choice(_NARROW)] * scope.chance(0.3, "narrow")
        if inexact or state.weight("floats") > 1:
            dtypes[0] = rng.choice(("float32", "float64"))
        if gradient:
            floats = rng.choice(("float32", "float64", "float64", "float64"))
            dtypes = [floats] * 4 + [each for each in dtypes[1:] if each != "float16"]
        state.dtypes = [real if real and d in ("float32", "float64") else d for d in dtypes]
        try:
            return _program(scope)
        except Rejected:
            continue


def _program(scope: Scope) -> Program:
    state = scope.state
    if state.weight("plain", "nests") > 1:
        body = nests.nest(scope)
    elif state.weight("plain", "groups") > 1:
        body = group_nests.nest(scope)
    elif scope.chance(0.15, "top level", "several loops"):
        scope.exits = (lambda scope: "return",)
        body = statements.block(scope)
    else:
        body = statements.parallel_loop(scope)
        if scope.chance(0.2, "several loops"):
            body += statements.parallel_loop(scope)
        body += [statements.shown(scope, place) for place in scope.places]
    used = set(re.findall(r"\w+", "\n".join(body)))
    arguments = tuple(each for each in state.arguments.values() if each.name in used)
    scope.require(any(each.dimensions is not None for each in arguments))
    scope.require("parallel" in used or state.weight("plain"))
    scope.require(used & {"tanh", "exp", "sin"} or not state.weight("inexact"))
    scope.require(state.work.total() >= _FEWEST)
    scope.require(any(" for k" in line.strip() for line in body) or state.weight("total") <= 1)
    scope.require("range" in used or state.weight("loop") < 1)
    head = f"def drawn({', '.join(each.name for each in arguments)}, m, n, d):"
    # Its sums are exact in any order, and it divides no floats.
    is_fast = state.weight("plain") and not state.weight("inexact") and scope.chance(0.4)
    decorator = "@kernel(fastmath=True)" if is_fast else "@kernel"
    functions = [*state.helpers, "\n".join([decorator, *statements.under(head, body)])]
    source = smooth.with_rules("\n\n".join(functions))
    return Program(f"{source}\n", arguments, state.limits, state.work)
