"""Hand-written source in a device's own language."""

from accel_sdk.runtime.native.program import NativeProgram as NativeProgram  # as pickles name it
