"""The `ferrax` command. Each subcommand has a parser that sets `run`."""

import argparse
import sys
from collections.abc import Sequence

from ferrax._cli import install, serve
from ferrax._src.base import device_report


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="ferrax")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    devices = subparsers.add_parser("devices", help="list the devices, and why any cannot be used")
    devices.set_defaults(run=lambda _: print(device_report.report()))
    install.add_parser(subparsers)
    serve.add_parser(subparsers)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except OSError as error:
        sys.exit(f"ferrax: {error}")
