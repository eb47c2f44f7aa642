"""OpenCL images, for the devices that have them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import pyopencl as cl
from pyopencl._cl import _enqueue_copy_buffer_to_image

import accel_sdk as accel
from accel_opencl.backlog import EventBacklog
from accel_opencl.errors import reporting
from accel_sdk import ir
from accel_sdk.protocols import Sampling, View

_ORDERS = {1: cl.channel_order.R, 4: cl.channel_order.RGBA}
_ADDRESSES = {
    "clamp": cl.addressing_mode.CLAMP_TO_EDGE,
    "border": cl.addressing_mode.CLAMP,
    "wrap": cl.addressing_mode.REPEAT,
    "mirror": cl.addressing_mode.MIRRORED_REPEAT,
}


class Images:
    """The `Texturing` part of a driver."""

    device: cl.Device
    context: cl.Context
    backlog: EventBacklog
    allocation: int

    @reporting
    def image(self, dtype: ir.DType, shape: tuple[int, ...]) -> cl.Image:
        device, extents = self.device, shape[-2::-1]
        limits = [
            (device.image2d_max_width,),
            (device.image2d_max_width, device.image2d_max_height),
            (device.image3d_max_width, device.image3d_max_height, device.image3d_max_depth),
        ][len(extents) - 1]
        if any(extent > limit for extent, limit in zip(extents, limits, strict=True)):
            raise accel.UnsupportedError(
                f"an image on {device.name} is at most {limits[::-1]}, not {shape[:-1]}"
            )
        element = cl.channel_type.FLOAT if dtype.kind == "f" else cl.channel_type.UNORM_INT8
        form = cl.ImageFormat(_ORDERS[shape[-1]], element)
        kind, flags = getattr(cl.mem_object_type, f"IMAGE{len(extents)}D"), cl.mem_flags.READ_ONLY
        if form not in cl.get_supported_image_formats(self.context, flags, kind):
            raise accel.UnsupportedError(f"{device.name} has no images of {form}")
        self.backlog.allocating(dtype.itemsize * math.prod(shape))
        return cl.create_image(self.context, flags | self.allocation, form, extents)

    @reporting
    def fill_image(self, image: cl.Image, texels: View) -> None:
        region, offset = texels.shape[-2::-1], texels.offset * texels.dtype.itemsize
        # What `enqueue_copy` calls, but that refuses images of one dimension.
        self.backlog.last = _enqueue_copy_buffer_to_image(
            self.backlog.queue, texels.buffer, image, offset, (0, 0, 0), region
        )
        self.backlog.queued(self.backlog.cost(texels.shape))

    @reporting
    def texture(self, image: cl.Image, sampling: Sampling) -> tuple[cl.Image, cl.Sampler]:
        address, *others = set(sampling.address)
        if others or (address == "border" and sampling.fill != 0):
            raise accel.UnsupportedError(
                "an OpenCL sampler has one address mode for all axes, and its border is 0"
            )
        filter_ = cl.filter_mode.LINEAR if sampling.filter == "linear" else cl.filter_mode.NEAREST
        return image, self._sampler(sampling.normalized, _ADDRESSES[address], filter_)

    @functools.cached_property
    def _sampler(self) -> Callable[..., cl.Sampler]:
        """The few that there are last as long as the driver: PoCL's queued launches keep none."""
        return functools.cache(functools.partial(cl.Sampler, self.context))
