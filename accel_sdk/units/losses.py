"""Losses: each gives the `gradient` that starts a backward pass, and tallies that last until reset."""

import numpy as np

import accel_sdk as accel
from accel_sdk.lang import argmax, atomic_add, kernel, log, parallel
from accel_sdk.units._common import INTEGERS

TINY = float(np.finfo(np.float32).tiny)  # a probability that has underflowed counts as this


@kernel
def cross_entropy(x, labels, gradient, loss, errors, seen, confusion, largest, sizes, mean):
    batch, classes = x.shape
    labelled = sum(labels[i] != -1 for i in range(batch))
    weight = 1 / float(max(labelled, 1)) if mean else 1.0
    for i in parallel(batch):
        label = labels[i]
        for k in parallel(classes):
            gradient[i, k] = (x[i, k] - (k == label)) * weight if label != -1 else 0
        sizes[i] = sum(abs(gradient[i, k]) for k in range(classes))
        if label != -1:
            guess = argmax(x[i, k] for k in range(classes))
            atomic_add(errors, (), guess != label)
            if confusion is not None:
                atomic_add(confusion, (guess, label), 1)
    surprise = sum(-log(max(x[i, labels[i]], TINY)) for i in range(batch) if labels[i] != -1)
    loss[()] = surprise * weight
    seen[()] += labelled
    largest[()] = max(largest[()], max(sizes[i] for i in range(batch)))


@accel.define
class CrossEntropy(accel.Unit):
    """Scores the probabilities `x` from a `Softmax` against `labels`. A label of -1 is ignored.

    `loss` is this batch's, and `gradient` is that of the loss with respect to the softmax's input.
    With `mean` both are divided by the number of labelled samples. Until `reset`, `errors` counts
    wrong guesses, `seen` labelled samples, `confusion[guess, label]` both, and `largest_error` is
    the largest sum of a gradient row's magnitudes.
    """

    mean: bool = True
    use_confusion: bool = True
    x: accel.Array = accel.input("B C", within=(0, 1))
    labels: accel.Array = accel.input("B", INTEGERS, within=(-1, "C"))
    loss: accel.Array = accel.output("")
    gradient: accel.Array = accel.output("B C")
    errors: accel.Array = accel.state("", np.int64)
    seen: accel.Array = accel.state("", np.int64)
    confusion: accel.Array = accel.state(
        lambda u: u.x.shape[1:] * 2 if u.use_confusion else None, np.int64
    )
    largest_error: accel.Array = accel.state("")

    def steps(self):
        confusion = self.confusion if self.use_confusion else None
        tallies = self.errors, self.seen, confusion, self.largest_error
        sizes = self.scratch(len(self.x), self.x.dtype)
        yield cross_entropy.bind(
            self.x, self.labels, self.gradient, self.loss, *tallies, sizes, self.mean
        )

    def reset(self) -> None:
        for tally in (
            self.errors,
            self.seen,
            self.largest_error,
            *[self.confusion] * self.use_confusion,
        ):
            tally[...] = 0

    def reference(self, x, labels, errors, seen, largest_error, confusion=None):
        known = np.flatnonzero(labels.astype(np.int64) != -1)
        labels, weight = labels[known], 1 / max(len(known), 1) if self.mean else 1
        gradient = np.zeros_like(x)
        gradient[known] = (x[known] - np.eye(x.shape[1], dtype=x.dtype)[labels]) * weight
        guesses = x[known].argmax(1) if len(known) else known
        results = {
            "loss": -np.log(np.maximum(x[known, labels], TINY)).sum() * weight,
            "gradient": gradient,
            "errors": errors + np.count_nonzero(guesses != labels),
            "seen": seen + len(known),
            "largest_error": np.abs(gradient).sum(1).max(initial=largest_error),
        }
        if self.use_confusion:
            results["confusion"] = confusion.copy()
            np.add.at(results["confusion"], (guesses, labels), 1)
        return results
