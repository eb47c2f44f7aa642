import pytest


@pytest.fixture(autouse=True)
def _real(gpu):
    if "emulated" in gpu.info.name:
        pytest.skip("it needs a real GPU")
