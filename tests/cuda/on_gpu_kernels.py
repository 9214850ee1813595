"""Every primitive, and every shape of kernel, on cuda:0 beside the CPU."""

import ferrax as fx
import pytest
from kernel_cases import KERNEL_CASES
from oracle import assert_same


def run(name, device):
    function, arguments, _ = KERNEL_CASES[name]
    with fx.enable_x64(), fx.default_device(device):
        return fx.jit(function)(*fx.device_put(list(arguments), device))


@pytest.fixture(scope="module")
def launched(request):
    """All are started before any is read, which lets the emulator compile many at once."""
    outcomes = {}
    for item in request.session.items:
        if item.originalname == "test_agrees_with_the_cpu":
            name = item.callspec.params["name"]
            try:
                outcomes[name] = run(name, "cuda:0")
            except Exception as error:
                outcomes[name] = error
    return outcomes


@pytest.mark.parametrize("name", KERNEL_CASES)
def test_agrees_with_the_cpu(launched, name):
    if isinstance(results := launched.pop(name), Exception):
        raise results
    assert {str(leaf.device) for leaf in fx.tree.leaves(results)} == {"cuda:0"}
    with fx.enable_x64():
        assert_same(results, fx.device_get(run(name, "cpu")), KERNEL_CASES[name][2])
