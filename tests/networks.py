"""A small network with every kind of state: weights, velocities, tallies, masks and an order."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import accel_sdk as accel
from accel_sdk import units

PATHS = str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(PATHS), "PYTHONWARNINGS": "error"}


def parts(hidden=8, activation="tanh", samples=21, optimizer=None, mean=True, seed=None):
    """Batches of 10, 10 and 1 samples, some of them unlabelled."""
    rng = np.random.default_rng(0)
    data, labels = rng.standard_normal((samples, 5), np.float32), rng.integers(-1, 3, samples)
    loader = units.BatchLoader(name="loader", data=data, targets=labels, batch_size=10)
    first = units.Dense(name="fc1", x=loader.y, features=hidden, activation=activation, seed=seed)
    dropout = units.Dropout(x=first.y, rate=0.25)
    second = units.Dense(name="fc2", x=dropout.y, features=3)
    layers = [first, dropout, second, units.Softmax(x=second.y)]
    loss = units.CrossEntropy(name="loss", x=layers[-1].y, labels=loader.labels, mean=mean)
    settings = {"optimizer": optimizer} if optimizer else {"momentum": 0.9}
    return [loader, *layers, loss, *units.backpropagate(layers, loss, rate=0.05, **settings)]


def network(device="numpy", runs=0, **settings):
    flow = accel.Workflow(parts(**settings)).init(device)
    flow.run(runs)
    return flow


def trained(flow):
    flow.run(3)
    return flow


def bits(unit):
    state = unit.state_dict()
    return {key: (array.dtype.name, array.shape, array.tobytes()) for key, array in state.items()}


def assert_close(state, wanted):
    assert list(state) == list(wanted)
    for key, array in state.items():
        np.testing.assert_allclose(array, wanted[key], 1e-5, 1e-6, err_msg=key, strict=True)


def python(source, *arguments, **environment):
    """What a new process prints."""
    done = subprocess.run(
        [sys.executable, "-c", source, *map(str, arguments)],
        env=ENVIRONMENT | environment,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout
