"""Small kernels, each of which some pass changes."""

from accel_sdk.lang import atomic_add, exp, kernel, local, parallel, random_bits


@kernel
def add(a, b, y):
    for i, j in parallel(y.shape):
        y[i, j] = a[i, j] + b[i, j]


@kernel
def double(x, y):
    for i in parallel(len(y)):
        y[i] = 2 * x[i]


@kernel
def grow(x):
    for i in parallel(len(x)):
        x[i] = exp(x[i])


@kernel
def count(x, counts):
    for i in parallel(len(x)):
        atomic_add(counts, x[i] & 3, 1)


@kernel
def count_and_read(x, counts):
    for i in parallel(len(x)):
        atomic_add(counts, x[i] & 3, counts[4])


@kernel
def draw(y, seed):
    for i in parallel(len(y)):
        y[i] = random_bits(seed, i)


@kernel
def draw_squares(y, seed):
    for i in parallel(len(y)):
        y[i] = random_bits(seed, i * i)


@kernel
def column_peaks(x, y):
    for j in parallel(len(y)):
        y[j] = max(x[i, j] for i in range(len(x)))


@kernel
def row_sums(x, y):
    for i in parallel(len(y)):
        y[i] = sum(x[i, k] for k in range(x.shape[1]))


@kernel
def pairs(x, y):
    for i in parallel(len(y)):
        y[i] = sum(x[i + k] for k in range(2))


@kernel
def centre(x):
    for i in parallel(len(x)):
        if x[i, 0] > 0:
            peak = max(x[i, k] for k in range(x.shape[1]))
            for k in parallel(x.shape[1]):
                x[i, k] -= peak


@kernel
def product(a, b, y):
    for i, j in parallel(y.shape):
        y[i, j] = sum(a[i, k] * b[k, j] for k in range(a.shape[1]))


@kernel
def running_sum(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


@kernel
def table(y):
    steps = local(4, y.dtype)
    steps[1] = 5
    for i in parallel(len(y)):
        y[i] = steps[i & 3]
