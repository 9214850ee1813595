"""The examples in docstrings and in the manual are run."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import ferrax as fx
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
SCOPE = {"fx": fx, "jnp": fx.numpy, "lax": fx.lax, "np": np}


def documented_modules():
    package = Path(fx.__file__).parent
    for info in pkgutil.walk_packages([str(package)], "ferrax."):
        stem = package.parent.joinpath(*info.name.split("."))
        source = stem / "__init__.py" if info.ispkg else stem.with_suffix(".py")
        if source.exists() and ">>> " in source.read_text():
            yield info.name


def run(text, name, scope):
    test = doctest.DocTestParser().get_doctest(text, scope, name, name, 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed == 0


@pytest.mark.parametrize("name", ["ferrax", *documented_modules()])
def test_docstrings(name):
    module = importlib.import_module(name)

    def is_own(x):
        # A class may go by its public name, but its methods tell where it was written.
        parts = [x, *vars(x).values()] if isinstance(x, type) else [x]
        return any(getattr(part, "__module__", None) == name for part in parts)

    own = list(filter(is_own, vars(module).values()))
    members = [member for x in own if isinstance(x, type) for member in vars(x).values()]
    # A method that is borrowed from another module is run there, where its name is in scope.
    own += [member for member in members if getattr(member, "__module__", name) == name]
    for text in {x.__doc__ for x in [module, *own] if isinstance(x.__doc__, str)}:
        run(text, name, SCOPE | vars(module))


PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if "```pycon" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual(page):
    run(
        "\n".join(re.findall(r"```pycon\n(.*?)```", page.read_text(), re.S)), page.name, dict(SCOPE)
    )
