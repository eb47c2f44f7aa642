"""Fused multiply-adds under `fastmath`, for a language with no pragma that allows them."""

from typing import Any

from accel_sdk import ir
from accel_sdk.codegen.gpu.nodes import GpuContext
from accel_sdk.codegen.gpu.product import multiply_add
from accel_sdk.ir.primitives import apply


def fuse_multiply_adds(body: ir.Body, context: GpuContext) -> ir.Body:
    """If the kernel has `fastmath`, a product of floats is not rounded before it is added."""
    if not context.fastmath or context.dialect.contract:
        return body

    def rule(node: Any) -> Any:
        if not isinstance(node, ir.Apply) or node.dtype.kind != "f":
            return node
        match node.op, node.args:
            case "add", (ir.Apply("multiply", (a, b)), c) | (c, ir.Apply("multiply", (a, b))):
                return multiply_add(a, b, c)
            case "subtract", (ir.Apply("multiply", (a, b)), c):
                return multiply_add(a, b, apply("negative", c))
            case "subtract", (c, ir.Apply("multiply", (a, b))):
                return multiply_add(apply("negative", a), b, c)
        return node

    fused: ir.Body = ir.rewrite(body, rule)
    return fused
