"""Factors for the rates and the gradients. Both are found on the device, so no run waits."""

import math
from typing import Any, Literal

import attrs
import numpy as np
from attrs.validators import ge, gt

import accel_sdk as accel
from accel_sdk.lang import Const, kernel
from accel_sdk.unit.declare.ports import any_shape
from accel_sdk.units.common import Host, Results, Steps, as_float, widened


@kernel
def follow_curve(runs, y, curve: Const, warmup, length, final):
    done = runs[()] - warmup
    share = np.float32(min(max(done, 0), length)) / length
    if done < 0:
        y[()] = np.float32(runs[()] + 1) / warmup
    elif curve == "cosine":
        y[()] = final + (1 - final) * (1 + np.cos(np.pi * share)) / 2
    elif curve == "linear":
        y[()] = final + (1 - final) * (1 - share)
    else:
        y[()] = final ** (np.float32(done // length) if curve == "step" else share)
    runs[()] += 1


@accel.define
class Schedule(accel.Unit):
    """A learning rate schedule: `y` is a factor for the rate, which changes with each run.

    Pass it to `backpropagate` as `schedule`.

    - `warmup`: the number of runs in which the factor first rises evenly to 1.
    - `length`: the number of runs in which it then falls to `final`, where it stays.
    - `curve`: how it falls, which is "cosine", "linear" or "exponential". With "step", it is
      instead multiplied by `final` after every `length` runs.
    - `final`: must be above 0 for "exponential" and "step". For a warm-up alone, set it to 1.
    """

    length: int = attrs.field(validator=gt(0))
    curve: Literal["cosine", "linear", "exponential", "step"] = "cosine"
    warmup: int = attrs.field(default=0, validator=ge(0))
    final: float = attrs.field(default=0.0, validator=ge(0))
    runs: accel.Array = accel.state("", np.int64, within=(0, 2**62))
    y: accel.Array = accel.output("", np.float32)

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        sizes = {"length": draw.size(), "warmup": draw.size(0), "final": draw.real(0.1, 1)}
        return sizes | {"runs": np.array(draw.size(0, 12))}

    def steps(self) -> Steps:
        if self.curve in ("exponential", "step") and not self.final:
            raise accel.UsageError(f'the curve "{self.curve}" needs a `final` above 0')
        settings = self.curve, self.warmup, self.length, as_float(self.final)
        yield follow_curve.bind(self.runs, self.y, *settings)

    def reference(self, runs: Host) -> Results:
        done, final = int(runs) - self.warmup, self.final
        share = min(max(done, 0) / self.length, 1)
        curves = {
            "cosine": final + (1 - final) * math.cos(math.pi * share / 2) ** 2,
            "linear": 1 + share * (final - 1),
            "exponential": final**share,
            "step": final ** (max(done, 0) // self.length),
        }
        factor = curves[self.curve] if done >= 0 else (int(runs) + 1) / self.warmup
        return {"y": np.float32(factor), "runs": runs + 1}


@kernel
def sum_squares(x, total):
    total[()] = np.sum(x.astype(total.dtype) ** 2)


@kernel
def limit_norm(squares, norm, y, limit):
    norm[()] = length = np.sqrt(squares.sum())
    y[()] = min(limit / (length + 1e-6), 1)


def _wide(unit: "ClipGradients") -> np.dtype[Any]:
    return widened(unit.gradients[0])


@accel.define
class ClipGradients(accel.Unit):
    """Finds the factor `y` that brings the length of all `gradients` together down to `limit`.

    `norm` is that length, and `y = min(1, limit / (norm + 1e-6))`. The gradients themselves are
    left alone: an optimiser takes `y` as its `gradient_factor`. `backpropagate(..., clip=limit)`
    sets that up.
    """

    __accel_reads_gradients__ = True

    limit: float = attrs.field(default=1.0, validator=gt(0))
    gradients: accel.ArrayList = accel.input(any_shape, many=True)
    norm: accel.Array = accel.output("", _wide)
    y: accel.Array = accel.output("", _wide)

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        return {"gradients": [(draw.size(), draw.size()), (draw.size(),)]}

    def steps(self) -> Steps:
        squares = self.scratch(len(self.gradients), self.norm.dtype)
        for n, gradient in enumerate(self.gradients):
            yield sum_squares.bind(gradient, squares[n, ...])
        yield limit_norm.bind(squares, self.norm, self.y, as_float(self.limit))

    def reference(self, gradients: list[Host]) -> Results:
        norm = np.sqrt(sum((gradient * gradient).sum() for gradient in gradients))
        return {"norm": norm, "y": np.minimum(self.limit / (norm + 1e-6), 1)}
