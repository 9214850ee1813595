"""The `ferrax` command. Each subcommand is a function that adds its parser and sets `run`."""

import argparse
import sys
from collections.abc import Sequence

from ferrax import _device_report, _install, _serve

_SUBCOMMANDS = [_device_report.add_parser, _install.add_parser, _serve.add_parser]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="ferrax")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for add_parser in _SUBCOMMANDS:
        add_parser(subparsers)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except OSError as error:
        sys.exit(f"ferrax: {error}")
