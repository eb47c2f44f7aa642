"""What the ranks of test_parallel.py run: `python jobs.py FUNCTION ARGUMENT...`."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.unit.declare.base import walk
from networks import parts


def regression():
    """Two losses over one layer, one of them a mean, and a histogram of what is not sharded."""
    rng = np.random.default_rng(1)
    x, y = rng.standard_normal((2, 13, 4), np.float32)
    loader = units.BatchLoader(data=x, targets=y, batch_size=8)
    layers = [units.Dense(x=loader.y, features=4) for _ in range(2)]
    losses = [
        units.MeanSquaredError(x=layer.y, targets=loader.labels, mean=mean)
        for layer, mean in zip(layers, (True, False), strict=True)
    ]
    (a, update_a), (b, update_b) = map(units.backpropagate, [layers[:1], layers[1:]], losses)
    histograms = [units.Histogram(x=x, bins=4, low=-9, high=9) for x in (loader.y, a.dweights)]
    return [loader, *layers, *losses, a, b, update_a, update_b, *histograms]


def mixed():
    """No one array can hold float32 and float64 gradients."""
    single, x = parts(), np.random.default_rng(2).standard_normal((9, 2))
    loader = units.BatchLoader(data=x, targets=x[:, ::-1], batch_size=4)
    layer = units.Dense(x=loader.y, features=2)
    loss = units.MeanSquaredError(x=layer.y, targets=loader.labels)
    backward, update = units.backpropagate([layer], loss)
    return [loader, layer, loss, backward, *single, update]


def nested():
    everything = parts()
    halves = accel.Workflow(everything[:7], name="a"), accel.Workflow(everything[7:], name="b")
    return list(halves)


CASES = {
    "momentum": lambda: parts(seed=accel.ranks().rank),  # only a broadcast makes the ranks agree
    "adam": lambda: parts(optimizer=units.Adam),
    "sum": lambda: parts(mean=False),
    "evaluation": lambda: parts()[:6],
    "regression": regression,
    "mixed": mixed,
    "nested": nested,
}


def outcome(kind, case, device):
    """The state after seven runs, and each run's losses."""
    flow, losses = kind(CASES[case]()).init(device), []
    scorers = [unit for unit in walk(flow) if hasattr(unit, "gradient")]
    for run in range(7):
        if run == 3:
            scorers[0].reset()
        if run == 5 and case == "adam":
            flow = pickle.loads(pickle.dumps(flow.clone()))
            scorers = [flow["loss"]]
        flow.run()
        losses.append([scorer.loss.numpy() for scorer in scorers])
    return flow.state_dict() | {"losses": np.array(losses)}


def train(folder, device, *cases):
    found = {case: outcome(accel.DataParallel, case, device) for case in cases}
    Path(folder, str(accel.ranks().rank)).write_bytes(pickle.dumps(found))


def resume(folder):
    """Only rank 0 sees the folder, as with no shared file system."""
    folder = Path(folder, "" if accel.ranks().rank == 0 else "elsewhere")
    saver = accel.Snapshotter(path=folder / "run", every=2)
    flow = accel.DataParallel([*parts(), saver]).init("numpy")
    try:
        flow.load(folder / "absent")
    except FileNotFoundError:
        flow.load(folder / "start")
    flow.run(3)
    assert saver.resume()
    flow.run(3)
    flow.save(folder / "end")


def count():
    """Prints the size of each all-reduce in one step."""
    flow, job = accel.DataParallel(parts()).init("numpy"), accel.ranks()
    add, sizes = job.all_reduce, []
    job.all_reduce = lambda purpose, array: sizes.append(array.size) or add(purpose, array)
    flow.run()
    if job.rank == 0:
        print(*sizes, flow.flat_gradients.size)


@accel.define
class Latest(accel.Unit):
    x: accel.Array = accel.input("B N")
    row: accel.Array = accel.state("N")

    def steps(self):
        yield accel.copy.bind(self.x[0], self.row)


def fail(how):
    """Rank 1 goes wrong while rank 0 trains on."""
    if how == "early" and os.environ["PMI_RANK"] == "1":
        raise ValueError("bad luck")
    odd = accel.ranks().rank == 1
    members = parts(samples=20 + (odd and how == "data"), hidden=8 + (odd and how == "network"))
    members += [Latest(x=members[0].y)] * (how == "state")
    flow = accel.DataParallel(members).init("numpy")
    flow.run(2)
    if odd and how == "raise":
        raise ValueError("bad luck")
    if odd and how == "exit":
        sys.exit(0)
    if odd and how == "stray":
        flow.load("anything")
    flow.run(2)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
