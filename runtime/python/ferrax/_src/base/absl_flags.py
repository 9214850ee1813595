"""Options as absl's command-line flags, such as `--jax_enable_x64`. absl loads on first use."""

import functools
import importlib
import itertools
import sys

from ferrax._src.base import settings


@functools.cache
def _define_flags() -> list[str]:
    flags = importlib.import_module("absl.flags")
    definers = {bool: flags.DEFINE_bool, int: flags.DEFINE_integer, float: flags.DEFINE_float}
    # The real JAX may share the process, and have defined its own.
    options = {
        name: x for name, x in settings.attribute("values").items() if name not in flags.FLAGS
    }
    for name, value in options.items():
        definers.get(type(value), flags.DEFINE_string)(name, None, "An option of ferrax.config.")
    importlib.import_module("absl.app").call_after_init(functools.partial(_apply, [*options]))
    return [*options]


def _apply(names: list[str]) -> None:
    parsed = importlib.import_module("absl.flags").FLAGS
    for name in names:
        if parsed[name].present:
            settings.update(name, parsed[name].value)


def config_with_absl() -> None:
    """Give each option a flag, which sets it once `absl.app.run` has read the command line."""
    _define_flags()


def parse_flags_with_absl() -> None:
    """As `config_with_absl`, and set the options from the command line now."""
    names = _define_flags()
    arguments = itertools.takewhile(lambda argument: argument != "--", sys.argv[1:])
    ours = [
        a for a in arguments if a.startswith(("--jax_", "--nojax_", "--ferrax_", "--noferrax_"))
    ]
    importlib.import_module("absl.flags").FLAGS(["", *ours], known_only=True)
    _apply(names)
