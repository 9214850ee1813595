import pytest
from several_devices import cpu_devices


@pytest.fixture(scope="module", autouse=True)
def eight_devices():
    """Every test in this folder has eight CPU devices, in ferrax and in JAX."""
    with cpu_devices(8):
        yield
