"""Runs the GPU's tests on the emulator, each in a process that finds it in place of the driver."""

import ctypes.util
import re
import subprocess
import sys
from pathlib import Path

import emulation
import pytest

FOLDER = Path(__file__).parent
ADD = """
import emulation, ferrax as fx, ferrax.numpy as jnp
print(jnp.asarray([1, 2], device="cuda") + 1, emulation.calls("nvrtcCompileProgram"))
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments, **changes):
        environment = emulation.environment(tmp_path, **changes)
        options = {"env": environment, "cwd": FOLDER, "text": True, "timeout": 1500}
        done = subprocess.run([sys.executable, *arguments], capture_output=True, **options)
        return done.stdout + done.stderr

    return run


def assert_passes(output, least):
    summary = re.search(r"^(\d+) passed(, \d+ skipped)? in ", output, re.MULTILINE)
    assert summary and int(summary[1]) >= least, output


def test_kernels_compile_with_nvrtc_for_sm_80_and_sm_90_and_agree_with_the_cpu(python):
    script = """
import emulation, pytest
pytest.main(["-q", "--tb=short", "--maxfail=5", "on_gpu_kernels.py"])
print("compiled", *map(emulation.calls, ["cuModuleLoadData", "sm_80", "sm_90"]))
"""
    output = python("-c", script, REAL_NVRTC=emulation.real_nvrtc(), EMULATED_NVRTC_MINOR=4)
    assert_passes(output, 190)
    loaded, *compiled = map(int, re.search(r"^compiled (.*)", output, re.MULTILINE)[1].split())
    assert compiled == [loaded, loaded] and loaded > 190


def test_placement_memory_graphs_and_exchange(python):
    files = "on_gpu_behaviour.py", "on_gpu_exchange.py"
    assert_passes(python("-m", "pytest", "-q", "--tb=short", *files), 60)


def test_binaries_are_kept_on_disk_and_made_again_if_damaged(python, tmp_path):
    assert [python("-c", ADD), python("-c", ADD)] == ["[2 3] 1\n", "[2 3] 0\n"]
    (entry,) = (tmp_path / "cuda").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [python("-c", ADD), python("-c", ADD)] == ["[2 3] 1\n", "[2 3] 0\n"]
    assert python("-c", ADD, EMULATED_NVRTC_MINOR=1) == "[2 3] 1\n"
    assert python("-c", ADD.replace('"cuda"', '"cuda:1"')) == "[2 3] 1\n"
    assert python("-c", ADD, FERRAX_CACHE_DIR=entry) == "[2 3] 1\n"


def test_nvrtc_is_found_in_its_wheel_and_gives_a_cubin(python):
    script = """
import emulation, ferrax as fx, ferrax.numpy as jnp
print((jnp.ones(3) + 1).device, emulation.calls("cubin") > 0)
"""
    output = python("-c", script, FERRAX_CUDA_LIBRARIES=None, FERRAX_DEVICE="cuda")
    assert output == "cuda:0 True\n"


def test_jaxs_platforms_choose_the_default_device(python):
    script = """
import ferrax as fx
for platform in ["", "cpu", "gpu"]:
    fx.config.update("jax_platform_name", platform)
    print(fx.default_backend(), end=" ")
"""
    assert python("-c", script, JAX_PLATFORMS="cuda,cpu") == "gpu cpu gpu "
    assert python("-c", script, JAX_PLATFORMS="cpu", FERRAX_DEVICE="cuda") == "gpu cpu gpu "


def test_nvrtcs_builtins_are_loaded_from_its_own_folder(python, tmp_path):
    (tmp_path / "libnvrtc.so.12").symlink_to(emulation.build() / "libcuda.so")
    builtins = next(emulation.real_nvrtc().parent.glob("libnvrtc-builtins.so.*"))
    (tmp_path / "libnvrtc-builtins.so.12.0").symlink_to(builtins)
    script = f"{ADD}print('libnvrtc-builtins' in open('/proc/self/maps').read())"
    assert python("-c", script, FERRAX_CUDA_LIBRARIES=tmp_path) == "[2 3] 1\nTrue\n"


def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx(python):
    script = ADD.replace('"cuda"', '"cuda:1"').replace("nvrtcCompileProgram", "PTX")
    assert python("-c", script, EMULATED_SECOND_GPU=120) == "[2 3] 1\n"


def test_the_driver_is_not_loaded_unless_a_gpu_is_asked_for(python):
    script = """
import ferrax.numpy as jnp
print((jnp.ones(3) + 1).device, "libcuda" in open("/proc/self/maps").read())
"""
    assert python("-c", script) == "cpu:0 False\n"


def test_the_command_lists_what_it_found(python):
    output = python("-m", "ferrax", "devices", EMULATED_SECOND_GPU=61)
    assert "cuda:0  Emulated GPU, sm_90, 1.0 GiB\n        NVRTC is " in output
    assert "not available: Emulated GPU is sm_61, and ferrax needs sm_70" in output
    assert "libcublas.so.12" in output


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"LD_LIBRARY_PATH": None}, "driver (libcuda.so.1) was not found"),
        ({"EMULATED_DRIVER": 12000}, "supports only CUDA 12.0"),
        ({"EMULATED_GPUS": 0}, "CUDA_VISIBLE_DEVICES"),
        ({"FERRAX_CUDA_LIBRARIES": FOLDER}, 'pip install "ferrax[cuda12]"'),
        ({"FERRAX_CUDA_LIBRARIES": FOLDER, "EMULATED_DRIVER": 13000}, "ferrax[cuda13]"),
    ],
)
def test_what_is_missing_is_named(python, changes, cause):
    if "LD_LIBRARY_PATH" in changes and ctypes.util.find_library("cuda"):
        pytest.skip("this machine has a driver")
    script = """
import ferrax._cli, ferrax._src.base.devices
ferrax._cli.main(["devices"])
ferrax._src.base.devices.get_device("cuda")
"""
    report, error = python("-c", script, **changes).split("Traceback")
    assert cause in report and cause in error.split("RuntimeError: the device cuda:0")[1]
