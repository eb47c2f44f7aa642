"""The mean squared error."""

import math
from typing import Any, ClassVar

import numpy as np

import accel_sdk as accel
from accel_sdk import lang
from accel_sdk.lang import Const, kernel, parallel, sqrt, square
from accel_sdk.units import common
from accel_sdk.units.common import INTEGERS, Host, Results, Shape, Steps, viewed
from accel_sdk.units.losses.base import Loss, wide


@kernel
def squared_error(x, targets, scale, gradient, squares, sample_errors, weight, root: Const):
    batch, width = x.shape
    for i in parallel(batch):
        for k in parallel(width):
            gradient[i, k] = (x[i, k] - targets[i, k]) * weight
        squares[i] = total = sum(square(x[i, k] - targets[i, k]) for k in range(width))
        if scale is not None:
            total = sum(square((x[i, k] - targets[i, k]) / scale[k]) for k in range(width))
        error = total / max(width, 1)
        sample_errors[i] = sqrt(error) if root else error


@kernel
def tally_squared_error(squares, sample_errors, loss, seen, total, largest, smallest, weight):
    batch = len(squares)
    loss[()] = sum(squares[i] for i in range(batch)) * (weight / 2)
    seen[()] += batch
    total[()] += sum(sample_errors[i] for i in range(batch))
    largest[()] = max(largest[()], max(sample_errors[i] for i in range(batch)))
    smallest[()] = min(smallest[()], min(sample_errors[i] for i in range(batch)))


@kernel
def tally_nearest(x, class_targets, labels, wrong, errors, labelled):
    classes, width = class_targets.shape
    for i in parallel(len(x)):
        wrong[i] = False
        if labels[i] != -1:
            if not 0 <= labels[i] < classes:
                raise accel.BoundsError(
                    "a value in `labels` is out of range. Classes go from 0 to "
                    "len(class_targets) - 1, and the label that skips a sample is -1 (not -100, as "
                    "in torch)"
                )
            guess = lang.argmin(
                sum(square(x[i, k] - class_targets[n, k]) for k in range(width))
                for n in range(classes)
            )
            wrong[i] = guess != labels[i]
    errors[()] += sum(wrong[i] for i in range(len(x)))
    labelled[()] += sum(labels[i] != -1 for i in range(len(x)))


def _as_large(array: accel.Array | None, first: Shape, sample: Shape) -> Shape:
    """The shape of `array` if it is `first` and then a `sample` in any shape, or else just that."""
    shape = () if array is None or array.placement is None else array.shape
    fits = shape[: len(first)] == first and math.prod(shape[len(first) :]) == math.prod(sample)
    return shape if fits and shape else first + sample


def _class_targets_shape(unit: "MeanSquaredError") -> Shape:
    return _as_large(unit.class_targets, (unit.classes,), unit.x.shape[1:])


def _class_tally(unit: "MeanSquaredError") -> Shape | None:
    if (unit.labels is None) != (unit.class_targets is None):
        raise accel.ArgumentError(
            f"{unit.name} takes `labels` and `class_targets` together, or neither"
        )
    return None if unit.labels is None else ()


