"""Names the places in a program where a backend can go wrong: `add.int16`, `break.for`."""

import attrs

from accel_sdk import ir

_LOOPS = (ir.For, ir.Loop, ir.Parallel)
_TYPED = {ir.Const: "constant", ir.Uniform: "scalar", ir.Select: "select"}


def _exit(label, around):
    at = next(n for n, node in enumerate(around) if getattr(node, "label", None) == label)
    if isinstance(around[at].body[0], ir.For | ir.Loop) and len(around[at].body) == 1:
        return f"break.{type(around[at].body[0]).__name__.lower()}"
    if at and isinstance(loop := around[at - 1], _LOOPS) and loop.body[-1] is around[at]:
        return f"continue.{type(loop).__name__.lower()}"
    return "return.helper" if at else "return.kernel"


def is_guard(node):
    return isinstance(node, ir.If) and any(
        isinstance(each, ir.Store) and each.site is None and not each.index for each in node.then
    )


def sites(node, around):
    """Those of `node`, which stands within the nodes `around`, outermost first."""
    match node:
        case ir.Apply(op, args):
            return [f"{op}.{args[0].dtype}"]
        case ir.Cast(value, dtype):
            return [f"cast.{value.dtype}.{dtype}"]
        case ir.Const() | ir.Uniform() | ir.Select():
            return [f"{_TYPED[type(node)]}.{node.dtype}"]
        case ir.Load() if isinstance(around[-1], ir.Sample) and around[-1].origin is node:
            return []
        case ir.Sample(origin):
            return [f"sample.{origin.dtype}"]
        case ir.Load(array) | ir.Store(array) | ir.Local(array):
            return [f"{type(node).__name__.lower()}.{array.dtype}"]
        case ir.Let(var) | ir.Assign(var):
            return [f"{type(node).__name__.lower()}.{var.dtype}"]
        case ir.Fetch(op, array):
            return [f"fetch.{op}.{array.dtype}"]
        case ir.Atomic(op, array):
            return [f"atomic.{op}.{array.dtype}"]
        case ir.Reduce(op=op, dtype=dtype):
            return [f"reduce.{op}.{dtype}", f"reduce.{_level(around)}"]
        case ir.Parallel(axes):
            product = None if around else ir.contraction(node)
            own = [f"parallel.{_level(around)}.axis{n}" for n in range(len(axes))]
            return own + ([f"product.{product.total.dtype}"] if product else [])
        case ir.For(body=body) | ir.Loop(body):
            inside = "around-parallel" if ir.find(body, ir.Parallel) else "serial"
            return [f"{type(node).__name__.lower()}.{inside}"]
        case ir.If():
            return ["guard" if is_guard(node) else f"if.{_level(around)}"]
        case ir.Exit(label) if not is_guard(around[-1]):
            return [_exit(label, around)]
    return []


def _level(around):
    return "nested" if any(isinstance(node, ir.Parallel) for node in around) else "top"


def rewrite_sites(tree, rule, around=()):
    """Like `ir.rewrite`, but `rule` gets each node's sites too."""
    if isinstance(tree, tuple):
        results = (rewrite_sites(item, rule, around) for item in tree)
        return tuple(item for r in results for item in (r if isinstance(r, tuple) else (r,)))
    parts = {name: getattr(tree, name) for name in tree.__match_args__}
    inner = {
        name: rewrite_sites(part, rule, (*around, tree))
        for name, part in parts.items()
        if isinstance(part, tuple | ir.Node)
    }
    return rule(attrs.evolve(tree, **inner), sites(tree, around))
