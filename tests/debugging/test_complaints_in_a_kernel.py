"""What JAX's users complain of, and the answers, as a notebook shows them."""

import json
import os
import time

import pytest

IMPORTS = "import numpy as np, ferrax as fx, ferrax.numpy as jnp\nfrom ferrax import lax"


@pytest.fixture(scope="module")
def ipykernel(tmp_path_factory):
    from live_kernel import LiveKernel

    live = LiveKernel(tmp_path_factory.mktemp("ipykernel"), name="python3")
    yield live
    live.close()


@pytest.fixture
def ours(kernel):
    kernel.run(f"{IMPORTS}\n%timing off")
    return kernel


@pytest.fixture(params=["ours", "ipykernel"])
def either(request):
    live = request.getfixturevalue(request.param)
    live.run(IMPORTS)
    return live


def notices(cell):
    assert cell.stdout == cell.stderr == ""
    return [line for bundle in cell.displays for line in bundle["text/plain"].splitlines()]


def compiles(kernel, code):
    kernel.run("before = fx.stats()['compiles']")
    assert notices(kernel.run(code)) == []
    return int(kernel.run("fx.stats()['compiles'] - before").result)


def test_the_same_code_compiles_once(ours):
    ours.run("x = jnp.ones(11)")
    define = "@fx.jit\ndef f(v):\n    return jnp.cos(v) * 0.5\nf(x);"
    assert [compiles(ours, define) for _ in range(3)] == [1, 0, 0]
    assert compiles(ours, "for k in range(20): fx.jit(lambda v: jnp.sin(v) * (k / 7))(x)") == 1
    assert compiles(ours, "for k in range(20): lax.scan(lambda c, v: (c - v, c), x[0], x)") == 1


def test_a_weak_type_is_explained(either):
    either.run(
        "f = fx.jit(lambda p: p['<w>'])\nf({'<w>': jnp.asarray(1.)}), f({'<w>': jnp.ones(())})"
    )
    for request in ("f.explain()", "%jit f", "%jit"):
        bundle = either.run(request).bundle
        assert "the weak type of p['<w>']: True -> False" in bundle["text/plain"]
        assert "the weak type of p['&lt;w&gt;']: True → False" in bundle["text/html"]
    assert "p['&lt;w&gt;']: f32[]~" in either.run("f").bundle["text/html"]
    assert either.attempt("%jit np").ename == "UsageError"


def test_twenty_batch_sizes_get_one_notice(either):
    cell = either.run(
        "f = fx.jit(lambda batch: batch.sum())\nfor n in range(20): f(np.ones((n, 2)))"
    )
    (line,) = notices(cell)
    assert "axis 0 of `batch`" in line


def test_an_edited_rate_is_used_at_once_and_explained(either):
    either.run("lr, a, b = 0.5, 1, 1\nf = fx.jit(lambda v: a * b * v * lr)\nv = jnp.ones(1)")
    either.run("for _ in range(1000): f(v)")
    cell = either.run("lr = 0.25\nf(v).tolist()")
    assert (cell.result, notices(cell)) == ("[0.25]", [])
    assert "the value of lr: 0.5 → 0.25" in either.run("f.explain()").bundle["text/html"]
    (line,) = notices(either.run("for lr in range(20): assert f(v) == lr"))
    assert "`lr` keeps changing" in line


def test_one_write_into_a_large_array_is_seen_by_the_next_cell(either):
    either.run("w = np.zeros(1 << 22, 'f4')\nf = fx.jit(lambda: jnp.sum(w))")
    for count in (1, 2, 3):
        either.run(f"for _ in range(30): f()\nw[{count * 100_003}] = 1")
        assert either.run("int(f())").result == str(count)


HELPERS = """
import ferrax as fx
RATE = {0}
def scale(v): return v * {0}
def by_rate(v): return v * RATE
class Model:
    def __call__(self, v): return v * {0}
@fx.jit
def step(v): return v * {0}
"""


