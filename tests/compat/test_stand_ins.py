"""JAX's private names, and the names that only have to import."""

import importlib
import re

import ferrax as fx
import pytest
from ferrax._src.stand_ins import import_only
from test_alias import output


def test_every_row_of_both_tables_imports():
    source = """
        import importlib, sys, jax
        from ferrax._src.stand_ins import import_only, private
        for module, entries in import_only.NAMES.items():
            found = importlib.import_module(module)
            [getattr(found, entry.partition(":")[0]) for entry in entries.split()]
        print("ml_dtypes" in sys.modules)
        for module, sources in private.NAMES.items():
            found = importlib.import_module(module)
            for source in sources.split():
                own, _, entry = source.rpartition("=")
                path, _, name = entry.partition(":")
                home = importlib.import_module(path)
                assert not name or getattr(found, own or name) is getattr(home, name), source
        print("jaxlib" in sys.modules)
    """
    assert output(source, "1").split() == ["False", "False"]


@pytest.mark.parametrize(
    "first",
    ["import jax._src.core", "from jax._src import core", "jax._src.core", "import jax._src.array"],
)
def test_a_private_module_is_reached_in_any_way(first):
    source = f"""
        import jax
        {first}
        from jax._src.core import Primitive
        print(jax._src.core.Tracer is jax.core.Tracer, Primitive is jax.extend.core.Primitive)
        print(hasattr(jax._src.core, "nothing"), hasattr(jax._src, "base"), jax.numpy.ones(()) + 1)
    """
    assert output(source, "1").split() == ["True", "True", "False", "False", "2.0"]


def test_the_registry_of_pytree_nodes_is_live():
    source = """
        import jax
        from jax._src.tree_util import _registry
        class Late: ...
        before = Late in _registry
        jax.tree_util.register_static(Late)
        print(before, all(t in _registry for t in (Late, tuple, list, dict, type(None))))
    """
    assert output(source, "1") == "False True"


def test_an_import_only_name_serves_declarations_and_refuses_use():
    source = """
        import typing, jax, jax.numpy as jnp
        from jax.experimental import hijax, pallas

        class Mine(typing.Generic[typing.AnyStr], hijax.HiPrimitive): ...
        mine, decorated = Mine("name"), hijax.aval_method(jnp.sin)
        print(isinstance(mine, hijax.HiPrimitive), isinstance(1.0, hijax.HiType | None))
        print(jnp.ones(1).dtype == jnp.float8_e3m4, hasattr(pallas, "BlockSpec"))
        for use in ["hijax.HiType(1)", "hijax.HiType.lo_ty", "mine.bind", "decorated(1)",
                    "pallas.BlockSpec", "jnp.ones(1, jnp.float8_e3m4)"]:
            try:
                eval(use)
            except (NotImplementedError, TypeError) as error:
                print(str(error).splitlines()[0].split()[-1].removeprefix("jax.experimental."))
    """
    assert output(source, "1").split() == [
        *("True", "False", "False", "False", "hijax.HiType.", "hijax.HiType.lo_ty."),
        *("hijax.HiPrimitive.bind.", "hijax.aval_method.", "pallas.BlockSpec.", "float8_e3m4."),
    ]


def test_without_the_alias_they_are_absent_and_so_never_count_as_covered():
    for module, entries in import_only.NAMES.items():
        try:
            ours = importlib.import_module(re.sub("^jax", fx.__name__, module))
        except ModuleNotFoundError:
            continue
        assert not [entry for entry in entries.split() if hasattr(ours, entry.partition(":")[0])]


def test_importing_jax_loads_neither_table():
    source = """
        import sys, jax, jax.numpy as jnp
        jax.jit(jnp.sin)(1.0)
        print("ferrax._src.stand_ins" in sys.modules)
    """
    assert output(source, "1") == "False"
