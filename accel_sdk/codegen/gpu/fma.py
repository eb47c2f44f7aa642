"""Fused multiply-adds under `fastmath`, for a language with no pragma that allows them."""

import functools

from accel_sdk import ir
from accel_sdk.codegen.gpu.nodes import GpuContext
from accel_sdk.codegen.gpu.product import multiply_add
from accel_sdk.codegen.lowering import fuse_multiply_add


def fuse_multiply_adds(body: ir.Body, context: GpuContext) -> ir.Body:
    """If the kernel has `fastmath`, a product of floats is not rounded before it is added."""
    if not context.fastmath or context.dialect.contract:
        return body
    fused: ir.Body = ir.rewrite(body, functools.partial(fuse_multiply_add, multiply_add))
    return fused
