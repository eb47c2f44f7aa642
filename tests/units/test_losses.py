import math

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk.units import CrossEntropy, MeanSquaredError, Softmax, SoftmaxCrossEntropy, losses
from units.layers import normal, ran, values

CHANCES = np.float32([[0.75, 0.25], [0.875, 0.125], [0.25, 0.75]])
X, TARGETS = np.float32([[1, 7], [2, 2]]), np.float32([[0, 0], [1, 1]])


def tallies(loss, *names):
    return [values(getattr(loss, name)) for name in names]


def test_an_unlabelled_row_counts_for_nothing(device):
    loss = ran(CrossEntropy(x=CHANCES, labels=[0, 1, -1]), device, times=2)
    assert values(loss.loss) == pytest.approx(-math.log(0.75 * 0.125) / 2)
    assert values(loss.gradient) == [[-0.125, 0.125], [0.4375, -0.4375], [0, 0]]
    assert tallies(loss, *loss.tallies) == [2, 4, [[2, 2], [0, 0]], 0.875]
    loss.reset()
    assert tallies(loss, *loss.tallies) == [0, 0, [[0, 0], [0, 0]], 0]


def test_cross_entropy_without_a_mean_or_a_confusion_matrix():
    loss = ran(CrossEntropy(x=CHANCES, labels=np.uint8([0, 1, 1]), mean=False, use_confusion=False))
    assert (values(loss.gradient[0]), values(loss.errors)) == ([-0.25, 0.25], 1)
    loss.reset()
    assert set(loss.state_dict()) == {"errors", "seen", "largest_error"}


def test_the_base_classes_import_from_the_package():
    assert CrossEntropy.__mro__[1:3] == (losses.ClassifierLoss, losses.Loss)


def test_a_probability_of_zero_gives_a_finite_loss():
    loss = ran(CrossEntropy(x=np.float32([[1, 0]]), labels=[1]))
    assert values(loss.loss) == pytest.approx(126 * math.log(2))


@pytest.mark.parametrize("label", [2, -2, -100])
@pytest.mark.parametrize("cls", [CrossEntropy, SoftmaxCrossEntropy])
def test_a_label_that_is_no_class_is_an_error_that_says_how_to_skip_a_sample(device, cls, label):
    with pytest.raises(accel.BoundsError, match=r"`labels` .* skips a sample is -1"):
        ran(cls(x=CHANCES, labels=[0, 1, label]), device).loss.numpy()


@pytest.mark.parametrize(
    ("logits", "label", "loss", "gradient"),
    [
        ([0, 200], 0, 200, [-1, 1]),
        ([0, 200], 1, 0, [0, 0]),
        ([0, 40], 1, math.exp(-40), [math.exp(-40), -math.exp(-40)]),
        ([3e38, 3e38], 1, math.log(2), [0.5, -0.5]),
        ([0, 2.0**127], 0, 2.0**127, [-1, 1]),
        ([-math.inf, 3], 1, 0, [0, 0]),
        ([-math.inf, 3], 0, math.inf, [-1, 1]),
    ],
)
def test_extreme_logits(device, logits, label, loss, gradient):
    x = np.float32([logits, logits, [math.nan, -math.inf]])
    unit = ran(SoftmaxCrossEntropy(x=x, labels=[label, label, -1]), device)
    near = {"rel": 0 if loss in (200, 0) else 1e-6, "abs": 0}
    assert values(unit.loss) == pytest.approx(loss, **near)
    assert values(unit.gradient)[0] == pytest.approx(np.divide(gradient, 2), **near)
    assert values(unit.gradient)[2] == [0, 0]


@pytest.mark.parametrize("mean", [False, True])
def test_the_loss_on_logits_is_softmax_and_then_the_loss_on_probabilities(mean):
    x, given = normal(5, 3), {"labels": [0, 2, -1, 1, 1], "mean": mean}
    one = ran(SoftmaxCrossEntropy(x=x, **given), times=2)
    other = ran(CrossEntropy(x=ran(Softmax(x=x)).y, **given), times=2)
    assert list(one.ports()) == list(other.ports())
    for name in ("loss", "gradient", *other.tallies):
        np.testing.assert_allclose(getattr(one, name), getattr(other, name), 1e-5)


def test_squared_errors_by_hand(device):
    loss = ran(MeanSquaredError(x=X, targets=TARGETS[:, None]), device, times=2)
    assert tallies(loss, "loss", "gradient", "sample_errors") == [
        13,
        [[0.5, 3.5], [0.5, 0.5]],
        [5, 1],
    ]
    names = "seen", "total_error", "largest_error", "smallest_error"
    assert tallies(loss, *names) == [4, 12, 5, 1]
    loss.reset()
    assert tallies(loss, *names) == [0, 0, 0, math.inf]


def test_a_scale_changes_the_errors_but_not_what_is_learned():
    scale = np.float32([0.5, 1])
    loss = ran(MeanSquaredError(x=X, targets=TARGETS, scale=scale, root=False, mean=False))
    assert tallies(loss, "loss", "gradient", "sample_errors") == [26, [[1, 7], [1, 1]], [26.5, 2.5]]


def test_the_guess_is_the_nearest_class_target():
    x = np.float32([[0, 0], [3, 3], [3, 3], [9, 9]])
    classes = {"class_targets": np.float32([[0, 1], [3, 2], [2, 3]]), "labels": [0, 1, 2, -1]}
    loss = ran(MeanSquaredError(x=x, targets=x, **classes))
    assert tallies(loss, "errors", "labelled", "seen") == [1, 3, 4]


@pytest.mark.parametrize("label", [2, -2, -100])
def test_a_label_that_has_no_class_target_is_an_error(device, label):
    loss = MeanSquaredError(x=X, targets=X, class_targets=X, labels=[0, label])
    with pytest.raises(accel.BoundsError, match=r"`labels` .* skips a sample is -1"):
        ran(loss, device).errors.numpy()


def test_float16_tallies_do_not_stall():
    loss = MeanSquaredError(x=np.float16([[1]]), targets=np.float16([[0]])).init("numpy")
    loss.total_error[...] = 4096
    loss.run()
    assert values(loss.total_error) == 4097


@pytest.mark.parametrize(
    ("ports", "error", "message"),
    [
        ({"targets": X[:, :1]}, accel.ShapeError, r"\(2, 1\), but must have \(2, 2\)"),
        ({"targets": X, "labels": [0, 0]}, accel.ArgumentError, "`class_targets` together"),
        ({"targets": X, "labels": [0, 0], "class_targets": X[:0]}, accel.ShapeError, r"\(0, 2\)"),
    ],
)
def test_targets_that_do_not_fit_are_refused(ports, error, message):
    with pytest.raises(error, match=message):
        MeanSquaredError(x=X, **ports).init("numpy")
