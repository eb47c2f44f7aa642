"""Adam (Kingma and Ba, 2015), with decoupled weight decay (Loshchilov and Hutter, 2019)."""

import math

import attrs
import numpy as np

import accel_sdk as accel
from accel_sdk.lang import expm1, kernel, parallel, sqrt
from accel_sdk.units.common import Host, Results, Steps, as_float, widened
from accel_sdk.units.descent import Optimizer, like_bias, scaled

_FRACTION = [attrs.validators.ge(0.0), attrs.validators.lt(1.0)]


@kernel
def count_step(runs, corrections, log_beta1, log_beta2):
    """1 / (1 - beta ** runs), which in float32 would lose most of its digits if written so."""
    runs[()] += 1
    count = corrections.dtype.type(runs[()])
    corrections[0] = -1 / expm1(count * log_beta1)
    corrections[1] = -1 / expm1(count * log_beta2)


@kernel
def adam_update(
    value, gradient, first, second, corrections, rate_factor, gradient_factor,
    rate, decay, beta1, beta2, epsilon,
):  # fmt: skip
    for i in parallel(value.shape):
        slope, pace = scaled(gradient[i], gradient_factor), scaled(rate, rate_factor)
        first[i] = mean = beta1 * first[i] + (1 - beta1) * slope
        second[i] = power = beta2 * second[i] + (1 - beta2) * slope * slope
        direction = mean * corrections[0] / (sqrt(power * corrections[1]) + epsilon)
        value[i] = (1 - pace * decay) * value[i] - pace * direction


def _wide(unit: "Adam") -> np.dtype[np.generic]:
    return widened(unit.dweights)


@accel.define
class Adam(Optimizer):
    """The Adam optimiser. Each run updates `weights`, and `bias` too if `dbias` is given.

        runs += 1
        first = beta1 * first + (1 - beta1) * dweights
        second = beta2 * second + (1 - beta2) * dweights**2
        direction = first / (1 - beta1**runs) / (sqrt(second / (1 - beta2**runs)) + epsilon)
        weights -= rate * (direction + decay * weights)

    - `rate`: the learning rate.
    - `beta1`, `beta2`: how slowly the averages of the gradient and of its square change. Those are
      kept in float32 for float16 weights.
    - `epsilon`: keeps the division away from zero.
    - `decay`: weight decay, which bypasses the averages as in AdamW.
    - `bias_rate`, `bias_decay`: the same for the bias. None means the weights' setting.
    - `rate_factor`, `gradient_factor`: optional scalars, as for `GradientDescent`.
    """

    rate: float = 0.001
    beta1: float = attrs.field(default=0.9, validator=_FRACTION)
    beta2: float = attrs.field(default=0.999, validator=_FRACTION)
    epsilon: float = attrs.field(default=1e-8, validator=attrs.validators.ge(0))
    decay: float = 0.0
    bias_rate: float | None = None
    bias_decay: float | None = 0.0
    runs: accel.Array = accel.state("", np.int64, within=(0, 2**62))
    weights_first: accel.Array = accel.state("...", _wide)
    weights_second: accel.Array = accel.state("...", _wide, within=(0, math.inf))
    bias_first: accel.Array = accel.state(like_bias, _wide)
    bias_second: accel.Array = accel.state(like_bias, _wide, within=(0, math.inf))

    def steps(self) -> Steps:
        betas, corrections = (float(self.beta1), float(self.beta2)), self.scratch(2, _wide(self))
        logs = (math.log(beta) if beta else -math.inf for beta in betas)
        yield count_step.bind(self.runs, corrections, *logs)
        for name, settings in self._parts("rate", "decay"):
            ports = name, f"d{name}", f"{name}_first", f"{name}_second"
            arrays = *(getattr(self, port) for port in ports), corrections, *self._factors()
            yield adam_update.bind(*arrays, *settings, *betas, as_float(self.epsilon))

    def reference(self, **ports: Host) -> Results:
        runs = int(ports["runs"]) + 1
        results: Results = {"runs": np.int64(runs)}
        for name, (rate, decay) in self._parts("rate", "decay"):
            value, gradient = ports[name], ports[f"d{name}"] * ports.get("gradient_factor", 1)
            pace = rate * ports.get("rate_factor", 1)
            first = self.beta1 * ports[f"{name}_first"] + (1 - self.beta1) * gradient
            second = self.beta2 * ports[f"{name}_second"] + (1 - self.beta2) * gradient**2
            spread = np.sqrt(second / (1 - self.beta2**runs)) + self.epsilon
            direction = first / (1 - self.beta1**runs) / spread
            results[name] = value - pace * (direction + decay * value)
            results |= {f"{name}_first": first, f"{name}_second": second}
        return results
