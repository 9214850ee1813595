"""`ferrax install`: registers this environment's kernel with a Jupyter that is anywhere."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from ferrax._cli.kernelspec import (
    AS_JAX,
    add_resource_options,
    chosen_resources,
    kernel_name,
    write_spec,
)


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
    parser.add_argument("--name", type=kernel_name, help="default: ferrax, or ferrax-jax")
    parser.add_argument("--display-name", help="shown by frontends; default: Python (NAME)")
    add_resource_options(parser)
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


def _install(options: argparse.Namespace) -> None:
    name = options.name or ("ferrax-jax" if options.jax else "ferrax")
    data = options.prefix / "share/jupyter" if options.prefix else _user_data_folder()
    folder = (data / "kernels" / name).resolve()
    alias = AS_JAX if options.jax else {}
    write_spec(folder, alias | chosen_resources(options) | dict(options.env), options.display_name)
    print(f"Installed the kernel {name} in {folder}")
