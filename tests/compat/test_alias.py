"""`import jax` gives ferrax when that is asked for, and only then."""

import json
import os
import subprocess
import sys
import textwrap

import ferrax as fx
import jax
import pytest


def python(source, as_jax=None):
    env = {name: value for name, value in os.environ.items() if name != "FERRAX_AS_JAX"}
    env |= {} if as_jax is None else {"FERRAX_AS_JAX": as_jax}
    command = [sys.executable, "-c", textwrap.dedent(source)]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)


def output(source, as_jax=None):
    result = python(source, as_jax)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_the_variable_works_in_a_script_that_never_names_ferrax():
    assert output("import jax; print(jax.__name__, jax.__version__)", "1") == "ferrax 0.10.2"


@pytest.mark.parametrize("value", [None, "", "0"])
def test_without_the_variable_nothing_is_loaded_or_replaced(value):
    source = """
        import importlib.util, sys
        print("ferrax" in sys.modules)
        import ferrax
        print(importlib.util.find_spec("jax").origin)
    """
    assert output(source, value).splitlines() == ["False", jax.__file__]


def test_the_version_given_is_that_of_the_jax_compared_with():
    assert (fx.version.__version__, fx.version.__version_info__) == (
        jax.__version__,
        jax.__version_info__,
    )


def test_an_unclear_value_is_refused():
    assert "FERRAX_AS_JAX must be 1 or 0" in python("import ferrax", "off").stderr


def test_submodules_are_our_own_objects_under_their_own_names():
    source = """
        import importlib, sys
        import ferrax
        ferrax.alias_jax()
        ferrax.alias_jax()
        for name in ["", ".numpy", ".numpy.linalg", ".nn.initializers", ".scipy.stats.norm",
                     ".experimental.ode", ".example_libraries.stax", ".tree_util"]:
            module = importlib.import_module("jax" + name)
            assert module is importlib.import_module("ferrax" + name), name
            assert module.__name__ == module.__spec__.name == "ferrax" + name
        from jax import grad, numpy as jnp
        print(grad(jnp.sin)(0.0), "jaxlib" in sys.modules)
    """
    assert output(source) == "1.0 False"


def test_what_is_missing_says_so():
    source = """
        import jax
        imports = ["import jax.experimental.mosaic", "from jax._src import xla_metadata"]
        for code in [*imports, "jax.ffi", "jax.numpy.float3"]:
            try:
                exec(code)
            except (ImportError, AttributeError) as error:
                print(type(error).__name__, str(error).splitlines()[0])
    """
    lack = "ferrax stands in for JAX here, and does not have"
    assert output(source, "1").splitlines() == [
        f"ModuleNotFoundError {lack} jax.experimental.mosaic.",
        f"ModuleNotFoundError {lack} jax._src.xla_metadata.",
        f"AttributeError {lack} jax.ffi.",
        f"AttributeError {lack} jax.numpy.float3.",
    ]


@pytest.mark.parametrize(
    ("name", "exists"),
    [
        *((name, True) for name in ["host_count", "host_id", "host_ids", "lib.__version__"]),
        *((name, False) for name in ["tree_map", "config.FLAGS", "lib.xla_bridge", "numpy.trapz"]),
        *((name, False) for name in ["ops.index_add", "core.get_aval", "experimental.enable_x64"]),
    ],
)
def test_an_old_name_exists_only_if_jax_still_has_it(name, exists):
    module, _, attribute = name.rpartition(".")
    for library in (jax, fx):
        holder = getattr(library, module) if module else library
        assert hasattr(holder, attribute) == exists


def test_it_refuses_once_jax_is_imported_and_both_share_the_process():
    with pytest.raises(RuntimeError, match="already imported"):
        fx.alias_jax()
    assert sys.modules["jax"] is jax is not fx
    assert fx.__version__ != jax.__version__
    assert float(jax.numpy.asarray(fx.numpy.ones(2)).sum()) == 2


def test_the_kernel_starts_without_numpy(start_kernel):
    kernel = start_kernel(name="ferrax-jax")
    assert kernel.run("import sys; 'numpy' in sys.modules").result == "False"
    assert kernel.run("import jax.numpy as jnp; jnp.__name__").result == "'ferrax.numpy'"


def test_install_offers_the_kernel(tmp_path):
    command = [sys.executable, "-m", "ferrax", "install", "--jax", "--prefix", tmp_path]
    subprocess.run(command, check=True)
    spec = json.loads((tmp_path / "share/jupyter/kernels/ferrax-jax/kernel.json").read_text())
    assert spec["env"] == {"FERRAX_AS_JAX": "1"}
