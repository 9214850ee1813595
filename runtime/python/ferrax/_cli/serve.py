"""`ferrax serve`: Jupyter Server, with ferrax as its default kernel."""

import argparse
import os
import secrets
import sys
from pathlib import Path
from typing import Any

from ferrax._cli.kernelspec import (
    AS_JAX,
    RESOURCES,
    add_resource_options,
    chosen_resources,
    kernel_name,
    write_spec,
)
from ferrax._cli.private_sockets import private_folder, use_sockets_in


def _kernel(text: str) -> tuple[str, dict[str, str]]:
    name, *settings = text.split(",")
    environment: dict[str, str] = {}
    for key, _, value in (setting.partition("=") for setting in settings):
        if (key, value) == ("jax", ""):
            environment |= AS_JAX
        elif key in RESOURCES:
            environment[RESOURCES[key].variable] = RESOURCES[key].check(value)
        else:
            raise argparse.ArgumentTypeError(
                f"a kernel takes jax, {'=, '.join(RESOURCES)}=, not {key!r}"
            )
    return kernel_name(name), environment


def add_parser(subparsers: Any) -> None:
    summary = "start Jupyter Server, for JupyterLab or VS Code to connect to"
    parser = subparsers.add_parser("serve", help=summary, description=summary, allow_abbrev=False)
    parser.add_argument("--ip", default="127.0.0.1", help="default: only this machine")
    parser.add_argument("--port", type=int, help="default: the first free one from 8888")
    parser.add_argument("--root", type=Path, default=Path(), help="the folder to serve")
    parser.add_argument("--no-token", action="store_true", help="let anyone who connects run code")
    add_resource_options(parser)
    parser.add_argument(
        "--kernel",
        type=_kernel,
        action="append",
        default=[],
        metavar="NAME[,SETTING...]",
        help="offer a kernel with resources of its own, as in big,device=cuda:1,memory=32GB,jax",
    )
    parser.add_argument("jupyter", nargs="*", help="after --, any options of Jupyter Server's")
    parser.set_defaults(run=_serve)


def _arguments(options: argparse.Namespace) -> list[str]:
    """Jupyter's command line outranks its files, which therefore cannot open the server wider."""
    token = "" if options.no_token else os.environ.get("JUPYTER_TOKEN") or secrets.token_hex(24)
    settings = {
        "ServerApp.ip": options.ip,
        "ServerApp.root_dir": options.root,
        "ServerApp.open_browser": False,
        "IdentityProvider.token": token,
        "MappingKernelManager.default_kernel_name": "ferrax",
    }
    if options.port is not None:
        settings |= {"ServerApp.port": options.port, "ServerApp.port_retries": 0}
    return [*(f"--{name}={value}" for name, value in settings.items()), *options.jupyter]


def _serve(options: argparse.Namespace) -> None:
    try:
        from jupyter_server.serverapp import ServerApp
    except ImportError:
        sys.exit('ferrax: serve needs Jupyter Server.\nFix: pip install "ferrax[server]".')

    with private_folder() as folder:
        specs = Path(folder, "kernels")
        for name, own in {"ferrax": {}, "ferrax-jax": AS_JAX, **dict(options.kernel)}.items():
            write_spec(specs / name, chosen_resources(options) | own)
        server: Any = ServerApp.instance()
        # That page would hold the token, and all users could read it.
        server.no_browser_open_file = True
        server.initialize(_arguments(options))
        server.kernel_spec_manager.kernel_dirs.insert(0, str(specs))
        if server.cli_config.KernelManager.get("transport") != "tcp":
            use_sockets_in(folder, server.kernel_manager)
        server.io_loop.add_callback(_announce, server)
        server.start()


def _announce(server: Any) -> None:
    token = server.identity_provider.token
    query = f"?token={token}" if token else ""
    print(f"VS Code:    {server.connection_url}{query}", flush=True)
    if "jupyterlab" in server.extension_manager.extensions:
        print(f"JupyterLab: {server.connection_url}lab{query}", flush=True)
    else:
        print("JupyterLab: pip install jupyterlab here, and start the server again", flush=True)
