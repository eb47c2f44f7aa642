"""OpenCL C's spellings."""

from accel_sdk.codegen import Dialect

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_TO_HALF = "ushort bits;\nvstore_half_rte(a, 0, (half *)&bits);\nreturn bits;"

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
        "f32_from_f16": "return vload_half(0, (const half *)&a);",
        "f16_from_f32": _TO_HALF,
        "f16_from_f64": _TO_HALF,
    },
)
