"""The intermediate representation (IR) that a backend compiles, and functions that inspect it.

A backend is given a `Program`: a tree of frozen, typed nodes, which it takes apart with `match`.
Nothing is implicit. Helpers are inlined, casts and bounds checks are spelled out, and whatever
depends only on shapes and scalars is a `Uniform`. Expressions have no side effects, and every load
in a statement may be evaluated whenever the statement runs. Each expression has a `dtype`.

`PRIMITIVES` gives each operation's meaning in NumPy, and its error limit. A backend whose language
is like C needs little of this module: see `accel_sdk.codegen`.
"""

from accel_sdk.ir._numeric import convert, identity, philox
from accel_sdk.ir.analysis.contraction import Contraction, Factor, contraction
from accel_sdk.ir.analysis.cost import estimate_trips, known, operations, trips
from accel_sdk.ir.analysis.effects import accesses, assigned, written
from accel_sdk.ir.nodes import (
    BOOL,
    DTYPES,
    INDEX,
    Access,
    Apply,
    Array,
    Assign,
    Atomic,
    Block,
    Body,
    Cast,
    Const,
    DType,
    Exit,
    Expr,
    Fetch,
    For,
    If,
    Let,
    Load,
    Local,
    Loop,
    Node,
    Parallel,
    Program,
    Range,
    Reduce,
    Sample,
    Sampler,
    Select,
    Site,
    Stmt,
    Store,
    Uniform,
    Var,
    Yield,
    index,
)
from accel_sdk.ir.primitives import PRIMITIVES, Primitive
from accel_sdk.ir.reuse import reuse
from accel_sdk.ir.sampling import lower_samples, sample
from accel_sdk.ir.tree import children, find, operands, replace, rewrite, walk

__all__ = [
    "BOOL",
    "DTYPES",
    "INDEX",
    "PRIMITIVES",
    "Access",
    "Apply",
    "Array",
    "Assign",
    "Atomic",
    "Block",
    "Body",
    "Cast",
    "Const",
    "Contraction",
    "DType",
    "Exit",
    "Expr",
    "Factor",
    "Fetch",
    "For",
    "If",
    "Let",
    "Load",
    "Local",
    "Loop",
    "Node",
    "Parallel",
    "Primitive",
    "Program",
    "Range",
    "Reduce",
    "Sample",
    "Sampler",
    "Select",
    "Site",
    "Stmt",
    "Store",
    "Uniform",
    "Var",
    "Yield",
    "accesses",
    "assigned",
    "children",
    "contraction",
    "convert",
    "estimate_trips",
    "find",
    "identity",
    "index",
    "known",
    "lower_samples",
    "operands",
    "operations",
    "philox",
    "replace",
    "reuse",
    "rewrite",
    "sample",
    "trips",
    "walk",
    "written",
]
