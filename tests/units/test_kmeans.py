"""KMeans."""

import numpy as np
import pytest
from scipy.cluster import vq

from accel_conformance import check_unit
from accel_sdk.units.kmeans import KMeans


def blobs(points, features, clusters):
    rng = np.random.default_rng(0)
    homes = 10 * rng.normal(size=(clusters, features))
    return (
        homes[rng.integers(clusters, size=points)] + rng.normal(size=(points, features))
    ).astype("f4")


@pytest.mark.slow
def test_conforms():
    check_unit(KMeans, "numpy")


@pytest.mark.parametrize("features", [3, 40])
def test_iterations_match_scipy_over_several_blocks_and_parts(device, features):
    x = blobs(1000, features, 5)
    unit = KMeans(x=x, clusters=5, centres=x[:5], iterations=2).init(device)
    unit.run(2)
    centres, _ = vq.kmeans2(x.astype("f8"), x[:5].astype("f8"), 4, minit="matrix")
    labels, distances = vq.vq(x.astype("f8"), centres)
    assert np.array_equal(unit.labels.numpy(), labels)
    assert unit.centres.numpy() == pytest.approx(centres, abs=1e-4)
    assert float(unit.inertia) == pytest.approx(np.square(distances).sum(), rel=1e-5)


def test_centres_start_at_distinct_points_that_the_seed_chooses(device):
    x, chosen = np.arange(300, dtype=np.float32).reshape(100, 3), []
    for seed in (1, 1, 2):
        unit = KMeans(x=x, clusters=10, iterations=0, seed=seed).init(device)
        unit.run()
        chosen.append({tuple(centre) for centre in unit.centres.numpy()})
    assert len(chosen[0]) == 10
    assert chosen[0] <= set(map(tuple, x))
    assert chosen[0] == chosen[1] != chosen[2]


def test_a_tie_takes_the_first_centre_and_one_with_no_points_stays():
    unit = KMeans(x=np.float32([[0], [4]]), clusters=3, centres=np.float32([[1], [1], [50]]))
    unit.init("numpy").run()
    assert unit.centres.numpy().ravel().tolist() == [2, 1, 50]
    assert (unit.labels.numpy().tolist(), float(unit.inertia)) == ([1, 0], 5)


@pytest.mark.parametrize("points", [0, 1, 2])
def test_fewer_points_than_clusters_run(points):
    unit = KMeans(x=np.arange(points, dtype=np.float32)[:, None], clusters=3).init("numpy")
    unit.run()
    assert (len(set(unit.labels.numpy())), float(unit.inertia)) == (points, 0)