@pytest.mark.parametrize("mode", ["2", "2 --full"])
def test_reloaded_helpers_are_traced_again(either, mode):
    name = f"helpers_{len(mode)}"
    file = either.folder / f"{name}.py"
    file.write_text(HELPERS.format(1))
    either.run(
        f"%load_ext autoreload\n%autoreload {mode}\nimport {name} as h\n"
        f"from {name} import Model, by_rate, scale, step\nm = Model()\n"
        "fs = [fx.jit(f) for f in (scale, by_rate, m, lambda v: h.scale(v), lambda v: h.step(v))]\n"
        "fs += [step, fx.jit(lambda v: step(v))]"
    )
    for rate in (1, 2, 3):
        file.write_text(HELPERS.format(rate))
        os.utime(file, (time.time() + 10 * rate,) * 2)
        assert either.run("[int(f(1)) for f in fs]").result == str([rate] * 7)
    for rate in (4, 5):
        file.write_text(f"{HELPERS.format(3).rstrip()[:-1]}{rate}")
        os.utime(file, (time.time() + 10 * rate,) * 2)
        assert either.run("[int(f(1)) for f in fs]").result == str([3] * 4 + [rate] * 3)
    either.run("%autoreload 0")


def test_a_widget_is_read_as_it_stands(either):
    either.run("import ipywidgets\nslider = ipywidgets.IntSlider(1)")
    either.run("f = fx.jit(lambda v: v * slider.value)")
    cell = either.run("[int(f(1)) for slider.value in (1, 1, 2, 2, 2)], f._history.count")
    assert cell.result == "([1, 1, 2, 2, 2], 2)"


def test_an_index_is_clamped_with_notices_in_one_group(either):
    code = "v = jnp.arange(3)\nfor i in range(3, 9): v.at[i].set(0)\nint(v[7])"
    for _ in range(2):
        cell = either.run(code)
        assert (cell.result, len(cell.displays)) == ("2", 1)
        dropped, clamped = notices(cell)
        assert "line 2: index 3 " in dropped
        assert "line 3: index 7 " in clamped
    assert notices(either.run("int(fx.jit(lambda i: v[i])(7))")) == []
    assert notices(either.run(f"%notices off\n{code}")) == []
    either.run("%notices on")


def test_a_long_cell_shows_its_notice_before_it_ends(either):
    running = either.start("import time\njnp.ones(3)[5]\ntime.sleep(60)")
    shown = either.published(
        lambda m: m["msg_type"] == "display_data" and m["parent_header"]["msg_id"] == running
    )
    either.interrupt()
    assert "index 5 " in shown["content"]["data"]["text/plain"]
    assert either.finish(running).ename == "KeyboardInterrupt"


def test_stop_ends_an_endless_loop_and_keeps_its_arguments(ours):
    ours.run(
        "kept, given = jnp.arange(3.), jnp.arange(3.)\n"
        "f = fx.jit(lambda a, b: lax.while_loop(lambda v: v[0] < 1, lambda v: v * a, b), "
        "donate_argnums=1)\nf(kept, kept + 1);"
    )
    running = ours.start("f(kept, given)")
    time.sleep(0.3)
    ours.interrupt()
    assert ours.finish(running).ename == "KeyboardInterrupt"
    assert ours.run("kept.tolist() == given.tolist() == [0, 1, 2]").result == "True"


def test_the_finder_blames_log_and_its_iteration(either):
    either.run("def step(c, v):\n    return c + jnp.log(v), None")
    call = "lax.scan(step, 0., jnp.array([2., 1., -1.]))"
    for code in (f"%%debug_nans\n\n{call}", f"fx.config.update('jax_debug_nans', True)\n\n{call}"):
        cell = either.attempt(code)
        either.run("fx.config.update('jax_debug_nans', False)")
        assert cell.ename == "FloatingPointError"
        loop = f"iteration 2 of the scan loop at Cell In[{cell.content['execution_count']}], line 3"
        for words in ("log, in the forward pass", "line 2: jnp.log(v)", loop, "log(-1.0)"):
            assert words in cell.content["evalue"]
    assert either.run(f"float({call}[0])").result == "nan"


