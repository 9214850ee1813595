"""`ferrax install`: a kernelspec that names this interpreter by its absolute path."""

import argparse
import json
import os
import re
import shutil
import sys
from importlib import metadata
from pathlib import Path
from typing import Any


def _kernel_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} must start with a letter or digit, and hold only those, '.', '_' and '-'"
        )
    return text.lower()


def add_parser(subparsers: Any) -> None:
    summary = "register this environment's kernel with Jupyter"
    parser = subparsers.add_parser("install", help=summary, description=summary)
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--user", action="store_true", help="for this user (the default)")
    place.add_argument(
        "--sys-prefix",
        dest="prefix",
        action="store_const",
        const=Path(sys.prefix),
        help="for Jupyter in this environment",
    )
    place.add_argument("--prefix", type=Path, help="for Jupyter in the environment at PREFIX")
    parser.add_argument(
        "--jax", action="store_true", help="a kernel in which `import jax` gives ferrax"
    )
    parser.add_argument("--name", type=_kernel_name, help="default: ferrax, or ferrax-jax")
    parser.add_argument("--display-name", help="shown by frontends; default: Python (NAME)")
    parser.add_argument(
        "--env",
        nargs=2,
        action="append",
        default=[],
        metavar=("VARIABLE", "VALUE"),
        help="set a variable in the kernel's environment; may be repeated",
    )
    parser.set_defaults(run=_install)


def _user_data_folder() -> Path:
    try:
        from jupyter_core.paths import jupyter_data_dir
    except ImportError:
        # Jupyter itself is often in another environment.
        if folder := os.environ.get("JUPYTER_DATA_DIR"):
            return Path(folder)
        if sys.platform == "darwin":
            return Path.home() / "Library/Jupyter"
        return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "jupyter"
    return Path(jupyter_data_dir())


def _logos() -> list[Path]:
    files = metadata.files("ferrax") or []
    paths = [Path(file.locate()) for file in files if file.match("kernels/ferrax/logo-*")]
    return [path.resolve() for path in paths if path.is_file()]


def _install(options: argparse.Namespace) -> None:
    name = options.name or ("ferrax-jax" if options.jax else "ferrax")
    data = options.prefix / "share/jupyter" if options.prefix else _user_data_folder()
    folder = (data / "kernels" / name).resolve()
    spec = {
        "argv": [sys.executable, "-m", "ferrax.kernel", "-f", "{connection_file}"],
        "display_name": options.display_name or f"Python ({name})",
        "language": "python",
        "env": ({"FERRAX_AS_JAX": "1"} if options.jax else {}) | dict(options.env),
        "metadata": {"debugger": False},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.json").write_text(json.dumps(spec, indent=2) + "\n")
    for logo in _logos():
        if logo.parent != folder:
            shutil.copyfile(logo, folder / logo.name)
    print(f"Installed the kernel {name} in {folder}")
