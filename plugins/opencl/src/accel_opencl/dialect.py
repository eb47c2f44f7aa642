"""OpenCL C's spellings."""

import attrs

from accel_sdk.codegen import Dialect

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_TO_HALF = "ushort bits;\nvstore_half_rte(a, 0, (half *)&bits);\nreturn bits;"
_COORDINATES = {1: "$x", 2: "(float2)($x, $y)", 3: "(float4)($x, $y, $z, 0)"}
_ATOMICS = {"add": "add", "maximum": "max", "minimum": "min"}

OPENCL = Dialect(
    types={f"i{bits}": name for bits, name in _INTEGERS.items()}
    | {f"u{bits}": f"u{name}" for bits, name in _INTEGERS.items()}
    | {"f32": "float", "f64": "double"},
    preamble="#pragma OPENCL FP_CONTRACT OFF\n",
    float64_preamble="#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n",
    kernel="__kernel __attribute__((reqd_work_group_size($size, 1, 1)))\nvoid",
    function="static inline __attribute__((always_inline))",
    memory="__global ",
    contract="#pragma OPENCL FP_CONTRACT ON",
    group="get_group_id(0)",
    helpers={
        "bits_f32": "return as_uint(a);",
        "f32_from_bits": "return as_float(a);",
        "bits_f64": "return as_ulong(a);",
        "f64_from_bits": "return as_double(a);",
        "f32_from_f16": "return vload_half(0, (const half *)&a);",
        "f16_from_f32": _TO_HALF,
        "f16_from_f64": _TO_HALF,
    },
    textures={
        n: (
            f"__read_only image{n}d_t $name, sampler_t ${{name}}_sampler",
            f"read_imagef($name, ${{name}}_sampler, {at})",
        )
        for n, at in _COORDINATES.items()
    },
    item="get_local_id(0)",
    shared="__local ",
    shared_memory="__local ",
    barrier="barrier(CLK_LOCAL_MEM_FENCE)",
    memory_barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
    atomics={f"{op}_{kind}32": f"atomic_{c}($a, $b)" for op, c in _ATOMICS.items() for kind in "iu"}
    | {"exchange_u32": "atomic_xchg($a, $b)", "swap_u32": "atomic_cmpxchg($a, $b, $c)"},
)

LONG_ATOMICS = "cl_khr_int64_base_atomics"


def with_long_atomics(dialect: Dialect) -> Dialect:
    return attrs.evolve(
        dialect,
        preamble=f"{dialect.preamble}#pragma OPENCL EXTENSION {LONG_ATOMICS} : enable\n",
        atomics={
            **dialect.atomics,
            "add_i64": "atom_add($a, $b)",
            "add_u64": "atom_add($a, $b)",
            "exchange_u64": "atom_xchg($a, $b)",
            "swap_u64": "atom_cmpxchg($a, $b, $c)",
        },
    )


OPENCL_WITH_LONG_ATOMICS = with_long_atomics(OPENCL)

# A compiler for SPIR-V has these builtins, but the driver behind it may abort on what they become.
# So no trial build can tell, and they are used only where the target is the processor itself.
_CACHE_HINTS = """\
#if defined(__has_builtin) && !defined(__SPIR__) && !defined(__SPIRV__)
#define HAS_BUILTIN(name) __has_builtin(name)
#else
#define HAS_BUILTIN(name) 0
#endif
#if HAS_BUILTIN(__builtin_prefetch)
#define PREFETCH(a) __builtin_prefetch((const void *)(long)(a), 0, 2)
#else
#define PREFETCH(a)
#endif
#if HAS_BUILTIN(__builtin_nontemporal_store)
#define STREAM(a, b) __builtin_nontemporal_store(b, a)
#else
#define STREAM(a, b) (*(a) = (b))
#endif
"""
OPENCL_ON_A_CPU = attrs.evolve(
    OPENCL,
    preamble=OPENCL.preamble + _CACHE_HINTS,
    stream="STREAM($a, $b)",
    prefetch="PREFETCH($a)",
    shuffle="__builtin_shufflevector($a, $b, $picks)",  # an instruction of SPIR-V too
)
