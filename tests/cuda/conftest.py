"""These tests need a CUDA driver: a real one, or the one that emulator/run.py supplies."""

import pytest

import accel_sdk as accel


@pytest.fixture(scope="session")
def gpu():
    return accel.device("cuda:0")
