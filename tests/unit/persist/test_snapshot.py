import json
import math
import pickle
from pathlib import Path

import attrs
import numpy as np
import pytest
import safetensors.numpy

import accel_sdk as accel
from accel_sdk import ir, units
from networks import assert_close, bits, network, parts, python


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def saved(path):
    network(runs=4).save(path)
    return path


def refusal(flow, path):
    """Why `flow` refuses the file, having checked that it changed nothing."""
    before = bits(flow), [repr(unit) for unit in flow.units]
    with pytest.raises(accel.SnapshotError) as caught:
        flow.load(path)
    assert (bits(flow), [repr(unit) for unit in flow.units]) == before
    assert str(path) in str(caught.value)
    return str(caught.value)


def rewrite(path, arrays=None, **metadata):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() | metadata
    arrays = safetensors.numpy.load_file(path) | (arrays or {})
    kept = {key: array for key, array in arrays.items() if array is not None}
    path.write_bytes(safetensors.numpy.save(kept, metadata))


RESUME = """
import sys
from networks import network

flow = network(sys.argv[1])
flow.load(sys.argv[2])
flow.run(7)
flow.save(sys.argv[2])
"""


def test_resuming_in_a_new_process_gives_the_same_bits(device, path):
    straight = network(device, runs=2)
    straight["gradient_descent"].rate = 0.02
    straight["dropout"].rate = 0.5
    straight.run(2)
    straight.save(path)
    straight.run(7)
    python(RESUME, device.spec, path)
    resumed = network()
    resumed.load(path)
    assert bits(resumed) == bits(straight)


@pytest.mark.parametrize("stop", range(4))
def test_adam_resumes_from_any_batch_into_a_workflow_that_has_run(stop, path):
    straight, resumed = (network(runs=runs, optimizer=units.Adam) for runs in (stop, 5))
    straight.save(path)
    resumed.load(path)
    for flow in straight, resumed:
        flow.run(4)
    assert bits(resumed) == bits(straight)


def test_a_snapshot_moves_between_backends(device, path):
    for source, target in (device, "numpy"), ("numpy", device):
        first, second = network(source, runs=4), network(target)
        first.save(path)
        second.load(path)
        assert bits(second) == bits(first)
        for flow in first, second:
            flow.run(3)
        assert_close(second.state_dict(), first.state_dict())


def test_format_version_1_still_opens():
    @accel.define
    class Kept(accel.Unit):
        rate: float = 1.0
        limit: float = 0.0
        gain: float = 1.0
        window: tuple[int, int] = (1, 1)
        label: str | None = None
        position: int = accel.counter()
        weights: accel.Array = accel.parameter("2 2", np.float32)
        seen: accel.Array = accel.state("", np.uint8)

    flow = accel.Workflow([unit := Kept(name="fc")]).init("numpy")
    flow.load(Path(__file__).with_name("version-1.safetensors"))
    assert (unit.rate, unit.limit, unit.window, unit.label) == (0.05, -math.inf, (3, 2), "größe")
    assert repr(unit.gain) == "np.float32(0.1)"
    assert {key: array.tolist() for key, array in flow.state_dict().items()} == {
        "fc.weights": [[1.5, -2], [0.25, 8]],
        "fc.seen": 200,
        "fc.position": 2**40,
    }


def test_any_safetensors_reader_finds_the_state_dict(saved):
    flow = network()
    flow.load_state_dict(safetensors.numpy.load_file(saved))
    assert bits(flow) == bits(network(runs=4))
    with safetensors.safe_open(saved, "numpy") as file:
        manifest = json.loads(file.metadata()["manifest"])
    assert manifest["units"]["gradient_descent"]["settings"]["rate"] == 0.05


@accel.define
class Holder(accel.Unit):
    value: object = None
    private: str = attrs.field(default="", metadata={"saved": False})
    size: int = attrs.field(default=1, validator=lambda unit, _, size: unit.check(size))
    held: accel.Array = accel.state(lambda unit: unit.held.shape, ir.DTYPES)

    def check(self, size):
        if self.private == "strict" and size > 1:
            raise ValueError("too large")


def holder(held=(0.0,), **settings):
    return Holder(held=accel.device("numpy").array(held), **settings).init()


@pytest.mark.parametrize("dtype", ir.DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_every_dtype_and_shape_keeps_its_bits(dtype, shape, path):
    raw = np.random.default_rng(0).bytes(math.prod(shape) * dtype.itemsize)
    values = (
        (np.frombuffer(raw, np.uint8) > 127) if dtype.kind == "b" else np.frombuffer(raw, dtype)
    )
    holder(values.reshape(shape)).save(path)
    (other := holder(np.zeros(shape, dtype))).load(path)
    assert other.held.numpy().tobytes() == values.tobytes()


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 2**70, -0.0, math.nan, math.inf, '"\n\ud800é', (1, (2.0, "a")), ()),
        *(np.float32(0.1), np.float16("nan"), np.float64(2), np.uint64(2**64 - 1), np.True_),
    ],
    ids=ascii,
)
def test_a_setting_keeps_its_value_and_type(value, path):
    holder(value=value).save(path)
    (other := holder(value=0)).load(path)
    assert repr(other.value) == repr(value)
    with safetensors.safe_open(path, "numpy") as file:
        json.loads(file.metadata()["manifest"], parse_constant=pytest.fail)


