"""C as gcc and clang take it, and the options under which each makes fast code of it."""

import attrs

from accel_cpu.compiler import Compiler
from accel_sdk.codegen import Dialect

_TYPES = {"f32": "float"} | {
    f"{u or 'i'}{bits}": f"{u}int{bits}_t" for u in ("", "u") for bits in (8, 16, 32, 64)
}
_PREAMBLE = """\
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#define ARGUMENT(n, T) *(T const *)&arguments[n]
#define UNALIGNED __attribute__((aligned(1)))  // as shared memory may start at any address
""" + "".join(f"typedef {c} {name} UNALIGNED;\n" for name, c in _TYPES.items())


def _reinterpreted(source: str, target: str) -> str:
    return f"union {{ {source} from; {target} to; }} both = {{a}};\nreturn both.to;"


# In integers and selections, which vectorise, and which need no library or recent compiler.
_FROM_HALF = """\
u32 size = a & 0x7FFF;
u32 normal = (size << 13) + (size < 0x7C00 ? 112 << 23 : 224 << 23);
u32 subnormal = bits_f32((i32)size * 0x1p-24f);
return f32_from_bits((size < 0x400 ? subnormal : normal) | (u32)(a & 0x8000) << 16);"""
_TO_HALF = """\
u32 bits = bits_f32(a), size = bits & 0x7FFFFFFF;
u32 normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
u32 subnormal = bits_f32(fabsf(a) + 0.5f) - bits_f32(0.5f);
u32 large = size > 0x7F800000 ? 0x7E00 : 0x7C00, sign = bits >> 16 & 0x8000;
return sign | (size < 113 << 23 ? subnormal : size < 143 << 23 ? normal : large);"""
# Rounding to an odd float32 first leaves the second rounding as if it were the only one.
_DOUBLE_TO_HALF = """\
f32 near = a;
u32 toward_zero = bits_f32(near) - (fabs(near) > fabs(a));
return f16_from_f32(f32_from_bits(toward_zero | (near != a)));"""
# With each word held in 64 bits, as gcc would shuffle vectors of two widths in every round.
_PHILOX = """\
u64 low = 0xFFFFFFFF, c0 = b >> 2 & low, c1 = b >> 34, c2 = 0, c3 = 0, k0 = a, k1 = a >> 32;
#pragma GCC unroll 10
for (int turn = 0; turn < 10; turn++) {
    u64 p = c0 * 0xD2511F53, q = c2 * 0xCD9E8D57;
    c0 = (q >> 32 ^ c1 ^ k0) & low, c1 = q;
    c2 = (p >> 32 ^ c3 ^ k1) & low, c3 = p;
    k0 += 0x9E3779B9, k1 += 0xBB67AE85;
}
return b & 2 ? (b & 1 ? c3 : c2) : (b & 1 ? c1 : c0);"""
# Or gcc 12 fuses a complex product whatever `-ffp-contract` says, and takes 0 - |x| for -|x|.
_SUBTRACT = "return __builtin_assoc_barrier(a) - __builtin_assoc_barrier(b);"

_CLANG = Dialect(
    types={name: name for name in (*_TYPES, "f64")},
    preamble=_PREAMBLE,
    float64_preamble="typedef double f64 UNALIGNED;\n",
    kernel='__attribute__((visibility("default"))) void',
    parameters="const u64 *arguments, i64 group",
    argument="ARGUMENT($n, $T)",
    group="group",
    function="static inline __attribute__((always_inline))",
    float32_suffix="f",
    int64_suffix="LL",
    contract="#pragma clang fp contract(on)",
    helpers={
        "bits_f32": _reinterpreted("float", "u32"),
        "f32_from_bits": _reinterpreted("u32", "float"),
        "bits_f64": _reinterpreted("double", "u64"),
        "f64_from_bits": _reinterpreted("u64", "double"),
        "f32_from_f16": _FROM_HALF,
        "f16_from_f32": _TO_HALF,
        "f16_from_f64": _DOUBLE_TO_HALF,
    },
    prefetch="__builtin_prefetch($a, 0, 2)",
    stream="__builtin_nontemporal_store($b, $a)",
    shuffle="__builtin_shufflevector($a, $b, $picks)",
    multiply_high="(u64)((unsigned __int128)$a * $b >> 64)",
    atomics={f"add_{kind}": "__sync_fetch_and_add($a, $b)" for kind in ("i32", "u32", "i64", "u64")}
    | dict.fromkeys(("swap_u32", "swap_u64"), "__sync_val_compare_and_swap($a, $b, $c)"),
)
# In pieces that every x86-64 has, as gcc has no builtin for a vector of any width.
_PIECE = "typedef long long accel_piece __attribute__((vector_size(16), aligned(1)));\n"
_STREAM = (
    "for (int n = 0; n < sizeof $b / 16; n++) "
    "__builtin_ia32_movntdq((void *)$a + 16 * n, ((accel_piece *)&$b)[n])"
)


def dialect(compiler: Compiler) -> Dialect:
    if compiler.is_clang:
        return _CLANG
    macros = compiler.macros
    overrides = {"random_bits_u64": _PHILOX}
    if recent := int(macros["__GNUC__"]) >= 12:
        overrides |= dict.fromkeys(["subtract_f32", "subtract_f64"], _SUBTRACT)
    return attrs.evolve(
        _CLANG,
        preamble=_PREAMBLE + _PIECE,
        flag="int",  # it cannot vectorise a choice between bools whose condition is invariant
        contract="",
        fma="__builtin_fma$f($a, $b, $c)" if "__FP_FAST_FMAF" in macros else "",
        contracting='__attribute__((optimize("fp-contract=fast")))',
        simd="#pragma omp simd safelen($width)",  # `ivdep` gives up on a loop with many selections
        unroll="#pragma GCC unroll $count",
        stream=_STREAM if "__x86_64__" in macros else "",
        shuffle=_CLANG.shuffle if recent else "",
        overrides=overrides,
    )


def options(compiler: Compiler) -> list[str]:
    chosen = ["-O2", "-w"]
    if not compiler.is_clang:
        chosen += ["-O3", "-fopenmp-simd", "--param=avoid-fma-max-bits=0"]
        chosen.append("-fwrapv")  # or it takes `x[i + 1]`, whose sum may wrap, for a gather
        # These two copy a selection's uses into its arms, which then need masks, or a branch.
        chosen += ["-fno-thread-jumps", "-fno-tree-pre"]
        # The schedule has arranged the loops, and what these make of them often stays scalar.
        chosen += ["-fno-loop-unroll-and-jam", "-fno-loop-interchange", "-fno-split-loops"]
        chosen += ["-fno-unswitch-loops", "-fno-tree-sink"]
        chosen.append("-fno-tree-slp-vectorize")  # it drops the rounding of `(f64)(f32)x`
        chosen.append("-fno-tree-loop-distribution")  # it can move a store past a load of it
        chosen.append("-fno-tree-loop-distribute-patterns")  # `memcpy` is slow for a short strip
    if "__x86_64__" in compiler.macros:
        chosen.append(f"-mprefer-vector-width={8 * compiler.vector_bytes}")
    return chosen
