"""Cross-entropy, on logits and on probabilities."""

from typing import ClassVar

import numpy as np

import accel_sdk as accel
from accel_sdk import lang
from accel_sdk.lang import atomic_add, exp, expm1, function, kernel, log, log1p, parallel
from accel_sdk.units import common
from accel_sdk.units.common import INTEGERS, Host, Results, Shape, Steps
from accel_sdk.units.losses.base import Loss, wide

TINY = float(np.finfo(np.float32).tiny)  # a probability that has underflowed counts as this


@accel.define
class ClassifierLoss(Loss):
    """The tallies of the losses on logits and on probabilities."""

    tallies: ClassVar = {
        "errors": "sum",
        "seen": "sum",
        "confusion": "sum",
        "largest_error": "scaled max",
    }

    use_confusion: bool = True

    def _host_results(
        self, x: Host, labels: Host, losses: Host, slopes: Host, tallies: dict[str, Host]
    ) -> Results:
        """From a loss and a gradient for each sample that has a label."""
        known = _labelled(labels)
        labels, weight = labels[known], 1 / max(len(known), 1) if self.mean else 1
        gradient = np.zeros_like(x)
        gradient[known] = slopes * weight
        guesses = x[known].argmax(1) if len(known) else known
        results = {
            "loss": (losses * weight).sum(),
            "gradient": gradient,
            "errors": tallies["errors"] + np.count_nonzero(guesses != labels),
            "seen": tallies["seen"] + len(known),
            "largest_error": np.append(np.abs(gradient).sum(1), tallies["largest_error"]).max(),
        }
        if self.use_confusion:
            results["confusion"] = tallies["confusion"].copy()
            np.add.at(results["confusion"], (guesses, labels), 1)
        return results


def _labelled(labels: Host) -> Host:
    return np.flatnonzero(labels.astype(np.int64) != -1)


def _one_hot(x: Host, labels: Host) -> Host:
    return np.equal.outer(labels, np.arange(x.shape[1]))


def _confusion_shape(unit: "CrossEntropy | SoftmaxCrossEntropy") -> Shape | None:
    return unit.x.shape[1:] * 2 if unit.use_confusion else None


@kernel
def tally_guesses(guesses, labels, errors, confusion, counts):
    """Some GPUs have no atomics of 64 bits, so these go to narrower `counts`, or are not used."""
    batch = len(labels)
    errors[()] += sum(guesses[i] != labels[i] for i in range(batch) if labels[i] != -1)
    if counts is not None:
        for cell in parallel(counts.shape):
            counts[cell] = 0
        for i in parallel(batch):
            if 0 <= labels[i] < len(counts):
                atomic_add(counts, (guesses[i], labels[i]), 1)
        for cell in parallel(counts.shape):
            confusion[cell] += counts[cell]
    elif confusion is not None:
        for label in parallel(len(confusion)):
            for i in range(batch):
                if labels[i] == label:
                    confusion[guesses[i], label] += 1


def _tally_guesses(unit: "CrossEntropy | SoftmaxCrossEntropy", guesses: accel.Array) -> Steps:
    """Either way of counting takes at most as many steps as `x` has elements."""
    (batch, classes), confusion, counts = unit.x.shape, None, None
    if unit.use_confusion:
        confusion = unit.confusion
        if classes <= batch:
            counts = unit.scratch(confusion.shape, common.counter(batch))
    yield tally_guesses.bind(guesses, unit.labels, unit.errors, confusion, counts)


@function
def at_label(x, i, label):
    if not 0 <= label < x.shape[1]:
        raise accel.BoundsError(
            "a value in `labels` is out of range. Classes go from 0 to x.shape[1] - 1, and "
            "the label that skips a sample is -1 (not -100, as in torch)"
        )
    return x[i, label]


@kernel
def softmax_cross_entropy(x, labels, gradient, loss, guesses, seen, largest, sizes, losses, mean):
    batch, classes = x.shape
    labelled = sum(labels[i] != -1 for i in range(batch))
    weight = 1 / float(max(labelled, 1)) if mean else 1.0
    for i in parallel(batch):
        label = labels[i]
        peak = max(x[i, k] for k in range(classes))
        guess = lang.argmax(x[i, k] for k in range(classes))
        # The peak's own term is 1. Kept apart, it rounds nothing off a small loss or gradient.
        rest = sum(exp(x[i, k] - peak) * (k != guess) for k in range(classes))
        scale = weight / (1 + rest)
        for k in parallel(classes):
            share = exp(x[i, k] - peak) * scale
            gradient[i, k] = share if label != -1 else 0
        guesses[i] = guess
        sizes[i] = losses[i] = 0
        if label != -1:
            behind = peak - at_label(x, i, label)
            others = rest - expm1(-behind)  # the terms of every class but the label
            gradient[i, label] = -others * scale
            sizes[i] = 2 * others * scale
            losses[i] = behind + log1p(rest)
    loss[()] = sum(losses[i] * weight for i in range(batch))
    seen[()] += labelled
    largest[()] = max(largest[()], max(sizes[i] for i in range(batch)))


