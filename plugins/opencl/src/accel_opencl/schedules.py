"""Picks the schedule that suits a device, and fits it to that device's limits."""

from collections.abc import Mapping

import attrs
import pyopencl as cl

import accel_sdk as accel
from accel_opencl.capabilities import is_cpu, is_pocl_on_a_cpu, loop_limit
from accel_opencl.dialect import LONG_ATOMICS, OPENCL, OPENCL_ON_A_CPU, with_long_atomics
from accel_sdk.codegen import CpuSchedule, Dialect, GpuSchedule, Schedule

# Mesa 22.3 takes `(long)n > 0` for true whatever the int `n`, so these hide that the sign matters.
_ORDER = "((ulong)a ^ 1UL << 63) {} ((ulong)b ^ 1UL << 63)".format
_UNSIGNED_COMPARISONS = {
    "less_i64": f"return {_ORDER('<')};",
    "less_equal_i64": f"return {_ORDER('<=')};",
    "greater_i64": f"return {_ORDER('>')};",
    "greater_equal_i64": f"return {_ORDER('>=')};",
    "minimum_i64": f"return {_ORDER('<')} ? a : b;",
    "maximum_i64": f"return {_ORDER('>')} ? a : b;",
}


def choose(device: cl.Device, options: Mapping[str, str]) -> Schedule:
    # The CPU schedule gives each core one long loop, and the GPU schedule many short ones.
    name = options.get("schedule", "cpu" if is_cpu(device) and not loop_limit(device) else "gpu")
    if "queue" in options:
        raise accel.UsageError("a device made by from_queue has no spec, and cannot be pickled")
    if set(options) - {"schedule"} or name not in ("cpu", "gpu"):
        given = ",".join(f"{key}={value}" for key, value in options.items())
        raise accel.UsageError(
            f"the opencl backend's only option is schedule=cpu or schedule=gpu, not {given}"
        )
    if name == "cpu":
        return CpuSchedule(
            dialect=_cpu_dialect(device),
            cores=device.max_compute_units,
            cache_bytes=max(device.global_mem_cache_size, 1 << 24),  # some report just one level
            vector_bytes=4 * min(max(device.native_vector_width_float, 4), 16),
        )
    return GpuSchedule(
        dialect=_gpu_dialect(device),
        cores=device.max_compute_units,
        max_group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local_bytes=device.local_mem_size,
        blocks=(4,) if is_cpu(device) else (4, 8),  # the larger takes a CPU driver long to build
        stack_bytes=1 << 20 if is_cpu(device) else None,
    )


def _extended(dialect: Dialect, device: cl.Device) -> Dialect:
    return with_long_atomics(dialect) if LONG_ATOMICS in device.extensions else dialect


def _cpu_dialect(device: cl.Device) -> Dialect:
    if not is_cpu(device):
        return OPENCL
    dialect = _extended(OPENCL_ON_A_CPU, device)
    if not device.platform.name.startswith("Intel"):
        return dialect
    # Intel's work-item vectoriser can crash or hang in a build, and groups of 1 have no use for it.
    return attrs.evolve(dialect, kernel=f"__attribute__((vec_type_hint(float4))) {OPENCL.kernel}")


def _gpu_dialect(device: cl.Device) -> Dialect:
    dialect = _extended(OPENCL, device)
    if device.platform.name == "rusticl":
        # Mesa 22.3 crashes while it builds a load of a pack of bytes.
        return attrs.evolve(dialect, packs=False, overrides=_UNSIGNED_COMPARISONS)
    if not is_pocl_on_a_cpu(device):
        return dialect
    return attrs.evolve(
        dialect,
        # PoCL 3.1 gives 0.99999994 for infinity.
        overrides={"tanh_f32": "return isinf(a) ? copysign(1.0f, a) : tanh(a);"},
        # It can also lose an `if (item == 0)` that directly follows a lone barrier in a loop.
        barrier=f"{dialect.barrier}, {dialect.barrier}",
        memory_barrier=f"{dialect.memory_barrier}, {dialect.memory_barrier}",
        # With a barrier in a branch, it can run that `if` for other items too.
        conditional_barriers=False,
    )
