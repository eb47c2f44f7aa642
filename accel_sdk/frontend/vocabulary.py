"""What `lang` is made of. Its builtins and helpers can be called outside a kernel too."""

from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

from accel_sdk.frontend import python
from accel_sdk.frontend.callees import Builtin, Helper

if TYPE_CHECKING:  # so that a bare `Const` type-checks
    import typing_extensions

    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")

Const: TypeAlias = Annotated[T, "fixed when the kernel is compiled"]


class Intrinsic(Builtin):
    """A function of the language."""

    def __repr__(self) -> str:
        return f"<accel_sdk.lang {self.name}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return python.call(self, args, kwargs)


class Function(Helper):
    """Marks a helper, which kernels and other helpers may call. It is inlined."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return python.call(self, args, kwargs)
