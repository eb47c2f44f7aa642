"""CUDA C++'s spellings, for NVRTC with no header."""

from accel_sdk.codegen import Dialect, Warp

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_COORDINATES = {1: "$x", 2: "$x, $y", 3: "$x, $y, $z"}
_ATOMICS = {"add": "Add", "maximum": "Max", "minimum": "Min"}
_TO_HALF = 'unsigned short b;\nasm("cvt.rn.f16.{} %0, %1;" : "=h"(b) : "{}"(a));\nreturn b;'

OPTIONS = ("--fmad=false",)
"""What generated code is compiled with: CUDA has no pragma against contraction."""

CUDA = Dialect(
    types={f"i{bits}": name for bits, name in _INTEGERS.items()}
    | {f"u{bits}": f"unsigned {name}" for bits, name in _INTEGERS.items()}
    | {"i8": "signed char", "f32": "float", "f64": "double"},
    preamble=(
        "#define INFINITY __int_as_float(0x7f800000)\n#define NAN __int_as_float(0x7fc00000)\n"
    ),
    # Without the second, ptxas spills a register or two to fit one more block on a multiprocessor.
    kernel='extern "C" __global__ __launch_bounds__($size, $resident)\nvoid',
    function="static __device__ __forceinline__",
    routine="static __device__ __noinline__",
    restrict="__restrict__",
    float32_suffix="f",
    int64_suffix="LL",
    group="blockIdx.x",
    helpers={
        "bits_f32": "return __float_as_uint(a);",
        "f32_from_bits": "return __uint_as_float(a);",
        "f32_from_f16": 'float b;\nasm("cvt.f32.f16 %0, %1;" : "=f"(b) : "h"(a));\nreturn b;',
        "f16_from_f32": _TO_HALF.format("f32", "f"),
        "f16_from_f64": _TO_HALF.format("f64", "d"),
    },
    textures={
        n: ("cudaTextureObject_t $name", f"tex{n}D<float4>($name, {at})")
        for n, at in _COORDINATES.items()
    },
    item="threadIdx.x",
    shared="__shared__ ",
    barrier="__syncthreads()",
    memory_barrier="__syncthreads()",
    aligned="__align__($bytes)",
    multiply_add="return fma$f(a, b, c);",
    atomics={
        f"{op}_{kind}": f"atomic{call}($a, $b)"
        for op, call in _ATOMICS.items()
        for kind in ("i32", "u32", "i64", "u64")
    }
    | dict.fromkeys(("add_f32", "add_f64"), "atomicAdd($a, $b)")
    | {"add_i64": "atomicAdd(($u64 *)$a, ($u64)$b)"}
    | dict.fromkeys(("exchange_u32", "exchange_u64"), "atomicExch($a, $b)")
    | dict.fromkeys(("swap_u32", "swap_u64"), "atomicCAS($a, $b, $c)"),
    warp=Warp(
        shift="($T)__shfl_down_sync(0xffffffffu, $a, $b)",
        broadcast="($T)__shfl_sync(0xffffffffu, $a, 0)",
        barrier="__syncwarp()",
    ),
)
