import subprocess
import sys
import types

import ferrax as fx
import ferrax.numpy as jnp


def test_arrays_are_live_while_something_holds_them():
    def marked():
        return sorted(int(x[0]) for x in fx.live_arrays() if x.shape == (1237,))

    local = jnp.full(1237, 1)
    nested = {"pair": (jnp.full(1237, 2), local)}
    holder = types.SimpleNamespace(field=jnp.full(1237, 3))
    assert marked() == [1, 2, 3]
    nested.clear()
    holder.field.delete()
    assert marked() == [1]


def test_importing_makes_no_array():
    script = """if True:
        import ferrax as fx, ferrax.lax, ferrax.nn, ferrax.random, ferrax.scipy.special
        assert fx.live_arrays() == fx.live_arrays("cpu") == []
    """
    subprocess.run([sys.executable, "-c", script], check=True)
