"""Faults in single operations."""

import ctypes
import threading

import numpy as np

import accel_sdk as accel
from accel_broken.base import Sound, fault, flush
from accel_sdk import ir


@fault("primitives/exp/float32", "exp_of")
class Exp10UlpOff(Sound):
    def exp_f(self, a):
        y = np.exp(a)
        return np.where((a != 0) & (y > 1e-30) & (y < 1e30), y + 10 * np.spacing(y), y)


@fault("primitives/tanh/float32", "tanh_of")
class TanhByExp(Sound):
    """Cancels near zero."""

    def tanh_f(self, a):
        return np.where(np.abs(a) < 1, 1 - 2 / (np.exp(2 * a) + 1), np.tanh(a))


@fault("primitives/log1p/float32", "log1p_of")
class NaiveLog1p(Sound):
    def log1p_f(self, a):
        return np.log(1 + a)


@fault("primitives/sin/float32", "sin_of")
class CrudeRangeReduction(Sound):
    def sin_f(self, a):
        return np.sin(np.where(np.abs(a) > 1e4, np.fmod(a, a.dtype.type(2 * np.pi)), a))


@fault("primitives/divide/float32", "divide_of")
class DivideByReciprocal(Sound):
    def divide_f(self, a, b):
        return a * (1 / b)


@fault("primitives/multiply/float32", "multiply_of")
class UndeclaredFlushing(Sound):
    def operation(self, node):
        right = super().operation(node)
        return lambda *operands: flush(right(*map(flush, operands)))


@fault("primitives/negative/float32", "must be exactly -0.0")
class LostSignedZero(Sound):
    def negative_f(self, a):
        return 0 - a


@fault("primitives/remainder/int32", "remainder_of")
class CRemainder(Sound):
    def remainder_i(self, a, b):
        return np.fmod(a, b)


@fault("primitives/floor_divide/int32", "floor_divide_of")
class CDivision(Sound):
    def floor_divide_i(self, a, b):
        return (a - np.fmod(a, b)) // b


@fault("primitives/left_shift/int32", "left_shift_of")
class MaskedShift(Sound):
    def left_shift_i(self, a, b):
        return a << (b & (8 * a.dtype.itemsize - 1))


@fault("primitives/add/int8", "add_of")
class SaturatingAdd(Sound):
    def add_i(self, a, b):
        return np.clip(a.astype("i2") + b, -128, 127) if a.dtype == np.int8 else a + b


@fault("primitives/rint/float32", "rint_of")
class RoundsHalfAway(Sound):
    def rint_f(self, a):
        return np.where(np.abs(a % 1) == 0.5, np.trunc(a) + np.sign(a), np.rint(a))


@fault("primitives/cast/float32", "to_int")
class UnsaturatedCast(Sound):
    def cast(self, node, operand):
        return operand.astype(node.dtype)


@fault("primitives/cast/float32", "to_float16")
class TruncatedFloat16(Sound):
    def cast(self, node, operand):
        if node.dtype == np.float16 and operand.dtype == np.float32:
            operand = (operand.view("u4") & 0xFFFFE000).view("f4")
        return super().cast(node, operand)


@fault("primitives/sample/linear-clamp", "read")
class TexelCentres(Sound):
    def sample(self, node, image, index, at, fill):
        return super().sample(node, image, index, tuple(x + 0.5 for x in at), fill)


@fault("primitives/sqrt/float32", "crashed (Segmentation fault)")
class Crash(Sound):
    def sqrt_f(self, a):
        return ctypes.string_at(0) if a.dtype == np.float32 else np.sqrt(a)


@fault("primitives/sqrt/float32", "hung")
class Hang(Sound):
    def sqrt_f(self, a):
        return threading.Event().wait() if a.dtype == np.float32 else np.sqrt(a)


@fault("primitives/erf/float32", "no erf here")
class RefusesToBuild(Sound):
    def rewrite(self, node):
        if isinstance(node, ir.Apply) and node.op == "erf":
            raise accel.CompileError("no erf here <b>[red]\x1b[2J")
        return node
