"""A program written against the release ceb3aca, and the script that made `files/` with it.

With that release installed, in `tests/`: `python -c "from release import samples; samples.make()"`.
Never make the files with later code.
"""

import contextlib
import pickle
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.lang import kernel, parallel
from accel_sdk.workflow import Profile, Query

FILES = Path(__file__).with_name("files")
RUNS = 2  # before a workflow is stored, and again before its results are


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@kernel
def accumulate(x, total, y, gain):
    for i in parallel(x.shape):
        total[i] += gain * x[i]
        y[i] = total[i]


@kernel(opaque=True, writes="x")
def double(x):
    x *= 2


@accel.define
class Stranger(accel.Unit):
    """Has names that the SDK might like for itself, and a `__setstate__` that calls no other."""

    state: float = 0.5
    tree: int = accel.counter()
    x: accel.Array = accel.input("N")
    y: accel.Array = accel.output("N")
    own: accel.Array = accel.state("N")

    def on_init(self):
        self._state, self._core, self.path = [1.0], "core", "path"

    def on_run(self):
        self.tree += 1
        self._state.append(self._state[-1] * 2)
        self.state = self._state[-1]

    def steps(self):
        yield accumulate.bind(self.x, self.own, self.y, self.state)

    def __setstate__(self, state):
        vars(self).update(state, unpickled=True)


def classifier():
    """Its batches have 4, 4 and 1 samples."""
    labels = np.arange(9) % 3
    loader = units.BatchLoader(data=normal(9, 6, 6, 1), targets=labels, batch_size=4)
    layers = [units.Conv2D(x=loader.y, filters=2, size=3, activation="tanh")]
    layers.append(units.MaxPool2D(x=layers[-1].y))
    layers.append(units.Dropout(x=layers[-1].y, rate=0.25))
    layers.append(units.Dense(name="fc", x=layers[-1].y, features=3, weights=normal(3, 8)))
    layers.append(units.Softmax(x=layers[-1].y))
    loss = units.CrossEntropy(x=layers[-1].y, labels=loader.labels)
    backward = units.backpropagate(layers, loss, rate=0.05, momentum=0.9)
    return accel.DataParallel([loader, accel.Workflow(layers, name="net"), loss, *backward])


def autoencoder():
    noise = units.Normal(shape=(2, 4, 4, 1))
    layers = [units.AvgPool2D(x=noise.y)]
    layers.append(units.ConvTranspose2D(x=layers[-1].y, channels=1, size=2, stride=2))
    layers.append(units.Activation(x=layers[-1].y, function="tanh"))
    loss = units.MeanSquaredError(x=layers[-1].y, targets=noise.y)
    backward = units.backpropagate(layers, loss, units.Adam)
    return accel.Workflow([noise, *layers, loss, *backward], mode="profile")


def others():
    source = units.Uniform(shape=(6, 4))
    x = source.y
    kohonen = units.KohonenTrainer(x=x, shape=(2, 2))
    made = [
        units.Copy(x=x),
        units.Add(a=x, b=x),
        units.Multiply(a=x, b=x),
        units.Normalize(x=x, mean=normal(4), scale=normal(4)),
        units.Concat(inputs=[x, x]),
        units.BlendColumns(x=x, y=normal(6, 4)),
        units.Histogram(x=x, bins=4),
        units.RowHistograms(x=x, bins=3),
        units.KMeans(x=x, clusters=2),
        units.KohonenMap(x=x, weights=kohonen.weights),
        units.ContrastiveDivergence(x=x, features=2),
        units.Rotate(x=normal(1, 4, 4, 1), angle=0.3),
        units.Downsample(x=normal(1, 4, 4, 1)),
        units.Mirror(inputs=[x], settings={kohonen: ["rate"]}),
    ]
    return accel.Workflow([source, kohonen, *made], mode=accel.Mode("replay", Query("memory")))


def control():
    first, second = Stranger(x=normal(3)), Stranger(x=normal(2))
    when = accel.When([first], flag=np.array(True))
    until = accel.Until([second], flag=np.array(False), limit=3)
    return accel.Workflow([when, until, accel.Snapshotter(path="run.safetensors", every=100)])


def images():
    """Reads the folder that `write_images` makes."""
    loader = units.ImageLoader(folder="images", batch_size=3, normalization="pointwise")
    return accel.Workflow([loader])


WORKFLOWS = classifier, autoencoder, others, control, images


def write_images():
    for n in range(4):
        (folder := Path("images", "ab"[n % 2])).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(n).integers(0, 256, (3, 4, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{n}.png")


def results(flow):
    """The state, and each output that can be read."""
    found = flow.state_dict()
    for unit in flow.units:
        for name, port in unit.ports().items():
            if port.role == "output" and not port.many:
                with contextlib.suppress(accel.StateError):
                    found[f"{unit.name}.{name}"] = getattr(unit, name).numpy()
    return found


def objects():
    device = accel.device("numpy")
    array = device.array(np.arange(12, dtype=np.int16).reshape(3, 4))
    flow = accel.Workflow([units.Copy(x=array)]).init(device)
    try:
        device.array([1, 2], copy=False)
    except accel.UsageError as caught:
        error = caught
    return {
        "array": array,
        "view": array[::-1, 1::2].T,
        "texture": accel.Texture(array, filter="point", address=["wrap", "clamp"]),
        "step": accel.repeat(2, double.bind(array)),
        "host step": double.bind(np.float32([1, 2])),
        "mode": accel.Mode(Profile, "fusion"),
        "explanation": flow.explain(),
        "drawing": flow.draw(),
        "error": error,
        "cache": accel.DiskCache(1000),
        "port": units.Copy.ports()["x"],
        "ranks": accel.ranks(),
        "unit": accel.Unit(name="bare"),
        "names": {name: getattr(accel, name) for name in accel.__all__ if name != "hookimpl"},
    }


def make():
    (FILES / "objects.pickle").write_bytes(pickle.dumps(objects()))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_images()
        for build in WORKFLOWS:
            path, flow = FILES / build.__name__, build()
            fresh = pickle.dumps(flow)
            flow.init("numpy").run(RUNS)
            started = pickle.dumps(flow)
            flow.save(path.with_suffix(".safetensors"))
            flow.run(RUNS)
            path.with_suffix(".pickle").write_bytes(pickle.dumps((fresh, started, results(flow))))
