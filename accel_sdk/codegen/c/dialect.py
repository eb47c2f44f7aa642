"""What differs between the C-like languages."""

from collections.abc import Mapping

import attrs


@attrs.frozen(kw_only=True)
class Warp:
    """How the items of a warp cooperate with no help from the rest of their group."""

    shift: str
    """`$a` as the item `$b` places further on has it."""
    broadcast: str
    """`$a` as the first item has it."""
    barrier: str
    """A call that waits for the warp, and for its writes to any memory."""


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
    """What precedes an entry point's name. `$size` is its group size, and `$resident` is how many
    groups should fit on a core at once."""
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
    flag: str = "bool"
    """The type of a bool variable that is assigned more than once."""
    contract: str = ""
    """A line that allows multiply-add contraction for the rest of its block."""
    group: str
    """The index of this work-group."""
    helpers: Mapping[str, str]
    """Bodies of functions of `a`: `bits_f32` and `f32_from_bits`, which reinterpret, and
    `f32_from_f16`, `f16_from_f32` and `f16_from_f64`, with a float16 held as its 16 bits.
    With `bits_f64` and `f64_from_bits` too, the cpu schedule vectorises functions of float64."""
    overrides: Mapping[str, str] = attrs.Factory(dict)
    """Other bodies for primitives that a driver gets wrong, under names such as "tanh_f32"."""
    textures: Mapping[int, tuple[str, str]] = attrs.Factory(dict)
    """For each number of dimensions, a texture's parameters and a read of its four channels, in
    terms of `$name`, `$x`, `$y` and `$z`."""
    atomics: Mapping[str, str] = attrs.Factory(dict)
    """Calls that update `*$a` with `$b`, under names such as "add_i32", "maximum_u64" and
    "exchange_u32". On a device with `fetching_atomics` they give what it was. "add_f32" may flush
    subnormals. Those that are absent are made of "swap_u32" and "swap_u64", which store `$c` if
    `*$a` is `$b`, and give what it was. Without them, one item does all."""

    stream: str = ""
    """For the cpu schedule, a call that stores the vector `$b` at `$a` past the caches."""
    prefetch: str = ""
    """For the same, a call that starts to bring the address `$a` into the caches."""
    shuffle: str = ""
    """For the same, the vector of those elements of `$a` and then `$b` that are at `$picks`.
    Without it they are moved one by one."""
    multiply_high: str = ""
    """For the same, the upper half of the product of two u64s, `$a` and `$b`."""
    parameters: str = ""
    """For the same, those of every entry point, where each takes its arguments from one block."""
    argument: str = ""
    """With `parameters`, the argument number `$n`, whose type is `$T`."""
    simd: str = ""
    """For the same, where there are no clang pragmas: a line that asks for the next loop in vectors
    of `$width` lanes."""
    unroll: str = "#pragma unroll $count"
    fma: str = ""
    """For the same, where there is no `contract`: `$a * $b + $c`, rounded once."""
    contracting: str = ""
    """Likewise, an attribute that allows contraction in the whole of a `routine`."""

    # Only the gpu schedule reads the rest.
    item: str = ""
    """The index of this work-item in its group."""
    shared: str = ""
    """What precedes the type in a declaration of group-local memory."""
    shared_memory: str = ""
    """What precedes the type in a pointer to it."""
    barrier: str = ""
    """A call that waits for the group, and for its writes to group-local memory."""
    memory_barrier: str = ""
    """The same for its writes to device memory."""
    aligned: str = "__attribute__((aligned($bytes)))"
    multiply_add: str = "$contract\nreturn a * b + c;"
    """The body of a function that may round `a * b + c` once."""
    warp: Warp | None = None
    """With none, items cooperate only through group-local memory."""
    packs: bool = True
    """Whether neighbouring elements may be moved at once, as a struct."""
    conditional_barriers: bool = True
    """Whether the driver is right about a barrier in a branch that the whole group takes."""
