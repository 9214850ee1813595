"""Building the emulator, and the environment in which ferrax finds it in place of a GPU."""

import ctypes
import functools
import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

SOURCES = Path(__file__).with_name("emulator")
IS_EMULATED = "EMULATOR" in os.environ


@functools.cache
def build():
    """The folder with the three libraries. It is kept, with the kernels that g++ has compiled."""
    contents = b"".join(path.read_bytes() for path in sorted(SOURCES.iterdir()))
    folder = SOURCES.parents[2] / "build" / f"emulator-{hashlib.sha256(contents).hexdigest()[:12]}"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        options = "-std=c++17 -O1 -fPIC -shared -fvisibility=hidden -Wl,-soname,libcuda.so"
        output = ["-o", draft / "libcuda.so", "-ldl"]
        subprocess.run(["g++", *options.split(), SOURCES / "emulator.cpp", *output], check=True)
        shutil.copy(SOURCES / "device.h", draft)
        for name in ("libnvrtc.so.12", "libcublas.so.12"):
            (draft / name).symlink_to("libcuda.so")
        draft.rename(folder)
    return folder


def real_nvrtc():
    files = importlib.metadata.files("nvidia-cuda-nvrtc-cu12")
    return next(file.locate() for file in files if file.name == "libnvrtc.so.12")


def environment(cache, **changes):
    """For a process with two emulated GPUs. A variable that is given as None is left out."""
    variables = os.environ | {
        "EMULATOR": build() / "libcuda.so",
        "LD_LIBRARY_PATH": f"{build()}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"),
        "FERRAX_CUDA_LIBRARIES": build(),
        "FERRAX_CACHE_DIR": cache,
        **changes,
    }
    return {name: str(value) for name, value in variables.items() if value is not None}


@functools.cache
def driver():
    return ctypes.CDLL(os.environ.get("EMULATOR", "libcuda.so.1"))


def calls(name):
    """How often the emulator has had this call."""
    return driver().emulator_count(name.encode())


def fail_next(name, status):
    driver().emulator_fail_next(name.encode(), status)
