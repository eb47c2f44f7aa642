"""What a backend compiles: typed, immutable nodes, their primitives, and ways to walk them."""

from accel_sdk.ir._numeric import convert, identity, philox
from accel_sdk.ir.analysis import (
    accesses, assigned, estimate_trips, find, known, operands, rewrite, trips, walk, written,
)
from accel_sdk.ir.contraction import Contraction, Factor, contraction
from accel_sdk.ir.nodes import (
    BOOL, DTYPES, INDEX, Access, Apply, Array, Assign, Atomic, Block, Body, Cast, Const, DType, Exit,
    Expr, For, If, Let, Load, Local, Loop, Node, Parallel, Program, Range, Reduce, Select, Site, Stmt,
    Store, Uniform, Var, Yield, index,
)
from accel_sdk.ir.primitives import PRIMITIVES, Primitive
from accel_sdk.ir.reuse import reuse

__all__ = [
    "reuse",    "BOOL", "DTYPES", "INDEX", "PRIMITIVES", "Access", "Apply", "Array", "Assign", "Atomic", "Block",
    "Body", "Cast", "Const", "Contraction", "Factor", "contraction", "DType", "Exit", "Expr", "For", "If", "Let", "Load", "Local", "Loop",
    "Node", "Parallel", "Primitive", "Program", "Range", "Reduce", "Select", "Site", "Stmt", "Store",
    "Uniform", "Var", "Yield", "accesses", "assigned", "convert", "estimate_trips", "find",
    "identity", "index", "known", "operands", "philox", "rewrite", "trips", "walk", "written",
]
