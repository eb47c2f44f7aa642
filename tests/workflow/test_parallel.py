"""Real ranks, as local processes under MPICH's mpiexec."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import accel_sdk as accel
from accel_sdk import units
from accel_sdk.workflow import parallel
from accel_sdk.workflow.ranks import Ranks
from networks import ENVIRONMENT, assert_close, network, parts, python
from workflow import jobs

EXAMPLE = Path(__file__).parents[2] / "examples/train_mlp.py"


def mpiexec(count, *arguments, script=jobs.__file__, succeeds=True):
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", count] if count else []
    done = subprocess.run(
        [str(word) for word in (*launcher, sys.executable, script, *arguments)],
        env=ENVIRONMENT | {"MPIEXEC_TIMEOUT": "120"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert "TIMED OUT" not in done.stdout + done.stderr
    assert (done.returncode == 0) == succeeds, done.stderr
    return done.stdout if succeeds else done.stderr


def assert_as_one_process(count, device, cases, tmp_path):
    alone = {case: jobs.outcome(accel.Workflow, case, device) for case in cases}
    mpiexec(count, "train", tmp_path, device.spec, *cases)
    first, *others = (pickle.loads((tmp_path / str(n)).read_bytes()) for n in range(count))
    for case in cases:
        assert_close(first[case], alone[case])
    for other in others:
        np.testing.assert_equal(other, first)


@pytest.mark.parametrize("count", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_ranks_give_what_one_process_gives(count, tmp_path):
    assert_as_one_process(count, accel.device("numpy"), jobs.CASES, tmp_path)


def test_they_do_so_on_opencl(opencl, tmp_path):
    assert_as_one_process(2, opencl, ["momentum"], tmp_path)


def test_a_step_reduces_the_metrics_once_and_the_gradients_once():
    metrics, gradients, flat = map(int, mpiexec(2, "count").split())
    assert metrics < 20
    assert gradients == flat >= sum(array.size for array in network().parameters().values())


def test_rank_0_saves_and_loads_for_all_and_for_any_number_of_ranks(tmp_path):
    network(runs=2).save(tmp_path / "start")
    mpiexec(2, "resume", tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {
        "start",
        "end",
        "run-000001",
        "run-000002",
    }
    (flow := network()).load(tmp_path / "end")
    assert_close(flow.state_dict(), network(runs=7).state_dict())
    assert flow["loader"].shard == (0, 1)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", "rank 1 failed with ValueError: bad luck"),
        ("early", "ValueError: bad luck"),
        ("exit", "rank 1 wants to leave the job"),
        ("stray", "rank 1 wants to load a snapshot"),
        ("data", "each rank needs the whole data set"),
        ("network", "'fc1.weights' is float32 (8, 5) there, and float32 (9, 5) here"),
        ("state", "latest.row differs between the ranks"),
    ],
)
def test_trouble_on_one_rank_ends_the_job_with_its_message(how, message):
    assert message in mpiexec(2, "fail", how, succeeds=False)


@pytest.mark.slow
def test_the_example_resumes_under_mpiexec_what_one_process_began(tmp_path):
    rng = np.random.default_rng(0)
    for part in "train", "t10k":
        labels = rng.integers(0, 10, 201, np.uint8)
        images = np.eye(10, 16, dtype=np.uint8)[labels].reshape(-1, 4, 4) * 255
        for name, array in ("images-idx3", images), ("labels-idx1", labels):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (tmp_path / f"{part}-{name}-ubyte").write_bytes(header + array.tobytes())

    def example(count, epochs):
        options = "--device", "numpy", "--data", tmp_path, "--snapshot", tmp_path / "mlp"
        return mpiexec(count, *options, "--epochs", epochs, script=EXAMPLE).splitlines()

    example(None, 1)
    start = (tmp_path / "mlp").read_bytes()
    shared = example(2, 3)
    (tmp_path / "mlp").write_bytes(start)
    assert shared == example(None, 3)
    assert [line.split(":")[0] for line in shared[1:]] == ["epoch 2", "epoch 3", "test accuracy"]


def test_outside_mpiexec_it_is_a_plain_workflow_without_mpi4py():
    source = """
import sys
import accel_sdk as accel
from networks import bits, network, parts

flow = accel.DataParallel(parts()).init("numpy")
flow.run(4)
print(bits(flow) == bits(network(runs=4)), accel.ranks(), "mpi4py" in sys.modules)
"""
    assert python(source) == "True <rank 0 of 1> False\n"


@pytest.mark.parametrize(
    ("mpi4py", "remedy"),
    [
        ("None", "pip install mpi4py"),
        ("Fake(MPI=Fake(COMM_WORLD=Fake(size=1)))", "use the mpiexec of the MPI library"),
    ],
)
def test_ranks_that_cannot_meet_do_not_train_alone(mpi4py, remedy):
    source = f"""
import sys
from types import SimpleNamespace as Fake
import accel_sdk as accel

sys.modules["mpi4py"] = {mpi4py}
try:
    accel.ranks()
except accel.StateError as error:
    print(error)
"""
    assert remedy in python(source, OMPI_COMM_WORLD_SIZE="2")


def test_the_ranks_of_a_machine_take_a_device_each(monkeypatch):
    present = [accel.Device(f"x:{n}", "x", None, None) for n in range(2)]
    monkeypatch.setattr("accel_sdk.runtime.discovery.devices", lambda: present)
    monkeypatch.setattr("accel_sdk.runtime.discovery.device", lambda spec: spec)
    monkeypatch.delenv("ACCEL_DEVICE", raising=False)
    job = Ranks()
    job._local_rank = 1
    specs = None, "x", "x,a=b", "x:0", present[0]
    assert [job.device(spec) for spec in specs] == ["x:1", "x:1", "x:1,a=b", "x:0", present[0]]
    job._local_rank = 2
    assert job.device("x") == "x:0"


def test_what_cannot_be_divided_is_refused(monkeypatch):
    job = Ranks()
    job.size = 2
    monkeypatch.setattr(parallel, "ranks", lambda: job)
    with pytest.raises(accel.UsageError, match="list a loader"):
        accel.DataParallel(parts()[1:])
    with pytest.raises(accel.UsageError, match="no unit is a loss"):
        accel.DataParallel([unit for unit in parts() if unit.name != "loss"])
    with pytest.raises(accel.UsageError, match="holds another DataParallel"):
        accel.DataParallel([accel.DataParallel(parts())])
    constant = units.MeanSquaredError(x=np.ones((1, 1)), targets=np.ones((1, 1)))
    with pytest.raises(accel.UsageError, match="must score what a loader"):
        accel.DataParallel([*parts(), constant])
    loader = units.BatchLoader(data=np.ones((4, 1), np.float32), batch_size=1)
    score = units.Dense(x=loader.y, features=1, name="score")
    with pytest.raises(accel.UsageError, match=r"cannot weight the ranks' shares of score\.y"):
        accel.DataParallel([loader, score, *units.backpropagate([], score)])