@accel.define
class MeanSquaredError(Loss):
    """The usual loss for regression: scores `x` on `targets`.

    `loss` is half the sum of the squared differences, so `gradient` is `x - targets`. A sample of
    `targets` may have any shape with as many values as one of `x`. `sample_errors` has each
    sample's mean squared difference.

    - `mean`: if True, `loss` and `gradient` are divided by the number of samples, though not by the
      number of values in each.
    - `root`: if True, `sample_errors` holds the square roots of those means.
    - `scale`: that of the `Normalize` which made the targets, to get `sample_errors` in the data's
      own units.
    - `class_targets`, `labels`: a target for each class, and each sample's class, or -1 for none.
      A sample's guess is then the class whose target is nearest.

    These totals run on from batch to batch, until `reset()`:

    - `seen`: the number of samples.
    - `total_error`, `largest_error`, `smallest_error`: the sum and extremes of `sample_errors`.
    - `labelled`, `errors`: the number of samples with a class, and of wrong guesses among them.
    """

    tallies: ClassVar = {
        **dict.fromkeys(["seen", "total_error", "errors", "labelled"], "sum"),
        "largest_error": "max",
        "smallest_error": "min",
    }

    root: bool = True
    x: accel.Array = accel.input("B ...")
    targets: accel.Array = accel.input(
        lambda unit: _as_large(unit.targets, unit.x.shape[:1], unit.x.shape[1:]), "x"
    )
    scale: accel.OptionalArray = accel.input(
        lambda unit: _as_large(unit.scale, (), unit.x.shape[1:]), "x", optional=True
    )
    class_targets: accel.OptionalArray = accel.input(_class_targets_shape, "x", optional=True)
    labels: accel.OptionalArray = accel.input("B", INTEGERS, within=(-1, "classes"), optional=True)
    loss: accel.Array = accel.output("", wide)
    gradient: accel.Array = accel.output("B ...")
    sample_errors: accel.Array = accel.output("B", wide)
    seen: accel.Array = accel.state("", np.int64)
    total_error: accel.Array = accel.state("", wide)
    largest_error: accel.Array = accel.state("", wide)
    smallest_error: accel.Array = accel.state("", wide, init=math.inf)
    errors: accel.Array = accel.state(_class_tally, np.int64)
    labelled: accel.Array = accel.state(_class_tally, np.int64)

    @property
    def classes(self) -> int:
        """The number of `class_targets`, which is at least 1."""
        shape = () if self.class_targets is None else self.class_targets.shape
        return max((*shape[:1], 1))

    @classmethod
    def example(cls, draw: Any) -> dict[str, Any]:
        batch, width, classes = draw.size(), draw.size(), draw.size()
        keywords = {"B": batch, "...": (width,), "labels": None, "class_targets": None}
        if draw.choice(True, False):
            keywords["labels"] = draw.array((batch,), np.int32, (-1, classes))
            keywords["class_targets"] = (classes, width)
        return keywords

    def _weight(self) -> float:
        return 1 / max(len(self.x), 1) if self.mean else 1.0

    def steps(self) -> Steps:
        x = yield from common.rows(self, self.x)
        targets = yield from common.rows(self, self.targets)
        scale = None if self.scale is None else (yield from viewed(self, self.scale, x.shape[1]))
        errors = self.scratch(len(x), self.loss.dtype), self.sample_errors
        tallies = self.seen, self.total_error, self.largest_error, self.smallest_error
        gradient, weight = common.as_rows(self.gradient), self._weight()
        yield squared_error.bind(x, targets, scale, gradient, *errors, weight, self.root)
        yield tally_squared_error.bind(*errors, self.loss, *tallies, weight)
        if self.class_targets is not None:
            class_targets = yield from common.rows(self, self.class_targets)
            wrong, counts = self.scratch(len(x), np.bool_), (self.errors, self.labelled)
            yield tally_nearest.bind(x, class_targets, self.labels, wrong, *counts)

    def reference(self, x: Host, targets: Host, **ports: Host) -> Results:
        difference = common.as_rows(x) - common.as_rows(targets)
        scale = 1 if self.scale is None else ports["scale"].ravel()
        errors = ((difference / scale) ** 2).sum(1) / max(difference.shape[1], 1)
        errors = np.sqrt(errors) if self.root else errors
        results = {
            "loss": (difference**2).sum() * self._weight() / 2,
            "gradient": difference.reshape(x.shape) * self._weight(),
            "sample_errors": errors,
            "seen": ports["seen"] + len(x),
            "total_error": ports["total_error"] + errors.sum(),
            "largest_error": np.append(errors, ports["largest_error"]).max(),
            "smallest_error": np.append(errors, ports["smallest_error"]).min(),
        }
        if self.labels is not None:
            known = ports["labels"].astype(np.int64) != -1
            offsets = common.as_rows(x)[:, None] - common.as_rows(ports["class_targets"])
            wrong = (offsets**2).sum(2).argmin(1) != ports["labels"]
            results["errors"] = ports["errors"] + np.count_nonzero(wrong & known)
            results["labelled"] = ports["labelled"] + np.count_nonzero(known)
        return results
