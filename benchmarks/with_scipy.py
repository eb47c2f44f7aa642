"""SciPy's and scikit-learn's own routines."""

import numpy as np
from workloads import Array, Job


def rotation(image: Array, angle: float) -> Job:
    from scipy import ndimage

    y = np.empty_like(image)
    options = {"reshape": False, "output": y, "order": 1, "mode": "grid-constant"}
    return lambda: ndimage.rotate(image, angle, **options), lambda: y


def kmeans(points: Array, centres: Array, iterations: int) -> Job:
    from sklearn.cluster import KMeans

    model = KMeans(len(centres), init=centres, n_init=1, max_iter=iterations, tol=0)
    return lambda: model.fit(points), lambda: model.inertia_