def test_the_finder_blames_sqrt_in_the_backward_pass(ours):
    call = "float(fx.grad(lambda v: jnp.where(v > 0, jnp.sqrt(v), 0.))(-4.))"
    assert ours.run(call).result == "nan"
    assert "sqrt, in the backward pass" in ours.attempt(f"%%debug_nans\n{call}").content["evalue"]
    assert ours.run("%%debug_nans\nz = 1 / jnp.zeros(())\nfloat(z)").result == "inf"
    assert ours.run("%%debug_nans\nz;  # Quiet.").outputs == []
    assert ours.attempt("%%debug_nans --infs\nz + 1").ename == "FloatingPointError"


def test_a_long_sum_is_exact(ours):
    assert ours.run("jnp.ones((20_000_000, 2)).sum(0).tolist()").result == str([2e7, 2e7])


def test_integer_division_never_traps(ours):
    ours.run(
        "f = lambda a, z, low, m: (a // z, a % z, low // m)\nxs = np.int32([7, 0, -2**31, -1])"
    )
    for function in ("f", "fx.jit(f)"):
        cell = ours.run(f"[int(y) for y in {function}(*map(jnp.asarray, xs))]")
        assert cell.result == str([-2, 0, -(2**31)])


def test_a_wide_integer_is_refused(ours):
    cell = ours.attempt("jnp.asarray(np.array([2**40 + 5])).tolist()")
    assert cell.ename == "OverflowError" and "jax_enable_x64" in cell.content["evalue"]


@pytest.mark.parametrize("is_partitionable", [True, False])
def test_both_random_streams(ours, is_partitionable):
    import jax

    with jax.threefry_partitionable(is_partitionable):
        expected = jax.random.bits(jax.random.split(jax.random.key(42))[1], (3,)).tolist()
    cell = ours.run(
        f"fx.config.update('jax_threefry_partitionable', {is_partitionable})\n"
        "bits = fx.random.bits(fx.random.split(fx.random.key(42))[1], (3,)).tolist()\n"
        "fx.config.update('jax_threefry_partitionable', True)\nbits"
    )
    assert cell.result == str(expected)


def test_profile_shows_the_cell_and_writes_a_trace(either):
    cell = either.run(
        "%%profile --trace 'a b.json' --output p\nx = jnp.ones(50)\nint(jnp.tanh(x)[0])"
    )
    (bundle,) = cell.displays
    assert cell.result == "0"
    assert f"Cell In[{cell.content['execution_count']}], line 3" in bundle["text/plain"]
    assert "jnp.tanh(x)" in bundle["text/html"]
    assert not any(part in bundle["text/html"] for part in ("<style", "<svg", ";color:", "var("))
    events = json.loads((either.folder / "a b.json").read_text())["traceEvents"]
    assert len(events) == int(either.run("len(p.events) + 1").result)
    failed = either.attempt("%%profile\njnp.tanh(x)\n1 / 0")
    assert (failed.ename, len(failed.displays)) == ("ZeroDivisionError", 1)
    assert "tanh" in either.run("%profile y = jnp.tanh(x)").displays[0]["text/plain"]
    assert either.attempt("%%profile --what\nx").ename == "UsageError"


def test_progress_is_one_display_that_is_updated(ours):
    running = ours.client.execute(
        "%%progress\nlax.fori_loop(0, 2**31 - 1, lambda i, v: jnp.sin(v), 1.)"
    )
    ours.published(lambda message: message["msg_type"] == "update_display_data")
    ours.interrupt()
    cell = ours.finish(running)
    (first,) = cell.displays
    assert cell.ename == "KeyboardInterrupt"
    assert "of 2,147,483,647 iterations" in first["text/plain"]
