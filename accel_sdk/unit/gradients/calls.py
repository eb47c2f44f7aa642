"""Takes a step apart into a kernel and its arguments, so that it can be bound to other arrays."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import attrs

from accel_sdk import ir
from accel_sdk.errors import UsageError
from accel_sdk.frontend.translate import ArrayKind, Fields, Fixed, Kind
from accel_sdk.passes.slicing import backward_slice
from accel_sdk.runtime.builtin import copy, matmul
from accel_sdk.runtime.gradients import vjp_into
from accel_sdk.runtime.kernel import Kernel
from accel_sdk.runtime.launch.call import Call, OpaqueCall
from accel_sdk.runtime.launch.foreign import ForeignCall
from accel_sdk.runtime.launch.series import Series
from accel_sdk.runtime.launch.step import Repeat, Step
from accel_sdk.runtime.launch.textured_call import TexturedCall
from accel_sdk.runtime.memory.array import Array
from accel_sdk.runtime.memory.layout import Layout
from accel_sdk.runtime.memory.texture import Texture
from accel_sdk.runtime.wrappers import wrapper

Arrays = Mapping[str, Array]

_vjp_into = functools.lru_cache(1024)(vjp_into)


@attrs.frozen(eq=False)
class KernelCall:
    """A step as a call in which each array is one parameter, and nothing is returned."""

    step: Step
    kernel: Kernel
    arrays: dict[str, Layout]
    others: dict[str, Any]
    sampling: dict[str, dict[str, Any]]  # of the arrays that were textures
    results: list[str]  # the arrays that it made for itself

    @functools.cached_property
    def writes(self) -> list[str]:
        return [name for name, layout in self.arrays.items() if layout in self.step.writes]

    @functools.cached_property
    def reads(self) -> list[str]:
        return [name for name, layout in self.arrays.items() if layout in self.step.reads]

    def reads_for(self, outputs: Iterable[str]) -> list[str]:
        """The arrays whose contents may reach some of those that it writes."""
        if not isinstance(step := self.step, Call):
            return self.reads
        program, wanted = step.program, [self.arrays[name] for name in outputs]
        targets = [array for array in program.arrays if step.layouts.get(array.name) in wanted]
        accesses = ir.accesses(backward_slice(program.body, targets, stores=True))
        read = [step.layouts.get(a.array.name) for a in accesses if not isinstance(a, ir.Store)]
        return [name for name in self.reads if self.arrays[name] in read]

    def bind(self, arrays: Arrays) -> Step:
        return self.kernel.apply(self.kernel.bind, self._arguments(arrays))  # type: ignore[no-any-return]

    def bind_vjp(
        self, arrays: Arrays, cotangents: Arrays, gradients: Arrays, adds: Mapping[str, bool]
    ) -> list[Step]:
        """The steps that fill `gradients`, or add to them, from the `cotangents` of its outputs."""
        # These two stay what they are, since plans elide copies and vendors implement products.
        if self.kernel is copy and adds == {"source": False}:
            return [copy.bind(cotangents["target"], gradients["source"])]
        if self.kernel is matmul and arrays.keys() == {"a", "b", "out"} and "out" not in adds:
            dout, alpha = cotangents["out"], self.others["alpha"]
            factors = {"a": (dout, arrays["b"].T), "b": (arrays["a"].T, dout)}
            return [matmul.bind(*factors[n], gradients[n], alpha, int(adds[n])) for n in gradients]
        flags = tuple(adds[name] for name in gradients)
        vjp = _vjp_into(self.kernel, tuple(gradients), tuple(cotangents), flags)
        values = *self._arguments(arrays).values(), *cotangents.values(), *gradients.values()
        return [vjp.apply(vjp.bind, dict(zip(vjp.signature.parameters, values, strict=True)))]

    def _arguments(self, arrays: Arrays) -> dict[str, Any]:
        textures = {name: Texture(arrays[name], **own) for name, own in self.sampling.items()}
        given = {**self.others, **arrays, **textures}
        return {name: given[name] for name in self.kernel.signature.parameters}


def calls_of(steps: Iterable[Step]) -> Iterator[KernelCall]:
    """With each `repeat` written out."""
    for step in steps:
        if isinstance(step, Repeat):
            yield from [*calls_of(step.steps)] * step.times
        else:
            yield _taken_apart(step)


def _taken_apart(step: Step) -> KernelCall:
    call, hosts = step, {}
    if isinstance(step, ForeignCall):
        call, hosts = step.step, {array.layout: host for host, array, _ in step.borrowed}
        if any(host is None or layout in step.writes for layout, host in hosts.items()):
            raise UsageError(
                f"{step.name} works in another library's array, which no gradient can follow: "
                "use `scratch` or a port instead"
            )
    call = call.call if isinstance(call, TexturedCall) else call
    call = call.first if isinstance(call, Series) else call
    if not (isinstance(call, Call | OpaqueCall) and isinstance(call.kernel, Kernel)):
        raise UsageError(f"the step {step.name} is not a call of a kernel, so it has no gradient")
    kinds = _kinds(call) if isinstance(call, Call) else {}
    values = {
        name: hosts.get(value.layout, value) if isinstance(value, Array) else value
        for name, value in call.arguments.items()
    }
    has_result = isinstance(call, Call) and call.variant.own.intersection(call.variant.written)
    flat = _Flattener(call.kernel, values, kinds, call.result if has_result else None)
    arrays = {name: a.layout for name, a in flat.values.items() if isinstance(a, Array)}
    others = {name: value for name, value in flat.values.items() if name not in arrays}
    return KernelCall(step, flat.kernel, arrays, others, flat.sampling, flat.results)


def _kinds(call: Call) -> dict[str, Kind]:
    """What it was compiled for. Nothing else recalls which of its arrays were textures."""
    kernel: Any = call.kernel
    for (_, *kinds), variants in kernel._variants.items():  # noqa: SLF001
        if call.variant in variants:
            return dict(zip(call.arguments, kinds, strict=False))
    raise UsageError(
        f"a global that {call.name} reads has changed since its step was bound: "
        "call `bind` in `steps`, and do not keep the step"
    )


class _Flattener:
    """Wraps a kernel that is given an array twice or in a struct, or that returns arrays."""

    def __init__(
        self, kernel: Kernel, arguments: Mapping[str, Any], kinds: Mapping[str, Kind], result: Any
    ) -> None:
        self.arguments, self.kinds = arguments, kinds
        self.values: dict[str, Any] = {}
        self.sampling: dict[str, dict[str, Any]] = {}
        self.constants: list[str] = []
        self.results: list[str] = []
        self.types: list[type] = []
        parameters = kernel.signature.parameters
        given = [self._spelled(name) for name in parameters]
        results = result if isinstance(result, tuple) else [result]
        stores = []
        for n, each in enumerate(results):
            if isinstance(each, Array) and (own := self._added(f"result{n}_", each)) not in given:
                self.results.append(own)
                stores.append(f"{own}[...] = result_{f'[{n}]' * (results is result)}")
        if given == [*parameters] and not stores:
            self.kernel = kernel
            return
        pairs = zip(parameters.values(), given, strict=True)
        listed = ", ".join(f"{p.name}={x}" if p.kind == p.KEYWORD_ONLY else x for p, x in pairs)
        names = (name + ": Const" * (name in self.constants) for name in self.values)
        body = f"{'result_ = ' * bool(stores)}kernel_({listed})", *stores
        self.kernel = wrapper(kernel, ", ".join(names), body, tuple(self.types))

    def _spelled(self, name: str) -> str:
        """The expression for an argument or a part of one, in the wrapper's parameters."""
        value, kind = self.arguments[name], self.kinds.get(name)
        if isinstance(kind, Fields) and self._holds_arrays(name):
            parts = {part.rpartition(".")[2]: self._spelled(part) for part in kind.names}
            if type(value) is tuple:
                return f"({', '.join(parts.values())},)"
            self.types.append(type(value))
            fields = (f"{field}={part}" for field, part in parts.items())
            return f"types_{len(self.types) - 1}({', '.join(fields)})"
        own = self._added(name, value)
        if isinstance(kind, Fixed):
            self.constants.append(own)
        if isinstance(kind, ArrayKind) and kind.sampling:
            self.sampling[own] = dict(kind.sampling)
        return own

    def _holds_arrays(self, name: str) -> bool:
        parts = (v for n, v in self.arguments.items() if n.startswith((f"{name}.", f"{name}[")))
        return any(isinstance(part, Array) for part in parts)

    def _added(self, name: str, value: Any) -> str:
        kind = self.kinds.get(name)
        if isinstance(value, Array) and not (isinstance(kind, ArrayKind) and kind.sampling):
            for own, known in self.values.items():
                if isinstance(known, Array) and known.layout == value.layout:
                    if own not in self.sampling and value.size:
                        return own
        own = name if name.isidentifier() else f"part{len(self.values)}_"
        self.values[own] = value
        return own
