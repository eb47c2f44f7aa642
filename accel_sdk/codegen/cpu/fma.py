"""Fused multiply-adds, for a compiler that cannot be allowed to contract just one block."""

import functools
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.codegen.cpu.nodes import CpuContext
from accel_sdk.codegen.lowering import fuse_multiply_add
from accel_sdk.codegen.nodes import Builtin
from accel_sdk.passes.functions import Call, Function


def contract_multiply_adds(body: ir.Body, context: CpuContext) -> ir.Body:
    """Where contraction is allowed: in elementary functions, and everywhere under `fastmath`."""

    def rule(node: Any) -> Any:
        if isinstance(node, Call):
            return Call(_contracted(node.function), node.args)
        return _fused(node) if context.fastmath else node

    return ir.rewrite(body, rule) if context.dialect.fma else body


@functools.cache
def _contracted(function: Function) -> Function:
    body, result = ir.rewrite(function.body, _fused), ir.rewrite(function.result, _fused)
    return attrs.evolve(function, body=body, result=result)


def _fused(node: Any) -> Any:
    return fuse_multiply_add(lambda a, b, c: Builtin("fma", (a, b, c), c.dtype), node)
