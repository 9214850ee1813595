"""Which devices were found, and why anything cannot be used."""

import textwrap

from ferrax import _core
from ferrax._src.base.devices import show_packages


def gpus() -> list[tuple[str, str]]:
    show_packages()
    try:
        (major, minor), cards = _core.survey_gpus()
    except RuntimeError as error:
        return [("cuda", f"not available: {error}")]
    rows = [("driver", f"supports CUDA {major}.{minor}")]
    for index, (name, architecture, size, (found, nvrtc)) in enumerate(cards):
        state = f"NVRTC is {nvrtc}" if found else f"not available: {nvrtc}"
        card = f"{name}, sm_{architecture}, {size / 2**30:.1f} GiB"
        rows.append((f"cuda:{index}", f"{card}\n{state}"))
    found, blas = _core.find_blas()
    return [*rows, ("cuBLAS", blas if found else f"matrix products will fail: {blas}")]


def report() -> str:
    """One entry for each device, and for each of NVIDIA's libraries."""
    rows = [("cpu:0", "available"), *gpus()]
    return "\n".join(f"{name:8}{textwrap.indent(text, ' ' * 8).lstrip()}" for name, text in rows)
