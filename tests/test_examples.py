"""The examples in docstrings and in the manual are run, and so are those of released manuals."""

import ast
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
    # Public functions go by their public module's name, so only the source tells where they are.
    for node in ast.walk(ast.parse(Path(module.__file__).read_text())):
        if isinstance(node, ast.Constant) and ">>> " in str(node.value):
            run(node.value, name, SCOPE | vars(module))


PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if "```pycon" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual(page):
    run(
        "\n".join(re.findall(r"```pycon\n(.*?)```", page.read_text(), re.S)), page.name, dict(SCOPE)
    )


@pytest.mark.parametrize(
    "examples", sorted(ROOT.glob("tests/released/*/manual.txt")), ids=lambda path: path.parent.name
)
def test_a_releases_manual(examples):
    for name, text in re.findall(r"^# (\S+)\n(.*?)(?=^# |\Z)", examples.read_text(), re.S | re.M):
        run(text, name, dict(SCOPE))
