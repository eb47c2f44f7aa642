"""The standard units. Batches come first, the main input is `x` and the main output `y`.

A differentiable unit's `backward(dy)` gives its gradient unit, which has an output `dp` for each
differentiable port `p`.
"""

from accel_sdk.units.activation import Activation, ActivationGradient
from accel_sdk.units.arithmetic import (
    Add,
    AddGradient,
    Copy,
    CopyGradient,
    Normalize,
    NormalizeGradient,
)
from accel_sdk.units.boltzmann import ContrastiveDivergence
from accel_sdk.units.columns import Concat
from accel_sdk.units.dense import Dense, DenseGradient
from accel_sdk.units.descent import GradientDescent
from accel_sdk.units.histogram import Histogram, RowHistograms
from accel_sdk.units.images import ImageLoader
from accel_sdk.units.kohonen import KohonenMap, KohonenTrainer
from accel_sdk.units.loader import BatchLoader
from accel_sdk.units.losses import CrossEntropy
from accel_sdk.units.mirror import Mirror
from accel_sdk.units.random import Normal, Uniform
from accel_sdk.units.softmax import Softmax, SoftmaxGradient
from accel_sdk.units.training import backpropagate

__all__ = [
    "Activation",
    "ActivationGradient",
    "Add",
    "AddGradient",
    "BatchLoader",
    "Concat",
    "ContrastiveDivergence",
    "Copy",
    "CopyGradient",
    "CrossEntropy",
    "Dense",
    "DenseGradient",
    "GradientDescent",
    "Histogram",
    "ImageLoader",
    "KohonenMap",
    "KohonenTrainer",
    "Mirror",
    "Normal",
    "Normalize",
    "NormalizeGradient",
    "RowHistograms",
    "Softmax",
    "SoftmaxGradient",
    "Uniform",
    "backpropagate",
]
