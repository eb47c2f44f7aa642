"""A kernel as a PyTorch function.

A call takes one of three routes, and so does the call of its gradient. An eager one goes through an
`autograd.Function`, which is the quickest. `torch.func` needs a Function of a slower kind. Whatever
traces or intercepts operators, as `torch.compile` does, sees the operator `accel::call`.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _len_torch_dispatch_stack
from torch._library.custom_ops import CustomOpDef
from torch._ops import OpOverload
from torch.autograd import forward_ad

from accel_sdk.errors import UnsupportedError
from accel_sdk.frameworks.operation import Operation, Operations
from accel_sdk.frameworks.shapes import Shaped, infer
from accel_sdk.frameworks.torch_launch import launch, shaped
from accel_sdk.frameworks.traced import TracedOperation, arrays_among, filled, spread
from accel_sdk.frameworks.trees import Tree, unflatten
from accel_sdk.frontend.identity import fingerprint
from accel_sdk.runtime.kernel import Kernel

_SAVED = Shaped(bool, ())  # marks the place of a saved tensor
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_SYMBOLS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


class TorchFunction(CustomOpDef):
    """What `as_torch` makes. It is a `CustomOpDef` only so that `opcheck` accepts it."""

    def __init__(self, kernel: Kernel) -> None:
        operations = Operations(kernel, "torch", (torch.Tensor,))

        def function(*args: Any, **kwargs: Any) -> Any:
            outputs = _call(*operations.select(args, kwargs))
            return outputs[1] if outputs[0] is None else unflatten(outputs[0], iter(outputs[1:]))

        function.__name__ = kernel.name
        functools.update_wrapper(self, kernel.function, updated=())
        self.kernel, self._function = kernel, torch.compiler.allow_in_graph(function)
        self._opoverload = _Checkable(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"as_torch({self.kernel!r})"

    def __reduce__(self) -> Any:
        return TorchFunction, (self.kernel,)


class _Checkable(OpOverload):
    """`accel::call`, but it takes a kernel's own arguments."""

    def __init__(self, function: Any) -> None:
        self.__dict__ = vars(torch.ops.accel.call.default) | {"_function": function}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def _call(operation: Operation, leaves: Sequence[Any], is_recorded: bool = True) -> Sequence[Any]:
    """The result's structure, and then its leaves."""
    if _are_functorch_transforms_active():
        return _Transformable.apply(operation, *leaves)  # type: ignore[no-any-return]
    if _len_torch_dispatch_stack():
        return _call_operator(operation, leaves)
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor) and (type(leaf) not in _PLAIN or leaf.is_meta):
            return _call_operator(operation, leaves)
    if is_recorded:
        return _apply_eagerly(operation, *leaves)  # type: ignore[no-any-return]
    tree, results = launch(operation, leaves)
    return tree, *results


def _save(ctx: Any, operation: Operation, leaves: Sequence[Any], tree: Tree) -> None:
    tensors, others = list[Any](), [*leaves]
    for n, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor):
            tensors.append(leaf)
            others[n] = _SAVED
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)
    ctx.call = operation, others, tree


def _gradients(ctx: Any, needed: tuple[bool, ...], cotangents: Sequence[Any]) -> list[Any]:
    """One for each leaf, or None where it is not needed."""
    operation, others, tree = ctx.call
    gradients: list[Any] = [None] * len(others)
    if any(each is not None for each in cotangents):
        pullback, places = operation.pullback(needed, tree)
        is_recorded = torch.is_grad_enabled() or forward_ad._current_level >= 0  # noqa: SLF001
        found = _call(pullback, [*filled(others, ctx.saved_tensors), *cotangents], is_recorded)
        for n, gradient in zip(places, found[1:], strict=True):
            if needed[n]:
                gradients[n] = gradient
    return gradients


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operation: Operation, *leaves: Any) -> Any:
        tree, results = launch(operation, leaves)
        if True in ctx.needs_input_grad:
            _save(ctx, operation, leaves, tree)
        return tree, *results

    @staticmethod
    def backward(ctx: Any, tree: None, *cotangents: Any) -> Any:
        return None, *_gradients(ctx, ctx.needs_input_grad[1:], cotangents)


# `Function.apply` would only repeat the tests of `_call`, and takes as long as a small kernel.
_apply_eagerly = super(torch.autograd.Function, _Eager).apply


