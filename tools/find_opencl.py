"""Gets `make setup` an OpenCL driver if the system has none, or says how to get one."""

import subprocess
import sys

SELF_TEST = """
import numpy as np
import accel_sdk as accel

device = accel.device("opencl")
target = device.empty(5, np.float32)
accel.copy(device.array(np.arange(5, dtype=np.int32))[::-1], target)
assert target.numpy().tolist() == [4, 3, 2, 1, 0]
"""
ANY_DEVICE = "import accel_sdk; accel_sdk.device('opencl')"
ADVICE = """\
No working OpenCL driver was found, so OpenCL will not be tested. To get one, install your GPU
vendor's, or for the CPU `apt install pocl-opencl-icd` or conda-forge's `pocl`."""


def succeeds(*arguments: str) -> bool:
    try:
        done = subprocess.run([sys.executable, *arguments], capture_output=True, timeout=600)
    except subprocess.TimeoutExpired:
        return False
    return done.returncode == 0


def main() -> None:
    if succeeds("-c", ANY_DEVICE):
        return  # whether the system's driver computes correctly is for `accel conform` to say
    print("The system has no OpenCL driver: trying the one in PoCL's wheel.", flush=True)
    wheel = ("--only-binary", "pocl-binary-distribution", "-c", "constraints.txt")
    if succeeds("-m", "pip", "install", *wheel, "-e", "plugins/opencl[pocl]"):
        if succeeds("-c", SELF_TEST):
            return
        print("It fails its self-test on this machine.")
        succeeds("-m", "pip", "uninstall", "--yes", "pocl-binary-distribution")
    else:
        print("There is no such wheel for this machine.")
    print(ADVICE)


if __name__ == "__main__":
    main()
