"""What holds the layers together, beyond the contracts that `lint-imports` checks."""

import ast
import graphlib
import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import ferrax as fx
import ferrax.numpy as jnp
import grimp
import pytest
from ferrax._src import hooks

PACKAGE = Path(fx.__file__).parent


def run(script):
    subprocess.run([sys.executable, "-c", inspect.cleandoc(script)], check=True)


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("ferrax", cache_dir=None)


def test_no_package_and_its_modules_import_each_other(graph):
    # The contract looks for circles among siblings only.
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    # The extension is no source file, so to import it counts as importing the package.
    imports["ferrax"].discard("ferrax")
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) == len(imports)


def test_the_layers_take_only_the_extension_from_the_top_package(graph):
    for name in graph.find_descendants("ferrax._src"):
        for details in graph.get_import_details(importer=name, imported="ferrax"):
            assert details["line_contents"] == "from ferrax import _core", name


def test_something_stands_behind_every_hook():
    tree = ast.parse(Path(hooks.__file__).read_text())
    declared = {x.target.id for x in ast.walk(tree) if isinstance(x, ast.AnnAssign)}
    for name in {name for name in declared if not name.startswith("_")} | set(hooks._entries):
        assert callable(hook := getattr(hooks, name)) or inspect.ismodule(hook)


def test_importing_the_package_loads_next_to_nothing():
    run("""
        import sys, ferrax as fx
        assert not hasattr(fx, "_repr_html_") and "numpy" not in sys.modules
        assert fx.jit(lambda x: x + 1)(1) == 2
        rare = ("ferrax._src.io", "ferrax._src.notebook.d", "ferrax._src.linalg", "ferrax.lax")
        assert not [name for name in sys.modules if name.startswith(rare)]
    """)


def test_the_class_is_whole_before_any_array_exists():
    run("import ferrax as fx; fx.Array.sum, fx.Array.at, fx.Array.__matmul__, fx.Array.__array__")
    run("from ferrax.core import ShapedArray; assert ShapedArray((2,), 'int8').sharding.spec")


def test_patches_outlast_the_loading_of_other_names():
    run("""
        import ferrax as fx, ferrax.numpy as jnp
        from ferrax import lax
        patched = [(fx, "grad"), (fx, "pmap"), (jnp, "einsum"), (jnp, "sum"), (lax, "sort")]
        for module, name in patched:
            setattr(module, name, print)
        for module, name in patched:
            assert not hasattr(module, "absent") and name in dir(module)
            assert getattr(module, name) is print
    """)


def test_a_patch_does_not_reach_the_librarys_own_code(monkeypatch):
    monkeypatch.setattr(jnp, "exp", None)
    assert fx.nn.softmax(jnp.zeros(4))[0] == 0.25


@pytest.mark.parametrize("name", ["ferrax", "ferrax.numpy", "ferrax.lax", "ferrax.scipy"])
def test_an_absent_name_is_an_attribute_error(name):
    with pytest.raises(AttributeError, match=f"'{name}' has no attribute 'absent'"):
        _ = importlib.import_module(name).absent
