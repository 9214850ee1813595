"""Kernelspecs that name this interpreter by its absolute path, and the resources they grant."""

import argparse
import json
import re
import shutil
import sys
from importlib import metadata
from pathlib import Path
from typing import NamedTuple


class Resource(NamedTuple):
    variable: str
    pattern: str
    example: str

    def check(self, text: str) -> str:
        if not re.fullmatch(self.pattern, text, re.IGNORECASE):
            raise argparse.ArgumentTypeError(f"expected {self.example}, but got {text!r}")
        return text


AS_JAX = {"FERRAX_AS_JAX": "1"}
RESOURCES = {
    "device": Resource("FERRAX_DEVICE", r"(cpu|gpu|cuda)(:\d+)?", "a device, as in cpu or cuda:1"),
    "threads": Resource(
        "FERRAX_NUM_THREADS",
        r"[1-9]\d{0,2}|10[01]\d|102[0-4]",
        "a number of threads, from 1 to 1024",
    ),
    "memory": Resource(
        "FERRAX_MEMORY_LIMIT", r"(?=.*[1-9])\d+(\.\d+)? ?[kmgt]i?b?", "a limit, as in 4GB or 512MiB"
    ),
}


def kernel_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} must start with a letter or digit, and hold only those, '.', '_' and '-'"
        )
    return text.lower()


def add_resource_options(parser: argparse.ArgumentParser) -> None:
    for name, resource in RESOURCES.items():
        parser.add_argument(f"--{name}", type=resource.check, help=resource.example)


def chosen_resources(options: argparse.Namespace) -> dict[str, str]:
    chosen = ((resource, getattr(options, name)) for name, resource in RESOURCES.items())
    return {resource.variable: value for resource, value in chosen if value is not None}


def write_spec(folder: Path, environment: dict[str, str], display_name: str | None = None) -> None:
    spec = {
        "argv": [sys.executable, "-m", "ferrax.kernel", "-f", "{connection_file}"],
        "display_name": display_name or f"Python ({folder.name})",
        "language": "python",
        "env": environment,
        "metadata": {"debugger": False},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.json").write_text(json.dumps(spec, indent=2) + "\n")
    for file in metadata.files("ferrax") or []:
        logo = Path(file.locate()).resolve() if file.match("kernels/ferrax/logo-*") else None
        if logo and logo.is_file() and logo.parent != folder:
            shutil.copyfile(logo, folder / logo.name)
