import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.lang import kernel, parallel, sample

cl = pytest.importorskip("pyopencl")


@kernel
def read(texture, y):
    for i in parallel(len(y)):
        y[i] = sample(texture, (i + 0.75, 0.5))


def test_a_texture_may_be_dropped_while_its_launch_is_queued(opencl):
    if not hasattr(opencl.driver, "texture"):
        pytest.skip("the device has no images")
    image = opencl.array(np.float32([[4], [8], [16]]))
    wanted = {"point": [4, 8], "linear": [5, 10]}
    results = [(name, opencl.zeros(2)) for name in [*wanted] * 4]
    steps = [read.bind(accel.Texture(image, filter=n, hardware=True), y) for n, y in results]
    for step in steps:  # so that none has to wait for the queue below, to link or to be timed
        for _ in range(20):
            step()
    for _, y in results:
        y[...] = 0
    gate = cl.UserEvent(opencl.driver.context)
    cl.enqueue_barrier(opencl.driver.queue, [gate])
    try:
        for step in steps:
            step()
        del step, steps
        # These would take the memory of any samplers that had been freed.
        mode = True, cl.addressing_mode.REPEAT, cl.filter_mode.NEAREST
        _others = [cl.Sampler(opencl.driver.context, *mode) for _ in range(1000)]
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert [y.numpy().tolist() for _, y in results] == [wanted[name] for name, _ in results]
