"""CUDA arrays and texture objects."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import attrs
from cuda.bindings import driver as api

import accel_sdk as accel
from accel_cuda.context import Buffer, Context, address_of
from accel_cuda.errors import checked
from accel_cuda.exchange import ordered
from accel_sdk import ir
from accel_sdk.protocols import Sampling, View


@attrs.define(eq=False)
class Image:
    handle: Any
    dtype: ir.DType
    owner: object


class Images:
    """The `Texturing` part of the driver."""

    context: Context

    def image(self, dtype: ir.DType, shape: tuple[int, ...]) -> Image:
        description = api.CUDA_ARRAY3D_DESCRIPTOR()
        description.Width, description.Height, description.Depth = (*shape[-2::-1], 0, 0)[:3]
        element = "FLOAT" if dtype.kind == "f" else "UNSIGNED_INT8"
        description.Format = getattr(api.CUarray_format, f"CU_AD_FORMAT_{element}")
        description.NumChannels = shape[-1]
        with self.context:
            result = api.cuArray3DCreate(description)
        if result[0] == api.CUresult.CUDA_ERROR_INVALID_VALUE:
            raise accel.UnsupportedError(f"a texture of {shape[:-1]} is too large for this GPU")
        handle, nbytes = checked(result), dtype.itemsize * math.prod(shape)
        return Image(handle, dtype, self._owner(api.cuArrayDestroy, handle, nbytes))

    def fill_image(self, image: Image, texels: View) -> None:
        size, (depth, height, width) = texels.dtype.itemsize, (1, 1, *texels.shape[:-1])[-3:]
        copy = api.CUDA_MEMCPY3D()
        copy.srcMemoryType = api.CUmemorytype.CU_MEMORYTYPE_DEVICE
        copy.srcDevice = address_of(texels)
        copy.dstMemoryType, copy.dstArray = api.CUmemorytype.CU_MEMORYTYPE_ARRAY, image.handle
        copy.WidthInBytes = copy.srcPitch = width * texels.shape[-1] * size
        copy.Height = copy.srcHeight = height
        copy.Depth = depth

        def queue() -> None:
            with self.context:
                checked(api.cuMemcpy3DAsync(copy, self.context.stream.handle))

        ordered(self.context, [texels.buffer], queue)()
        self.context.backlog.queued(self.context.backlog.cost(texels.shape))

    def texture(self, image: Image, sampling: Sampling) -> tuple[Buffer]:
        if "border" in sampling.address and image.dtype.kind == "u" and not 0 <= sampling.fill <= 1:
            raise accel.UnsupportedError(
                "a texture of integers is read as values from 0 to 1, so its `fill` must be in "
                f"that range too, not {sampling.fill}"
            )
        resource, reading = api.CUDA_RESOURCE_DESC(), api.CUDA_TEXTURE_DESC()
        resource.resType = api.CUresourcetype.CU_RESOURCE_TYPE_ARRAY
        resource.res.array.hArray = image.handle
        modes = (*reversed(sampling.address), "clamp", "clamp")[:3]
        reading.addressMode = [
            getattr(api.CUaddress_mode, f"CU_TR_ADDRESS_MODE_{mode.upper()}") for mode in modes
        ]
        reading.filterMode = getattr(
            api.CUfilter_mode, f"CU_TR_FILTER_MODE_{sampling.filter.upper()}"
        )
        reading.flags = api.CU_TRSF_NORMALIZED_COORDINATES * sampling.normalized
        reading.borderColor = [sampling.fill] * 4
        with self.context:
            handle = checked(api.cuTexObjectCreate(resource, reading, None))
        return (Buffer(int(handle), self._owner(api.cuTexObjectDestroy, handle, 0, image)),)

    def _owner(
        self, destroy: Callable[[Any], Any], handle: Any, nbytes: int, *needed: object
    ) -> object:
        """Once this is dropped and the queued work is done, `handle` is destroyed."""
        context = self.context

        def finish() -> None:
            with contextlib.suppress(accel.DeviceError), context:  # a fault may have spoilt it
                destroy(handle)

        return context.backlog.hold((*needed, context.backlog.on_drop(finish)), nbytes)