@accel.define
class SoftmaxCrossEntropy(ClassifierLoss):
    """The usual loss of a classifier: scores logits `x`, such as a `Dense` layer's, on `labels`.

    A label is a class from 0 to C - 1, or -1 to skip its sample, where torch uses -100. A sample's
    loss is `log(sum(exp(x))) - x[label]`, with no clamp and no overflow: the logits `[0, 200]` cost
    200 at label 0. A logit of `-inf` rules its class out.

    `loss` is this batch's, and `gradient` is that of the loss with respect to `x`.

    - `mean`: if True, both are divided by the number of labelled samples.
    - `use_confusion`: whether to keep `confusion`.

    These totals run on from batch to batch, until `reset()`:

    - `seen`: the number of labelled samples.
    - `errors`: how many of those had their largest logit at another class.
    - `confusion`: a count for each `[guess, label]`.
    - `largest_error`: the largest sum of magnitudes in a row of `gradient`.
    """

    x: accel.Array = accel.input("B C")
    labels: accel.Array = accel.input("B", INTEGERS, within=(-1, "C"))
    loss: accel.Array = accel.output("", wide)
    gradient: accel.Array = accel.output("B C")
    errors: accel.Array = accel.state("", np.int64)
    seen: accel.Array = accel.state("", np.int64)
    confusion: accel.Array = accel.state(_confusion_shape, np.int64)
    largest_error: accel.Array = accel.state("")

    def steps(self) -> Steps:
        guesses = self.scratch(len(self.x), common.counter(self.x.shape[1]))
        tallies = guesses, self.seen, self.largest_error
        by_sample = [self.scratch(len(self.x), self.loss.dtype) for _ in range(2)]
        yield softmax_cross_entropy.bind(
            self.x, self.labels, self.gradient, self.loss, *tallies, *by_sample, self.mean
        )
        yield from _tally_guesses(self, guesses)

    def reference(self, x: Host, labels: Host, **tallies: Host) -> Results:
        known = _labelled(labels)
        logits, wanted = x[known], _one_hot(x, labels[known])
        logits = logits - logits.max(1, keepdims=True, initial=-np.inf)
        logs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
        return self._host_results(x, labels, -logs[wanted], np.exp(logs) - wanted, tallies)


@kernel
def cross_entropy(x, labels, gradient, loss, guesses, seen, largest, sizes, mean):
    batch, classes = x.shape
    labelled = sum(labels[i] != -1 for i in range(batch))
    weight = 1 / float(max(labelled, 1)) if mean else 1.0
    for i in parallel(batch):
        label = labels[i]
        for k in parallel(classes):
            gradient[i, k] = (x[i, k] - (k == label)) * weight if label != -1 else 0
        sizes[i] = sum(abs(gradient[i, k]) for k in range(classes))
        guesses[i] = lang.argmax(x[i, k] for k in range(classes))
    total = sum(-log(max(at_label(x, i, labels[i]), TINY)) for i in range(batch) if labels[i] != -1)
    loss[()] = total * weight
    seen[()] += labelled
    largest[()] = max(largest[()], max(sizes[i] for i in range(batch)))


@accel.define
class CrossEntropy(ClassifierLoss):
    """Scores the probabilities `x` from a `Softmax` on `labels`. A label of -1 skips its sample.

    Prefer `SoftmaxCrossEntropy`, which takes logits and needs no clamp. Here a probability below
    1.2e-38, float32's smallest normal number, counts as that, so a sample's loss is at most 87.3.
    Logits in place of probabilities give a meaningless loss and gradient, and only `backpropagate`
    and the mode "debug" refuse them.

    `gradient` is that of the loss with respect to the softmax's input. The other ports and the
    settings are as for `SoftmaxCrossEntropy`.
    """

    x: accel.Array = accel.input("B C", within=(0, 1))
    labels: accel.Array = accel.input("B", INTEGERS, within=(-1, "C"))
    loss: accel.Array = accel.output("")
    gradient: accel.Array = accel.output("B C")
    errors: accel.Array = accel.state("", np.int64)
    seen: accel.Array = accel.state("", np.int64)
    confusion: accel.Array = accel.state(_confusion_shape, np.int64)
    largest_error: accel.Array = accel.state("")

    def steps(self) -> Steps:
        guesses = self.scratch(len(self.x), common.counter(self.x.shape[1]))
        tallies = guesses, self.seen, self.largest_error
        sizes = self.scratch(len(self.x), self.x.dtype)
        yield cross_entropy.bind(
            self.x, self.labels, self.gradient, self.loss, *tallies, sizes, self.mean
        )
        yield from _tally_guesses(self, guesses)

    def reference(self, x: Host, labels: Host, **tallies: Host) -> Results:
        known = _labelled(labels)
        chances, wanted = x[known], _one_hot(x, labels[known])
        losses = -np.log(np.maximum(chances[wanted], TINY))
        return self._host_results(x, labels, losses, chances - wanted, tallies)