class _Transformable(torch.autograd.Function):
    @staticmethod
    def forward(operation: Operation, *leaves: Any) -> Any:
        return tuple(_call(operation, leaves))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Any]) -> None:
        _save(ctx, inputs[0], inputs[1:], output[0])

    backward = _Eager.backward

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], operation: Operation, *leaves: Any) -> Any:
        """One call for each item of the batch."""
        pairs = [*zip(leaves, axes[1:], strict=True)]
        if not info.batch_size:
            return _over_no_items(operation, pairs)
        calls = [
            _call(operation, [x.select(axis, n) if type(axis) is int else x for x, axis in pairs])
            for n in range(info.batch_size)
        ]
        columns = zip(*calls, strict=True)
        outputs = [torch.stack(x) if isinstance(x[0], torch.Tensor) else x[0] for x in columns]
        return _batched(outputs)


def _batched(outputs: Sequence[Any]) -> Any:
    return tuple(outputs), tuple(0 if isinstance(x, torch.Tensor) else None for x in outputs)


def _over_no_items(operation: Operation, pairs: Sequence[tuple[Any, Any]]) -> Any:
    """Nothing runs: the results are empty, and have the shapes that an item's would have."""
    items = [x.sum(axis, dtype=x.dtype) if type(axis) is int else x for x, axis in pairs]
    tree, results = infer(operation, shaped(operation, items), _example)
    tensors = [x for x in items if isinstance(x, torch.Tensor)]
    # A sum of nothing keeps each input in autograd's graph, with a gradient of zeros.
    link = sum(x.reshape(-1)[:0].sum().real for x in tensors if x.requires_grad)

    def empty(result: Shaped) -> Any:
        dtype = getattr(torch, result.dtype.name)
        return (tensors[0].new_empty((0, *result.shape)) + link).to(dtype)

    return _batched([tree, *(empty(x) if type(x) is Shaped else x for x in results)])


_keys: dict[Hashable, str] = {}
_traced: dict[str, TracedOperation] = {}


def _call_operator(operation: Operation, leaves: Sequence[Any]) -> Sequence[Any]:
    leaves = [_SYMBOLS[type(x)](x) if type(x) in _SYMBOLS else x for x in leaves]
    template = shaped(operation, leaves)
    traced = TracedOperation(operation, template, _example)
    # torch keeps compiled graphs on disk, so the key has to spell all that one relies on.
    text = f"{operation.kernel.name} -> {traced.results}"
    constants = tuple(Shaped if type(x) is Shaped else fingerprint(x) for x in template)
    key = _keys.setdefault((operation, constants, text), f"{len(_keys)}: {text}")
    _traced[key] = traced
    return traced.tree, *filled(traced.results, _operator(key, arrays_among(template, leaves)))


def _example(extent: Any) -> int:
    """Unlike `int`, it leaves a symbol free."""
    if (hint := extent if isinstance(extent, int) else extent.node.hint) is None:
        raise UnsupportedError("a kernel cannot be traced on a shape that depends on data")
    return int(hint)


@torch.library.custom_op(
    "accel::call", mutates_args=(), schema="(str key, Tensor[] tensors) -> Tensor[]"
)
def _operator(key: str, tensors: Sequence[Any]) -> list[Any]:
    traced = _traced[key]
    _, results = launch(traced.operation, filled(traced.leaves, tensors))
    return [x.contiguous() for x in arrays_among(traced.results, results)]


@_operator.register_fake
def _fake(key: str, tensors: Sequence[Any]) -> list[Any]:
    operation, leaves = _traced[key].operation, filled(_traced[key].leaves, tensors)
    _, results = infer(operation, shaped(operation, leaves), _example)
    device = next((x.device for x in tensors if not x.is_cpu), "cpu")
    return [
        torch.empty(x.shape, dtype=getattr(torch, x.dtype.name), device=device)
        for x in arrays_among(results, results)
    ]


def _setup_operator(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.traced = traced = _traced[inputs[0]]
    _save(ctx, traced.operation, filled(traced.leaves, inputs[1]), traced.tree)


def _operator_backward(ctx: Any, cotangents: Sequence[Any]) -> Any:
    traced = ctx.traced
    needed = tuple(map(bool, spread(traced.leaves, ctx.needs_input_grad[1])))
    gradients = _gradients(ctx, needed, spread(traced.results, cotangents))
    return None, arrays_among(traced.leaves, gradients)


_operator.register_autograd(_operator_backward, setup_context=_setup_operator)
