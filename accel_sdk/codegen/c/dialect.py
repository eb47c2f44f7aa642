"""What differs between the C-like languages."""

from collections.abc import Mapping

import attrs


@attrs.frozen(kw_only=True)
class Warp:
    """How the work-items of a warp exchange values and wait for one another, as in CUDA.

    Each field is a template, as in `Dialect`. All items of the warp reach these calls together.
    """

    shift: str
    """An expression for the value of `$a` in the item that is `$b` places further on in the warp,
    as CUDA's `__shfl_down_sync` gives."""
    broadcast: str
    """An expression for the value of `$a` in the warp's first item."""
    barrier: str
    """A call that waits for all items of the warp, and for their writes to any memory."""


@attrs.frozen(kw_only=True)
class Dialect:
    """How a C-like language spells what the schedules generate. Give one to `CpuSchedule` or
    `GpuSchedule`.

    The language must have `bool`, `INFINITY`, `NAN` and C's mathematical functions. Only `types`,
    `preamble`, `kernel`, `function`, `group` and `helpers` are required; `GpuSchedule` also needs
    `item`, `shared`, `barrier` and `memory_barrier`.

    Many fields are templates for `string.Template`, and each says which `$` names it is given. In
    the bodies of functions, `$T` is also the operand's type, `$u32` and the like are the entries of
    `types`, and `$f` is `float32_suffix` for float32 and otherwise empty.

    The schedules call no compiler builtin of their own. A dialect that gives `prefetch`, `stream`
    or `shuffle` gets faster code on a CPU, and one that does not gets the same results. By default
    `CpuSchedule` asks for vectors with clang's pragmas. For GCC, which lacks them, give `simd`,
    `unroll` and `fma`, as `accel_cpu.dialect` does.
    """

    types: Mapping[str, str]
    """The language's name for each of `"i8"`, `"i16"`, `"i32"`, `"i64"`, `"u8"`, `"u16"`, `"u32"`,
    `"u64"`, `"f32"` and `"f64"`. In memory a bool is a `"u8"`, and a float16 a `"u16"`."""
    preamble: str
    """The text that opens every module. It must turn off contraction, the fusing of `a * b + c`
    into one rounding, unless the compiler's options do."""
    float64_preamble: str = ""
    """Text that follows `preamble` in the modules that use float64."""
    kernel: str
    """What precedes an entry point's name, including its return type, such as `"__kernel void"`.
    `$size` is its group size, and `$resident` is how many groups should fit on a core at once."""
    function: str
    """What precedes the return type of a short function, such as `"static inline"`."""
    routine: str = "static __attribute__((noinline))"
    """What precedes the return type of a long function, which is better called than inlined."""
    memory: str = ""
    """What precedes the type in a pointer to device memory, such as `"__global "`."""
    restrict: str = "restrict"
    """The keyword that says that no other pointer reaches the same memory."""
    float32_suffix: str = ""
    """What ends the name of a mathematical function of float32: `"f"` in C, as in `sinf`, and
    nothing in a language that overloads them."""
    int64_suffix: str = "L"
    """What ends a 64-bit integer literal."""
    flag: str = "bool"
    """The type of a bool variable that is assigned more than once. GCC vectorises more loops with
    `"int"`."""
    contract: str = ""
    """A line that allows contraction for the rest of its block, such as
    `"#pragma clang fp contract(on)"`."""
    group: str
    """An expression for the index of this work-group, such as `"get_group_id(0)"`."""
    helpers: Mapping[str, str]
    """The bodies of functions of one parameter, `a`, by name.

    | Name | What it returns |
    |---|---|
    | `bits_f32`, `f32_from_bits` | The bits of a float32 as a `u32`, and the reverse. |
    | `f32_from_f16` | A float16, which is held as its 16 bits, as a float32. |
    | `f16_from_f32`, `f16_from_f64` | The bits of the nearest float16. |
    | `bits_f64`, `f64_from_bits` | The bits of a float64 as a `u64`, and the reverse. |

    The last two are optional. With them, `CpuSchedule` vectorises functions of float64, such as
    `exp`.
    """
    overrides: Mapping[str, str] = attrs.Factory(dict)
    """Replacements for the primitives that a driver gets wrong, under names such as `"tanh_f32"`.
    Each is an expression in `$a` and `$b` or, if it has a `return`, the body of a function of `a`
    and `b`."""
    textures: Mapping[int, tuple[str, str]] = attrs.Factory(dict)
    """For each number of dimensions, two templates: the parameters that declare the texture
    `$name`, and an expression that reads its four channels at `$x`, `$y` and `$z`."""
    atomics: Mapping[str, str] = attrs.Factory(dict)
    """Calls that atomically update `*$a` with `$b`, under names such as `"add_i32"`,
    `"maximum_u64"` and `"exchange_u32"`.

    On a device that declares `fetching_atomics`, each must give the old value. `"add_f32"` may
    flush subnormals to zero. Those that are absent are built from the compare-and-swaps
    `"swap_u32"` and `"swap_u64"`, which store `$c` if `*$a` is `$b`, and give the old value.
    Without those either, one work-item runs the whole loop.
    """

    stream: str = ""
    """For `CpuSchedule`: a call that stores the vector `$b` at the address `$a`, bypassing the
    caches. Without it, large results are written with ordinary stores."""
    prefetch: str = ""
    """For `CpuSchedule`: a call that starts to bring the address `$a` into the caches."""
    shuffle: str = ""
    """For `CpuSchedule`: an expression for a vector of elements picked from `$a` followed by `$b`.
    `$picks` lists their positions, with commas between. Without it they are moved one by one."""
    multiply_high: str = ""
    """For `CpuSchedule`: an expression for the upper 64 bits of the product of two `u64`s, `$a`
    and `$b`. It speeds up integer division."""
    parameters: str = ""
    """For `CpuSchedule`: the parameter list of every entry point, for a backend that passes all
    arguments in one block of memory. By default each argument is a parameter of its own."""
    argument: str = ""
    """With `parameters`: an expression for argument number `$n`, from 0, whose type is `$T`."""
    simd: str = ""
    """For `CpuSchedule`, in place of clang's pragmas: a line that asks for the next loop to run in
    vectors of `$width` lanes, such as `"#pragma omp simd safelen($width)"`."""
    unroll: str = "#pragma unroll $count"
    """A line that asks for the next loop to be unrolled `$count` times. `GpuSchedule` may leave
    `$count` empty, to unroll all of it."""
    fma: str = ""
    """For `CpuSchedule`, in place of `contract`: an expression for `$a * $b + $c`, rounded once."""
    contracting: str = ""
    """For `CpuSchedule`, in place of `contract`: an attribute that allows contraction in the whole
    of a function."""

    item: str = ""
    """For `GpuSchedule`: an expression for the index of this work-item in its group."""
    shared: str = ""
    """For `GpuSchedule`: what precedes the type in a declaration of memory that a group shares,
    such as `"__local "`."""
    shared_memory: str = ""
    """For `GpuSchedule`: what precedes the type in a pointer to memory that a group shares."""
    barrier: str = ""
    """For `GpuSchedule`: a call that waits for all items of the group, and for their writes to the
    memory that it shares."""
    memory_barrier: str = ""
    """For `GpuSchedule`: a call like `barrier` that also waits for writes to device memory."""
    aligned: str = "__attribute__((aligned($bytes)))"
    """An attribute that aligns an array or a struct to `$bytes` bytes."""
    multiply_add: str = "$contract\nreturn a * b + c;"
    """For `GpuSchedule`: the body of a function that returns `a * b + c`, and may round only once.
    `$contract` is the field of that name."""
    warp: Warp | None = None
    """For `GpuSchedule`: the warp's operations. With none, items cooperate only through the memory
    that their group shares."""
    packs: bool = True
    """For `GpuSchedule`: whether neighbouring elements may be moved in one access, as a struct."""
    conditional_barriers: bool = True
    """For `GpuSchedule`: whether the driver correctly handles a barrier inside a branch that the
    whole group takes. If not, the schedule moves barriers out of branches."""
