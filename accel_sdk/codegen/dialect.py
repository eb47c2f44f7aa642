"""What differs between the C-like languages."""

from collections.abc import Mapping

import attrs

from accel_sdk import ir


def tag(dtype: ir.DType) -> str:
    """A dtype's short name, such as "f32"."""
    return "b8" if dtype.kind == "b" else f"{dtype.kind}{dtype.itemsize * 8}"


@attrs.frozen(kw_only=True)
class Dialect:
    """A backend's spellings. The language must have `bool`, `INFINITY` and `NAN`."""

    types: Mapping[str, str]
    """The name of each of i8 to i64, u8 to u64, f32 and f64."""
    preamble: str
    """Opens every module. It must turn multiply-add contraction off."""
    float64_preamble: str = ""
    """Follows it in the modules that use float64."""
    kernel: str
    """What precedes an entry point's name. `$size` is its group size."""
    function: str
    """What precedes a helper's return type."""
    routine: str = "static __attribute__((noinline))"
    """The same for a long helper, which is better called than inlined."""
    memory: str = ""
    """What precedes the type in a pointer to device memory."""
    restrict: str = "restrict"
    float32_suffix: str = ""
    """Of library functions: "f" in C, and nothing where they are overloaded."""
    int64_suffix: str = "L"
    contract: str = ""
    """A line that allows multiply-add contraction for the rest of its block."""
    group: str
    """The index of this work-group."""
    helpers: Mapping[str, str]
    """Bodies of functions of `a`: `bits_f32` and `f32_from_bits`, which reinterpret, and
    `f32_from_f16`, `f16_from_f32` and `f16_from_f64`, with a float16 held as its 16 bits."""