def test_other_settings_stay_as_they_are(path):
    holder(value=Path("there"), private="there").save(path)
    (other := holder(value=Path("here"), private="here")).load(path)
    assert (other.value, other.private) == (Path("here"), "here")


def test_a_refused_setting_undoes_those_before_it(path):
    accel.Workflow([holder([1.0], value=1, size=2)]).init().save(path)
    flow = accel.Workflow([holder(private="strict")]).init()
    assert "'holder.size' is refused: Holder: too large" in refusal(flow, path)


def test_a_unit_of_another_name_continues_the_random_stream(path):
    first, second = (units.Dropout(name=name, x=np.ones(64, "f4")).init("numpy") for name in "ab")
    first.save(path)
    second.load(path)
    first.run()
    second.run()
    np.testing.assert_array_equal(second.y, first.y)


def test_a_cut_anywhere_is_refused(saved):
    whole, flow = saved.read_bytes(), network()
    for size in {*range(12), *range(0, len(whole), 97), len(whole) - 1}:
        saved.write_bytes(whole[:size])
        assert "truncated" in refusal(flow, saved)
    saved.write_bytes(whole[: 8 + int.from_bytes(whole[:8], "little")])
    assert "'fc1.weights' ends" in refusal(flow, saved)


def test_a_change_to_any_byte_is_refused(path):
    holder([1.0, 2.0], value=1).save(path)
    whole, flow, rng = path.read_bytes(), holder([0.0, 0.0]), np.random.default_rng(0)
    for at in range(len(whole)):
        altered = bytearray(whole)
        altered[at] ^= 1 << rng.integers(8)
        path.write_bytes(altered)
        with pytest.raises(accel.SnapshotError):
            flow.load(path)
    assert (flow.held.numpy().tolist(), flow.value) == ([0, 0], None)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"arrays": {"fc2.bias": np.ones(3, "f4")}}, "'fc2.bias' does not match its checksum"),
        ({"arrays": {"fc2.bias": None}}, "'fc2.bias' is missing"),
        ({"arrays": {"extra": np.ones(1)}}, "'extra' does not match"),
        ({"manifest": "{}"}, "'manifest' does not match"),
        ({"version": "2"}, "format version 2, and this accel-sdk reads up to 1: upgrade"),
        ({"format": "pt"}, "not a snapshot: use load_state_dict"),
    ],
)
def test_an_altered_file_is_refused_with_the_cause(saved, change, cause):
    rewrite(saved, **change)
    assert cause in refusal(network(), saved)


def test_a_pickle_is_refused(path):
    path.write_bytes(pickle.dumps(network().state_dict()))
    assert "not a safetensors file" in refusal(network(), path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"hidden": 9}, "'fc1.weights' is float32 (8, 5) there, and float32 (9, 5) here"),
        ({"activation": "relu"}, "'fc1.activation' is 'tanh' there, and 'relu' here"),
        ({"activation": None}, "'fc1.activation' is 'tanh' there, and None here"),
        ({"optimizer": units.Adam}, "it has no 'adam."),
    ],
)
def test_another_network_is_refused_with_the_first_key_that_differs(saved, settings, cause):
    assert f"another network: {cause}" in refusal(network(**settings), saved)


def test_fewer_more_or_other_units_are_another_network(saved):
    assert "it has 'gradient_descent_2." in refusal(
        accel.Workflow(parts()[:-1]).init("numpy"), saved
    )
    more = accel.Workflow([*parts(), units.Copy(name="last", x=np.ones(1))]).init("numpy")
    assert "it has no 'last'" in refusal(more, saved)
    more.save(saved)
    other = accel.Workflow([*parts(), units.Softmax(name="last", x=np.ones((1, 1)))]).init("numpy")
    assert "'last' is a Copy there, and a Softmax here" in refusal(other, saved)


def test_bad_paths_and_times_are_errors_of_ours(path):
    flow = network()
    with pytest.raises(FileNotFoundError, match=r"cannot load .*model") as caught:
        flow.load(path)
    assert isinstance(caught.value, accel.Error)
    for method in "save", "load":
        with pytest.raises(accel.FileError, match=f"cannot {method} {path.parent}"):
            getattr(flow, method)(path.parent)
        for bad in None, 3, "", "a\0b":
            with pytest.raises(accel.ArgumentError, match="a file's path"):
                getattr(flow, method)(bad)
        with pytest.raises(accel.StateError, match="call `init` first"):
            getattr(accel.Workflow(parts()), method)(path)
