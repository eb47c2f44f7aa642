"""Losses: each gives the `gradient` that starts a backward pass, and keeps totals until reset."""

from accel_sdk.units.losses.base import Loss
from accel_sdk.units.losses.classification import ClassifierLoss as ClassifierLoss
from accel_sdk.units.losses.classification import CrossEntropy, SoftmaxCrossEntropy
from accel_sdk.units.losses.regression import MeanSquaredError

__all__ = ["CrossEntropy", "Loss", "MeanSquaredError", "SoftmaxCrossEntropy"]
