"""The transformation as a whole: from statements that end in seeds, to those of their gradient."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.frontend import accumulation, fetches, formulas
from accel_sdk.frontend.formulas import Formula
from accel_sdk.frontend.gradients import (
    activity,
    atomics,
    fusion,
    gathers,
    memory,
    names,
    simplify,
    structure,
)
from accel_sdk.frontend.gradients.code import Place, Writer, has, writes
from accel_sdk.frontend.gradients.liveness import prune
from accel_sdk.frontend.gradients.statements import Adjoints
from accel_sdk.frontend.gradients.sweeps import Sweeps
from accel_sdk.ir.markers import Clear, Rule, Stopped, Temporary
from accel_sdk.ir.tree import rewrite_statements


def swept(
    out: Writer,
    body: ir.Body,
    adjoints: Mapping[Any, Place],
    depends: Callable[[Formula], bool],
    is_last: bool,
) -> ir.Body:
    """`body`, and then what adds each input's gradient to its entry in `adjoints`."""
    if has(body, ir.Fetch):
        body = names.unique(out, fetches.settle(body, out.w.b.names), keeps=False)
    body = structure.with_temporaries(out, body)
    body = structure.structured(out, body, activity.analyse(body, adjoints, depends).active)
    own = Adjoints(out, activity.analyse(body, adjoints, depends), is_last)
    for primal, adjoint in adjoints.items():
        own.give(primal, adjoint)
    forward, reverse, _ = Sweeps(own).block(body, set())
    return forward + reverse


def _settled(fetch: ir.Fetch) -> ir.Fetch:
    """With the lowest number, so that `fetches.settle` moves no read of the reverse before it."""
    return attrs.evolve(fetch, site=fetch.site and attrs.evolve(fetch.site, number=0))


def tidied(out: Writer, body: ir.Body, results: set[Place], is_last: bool) -> ir.Body:
    """With only what the `results` and the statements after it need."""
    keep = results | writes(body)

    def pruned(body: ir.Body) -> ir.Body:
        return prune(out, body, keep, checks=True)[0]

    if is_last:
        body = rewrite_statements(body, Rule, lambda rule: ())
        body = ir.rewrite(body, lambda node: node.value if isinstance(node, Stopped) else node)
    body = names.unique(out, pruned(rewrite_statements(body, ir.Fetch, _settled)))
    body = names.describe(out, simplify.single_assignment(out, body, keep))
    body = simplify.fuse_clears(out, pruned(simplify.inline(pruned(body), keep)))
    body = pruned(simplify.forward_copies(out, body))
    if not is_last:
        return body
    body = gathers.without_contention(out, memory.allocate_temporaries(out, body))
    body = simplify.fuse_clears(out, simplify.inline(body, keep))
    body = atomics.plain_where_owned(out, body)
    body = rewrite_statements(body, Clear, lambda clear: out.cleared(clear.array))
    body = rewrite_statements(body, Temporary, lambda temporary: ())
    b = out.w.b
    body, _ = accumulation.lower(body, b.names, formulas.assumptions(b.meanings), False, False)
    return fusion.fused(out, names.unique(out, body, keeps=False))
