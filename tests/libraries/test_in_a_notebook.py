"""In the ferrax-jax kernel, programs that use libraries still explain themselves, and stop."""

import html
import re
import time

import pytest
from live_kernel import LiveKernel

SETUP = """
import os; os.environ["KERAS_BACKEND"] = "jax"
import diffrax, equinox as eqx, ferrax as fx, flax.linen as nn, jax, jax.numpy as jnp
import numpy as np, optax
from flax import nnx
key, X = jax.random.key(0), jnp.ones((4, 3))
def solve(field, end=1.0, **options):
    term = diffrax.ODETerm(field)
    return diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, end, 0.125, jnp.ones(2), **options).ys
"""
MODEL = """
class Net(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Linear(3, 8, rngs=rngs)
        self.last = nnx.Linear(8, 2, rngs=rngs)
    def __call__(self, x):
        hidden = self.first(x)
        return self.last(activation(hidden))
def activation(x):
    return x
net = Net(nnx.Rngs(0))
"""


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    live = LiveKernel(tmp_path_factory.mktemp("kernel"), name="ferrax-jax")
    live.run(SETUP)
    yield live
    live.close()


def cell_name(cell):
    return f"Cell In[{cell.content['execution_count']}]"


def traceback_of(cell):
    return re.sub(r"\x1b\[[\d;]*m", "", "\n".join(cell.content["traceback"]))


def results(cell):
    return [content["data"] for content in cell.contents("execute_result")]


def notices(cell):
    return [x["text/plain"] for x in cell.displays if x["text/plain"].startswith("notice")]


def words(markup):
    """Those of a table's rows, without what they open on."""
    markup = re.sub("</summary>.*?</details>", " ", markup, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def test_a_traceback_ends_at_the_users_call_of_a_layer(shell):
    shell.run(MODEL)
    text = traceback_of(shell.attempt("nnx.jit(lambda net, x: net(x))(net, jnp.ones((4, 5)))"))
    assert "site-packages" not in text
    assert re.findall(r"-> \d+ +(.*)", text)[-1] == "hidden = self.first(x)"


def test_the_nan_finder_names_the_line_in_a_model(shell):
    shell.run(MODEL)
    where = cell_name(shell.run("def activation(x):\n    return jnp.log(x - 9)"))
    cell = shell.attempt("%%debug_nans\nnnx.jit(nnx.grad(lambda net: net(X).sum()))(net)")
    assert f"at {where}, line 2: jnp.log(x - 9)" in cell.content["evalue"]
    assert "site-packages" not in traceback_of(cell)


@pytest.mark.parametrize("options", ["", "stepsize_controller=diffrax.PIDController(1e-3, 1e-6)"])
def test_the_nan_finder_names_the_line_in_a_vector_field(shell, options):
    where = cell_name(shell.run("def drain(t, y, args):\n    return -jnp.sqrt(y)"))
    cell = shell.attempt(f"%%debug_nans\nsolve(drain, 5.0, {options})")
    assert cell.ename == "FloatingPointError"
    assert f"at {where}, line 2: jnp.sqrt(y)" in cell.content["evalue"]
    assert not notices(shell.run(f"%%debug_nans\nsolve(drain, 0.5, {options});"))


@pytest.mark.parametrize(
    "call",
    [
        "forward = nnx.jit(lambda net: net(X))\ncall = lambda: forward(net)",
        "graph, state = nnx.split(net)\nforward = jax.jit(lambda s: nnx.merge(graph, s)(X))\n"
        "call = lambda: forward(state)",
        "class Act(eqx.Module):\n def __call__(self, x, key=None): return self.apply(x)\n"
        " def apply(self, x): return activation(x)\n"
        "forward = eqx.filter_jit(eqx.nn.Sequential([Act()]))\ncall = lambda: forward(X)",
        "class Act(nn.Module):\n def __call__(self, x): return activation(x)\n"
        "forward = jax.jit(nn.Sequential([Act()]).apply)\ncall = lambda: forward({}, X)",
        "field = lambda t, y, args: activation(jnp.ones(2))\ncall = lambda: solve(field) - 1",
    ],
    ids=["nnx", "merged", "equinox", "linen", "diffrax"],
)
def test_a_redefined_helper_is_seen_through_a_library(shell, call):
    shell.run(f"{MODEL}\n{call}\nbefore, traces = call(), fx.stats().traces")
    assert shell.run("call(); fx.stats().traces - traces").result == "0"
    shell.run("def activation(x): return 3 * x")
    shell.run("np.testing.assert_allclose(call(), 3 * before, rtol=1e-5)")


def test_retraces_are_explained_through_a_librarys_jit(shell):
    cell = shell.run(
        "@eqx.filter_jit\ndef scaled(x, rate): return x * rate\n"
        "for step in range(12): scaled(X, step / 2)"
    )
    (notice,) = notices(cell)
    assert re.search(r"`scaled` was traced \d+ times: a Python number", notice)
    assert f"Trace 12, at {cell_name(cell)}, line 3" in shell.run("%jit scaled").result
    shell.run("total = nnx.jit(lambda x: x.sum()); total(X), total(X[0])")
    assert "(4, 3) -> (3,)" in shell.run("%jit total").result


def test_a_solve_is_timed_and_profiled_at_the_users_lines(shell):
    cell = shell.run("%%time\nsolve(lambda t, y, args: -jnp.tanh(y));")
    assert "Wall time" in cell.stdout and not notices(cell) and not cell.stderr
    cell = shell.run("%%profile\nsolve(lambda t, y, args: -jnp.tanh(y));")
    text = " ".join(x["text/plain"] for x in (*cell.displays, *results(cell)))
    assert "Cell In[1], line" in text and ".py" not in text


@pytest.mark.parametrize(
    ("code", "row", "count"),
    [
        ("net", ".first.kernel.value (3, 8) float32 24 96 B", 50),
        ("nnx.state(net)", "['last']['bias'].value (2,) float32 2 8 B", 50),
        ("nnx.Optimizer(net, optax.sgd(1, 0.9), wrt=nnx.Param)", "(8, 2) float32 16 64 B", 51),
        ("eqx.nn.MLP(3, 2, 8, 1, key=key)", ".layers[0].weight (8, 3) float32 24 96 B", 50),
        ("nn.Dense(8).init(key, X)", "['params']['kernel'] (3, 8) float32 24 96 B", 32),
        (
            "from flax.training.train_state import TrainState\n"
            "TrainState.create(apply_fn=None, params={'w': X}, tx=optax.adam(1))",
            ".opt_state[0].mu['w'] (4, 3) float32 12 48 B",
            37,
        ),
    ],
)
def test_a_model_is_a_table_of_its_parameters(shell, code, row, count):
    text = words(shell.run(f"{MODEL}\n{code}").bundle["text/html"])
    assert row in text and f"· {count} elements" in text and "._" not in text


def test_a_librarys_own_displays_still_work(shell):
    shell.run(MODEL)
    assert "Linear" in shell.run("print(net)").stdout
    shown = shell.run("nnx.display(net)")
    assert "treescope" in shown.displays[0]["text/html"] and not shown.stderr


def stop(shell, code, has_begun=lambda: time.sleep(0.5)):
    running = shell.start(code)
    has_begun()
    shell.interrupt()
    cell = shell.finish(running)
    assert cell.ename == "KeyboardInterrupt", traceback_of(cell)
    return cell


@pytest.mark.parametrize("meter", ["NoProgressMeter", "TqdmProgressMeter"])
def test_stop_ends_a_solve(shell, meter):
    shell.run(
        "field = lambda t, y, args: jnp.stack([y[1], -y[0]])\n"
        f"meter, steps = diffrax.{meter}(), diffrax.PIDController(1e-6, 1e-6, dtmax=0.01)\n"
        "spin = lambda end: solve(field, jnp.asarray(end), max_steps=None, progress_meter=meter,"
        " stepsize_controller=steps)\nbefore = spin(1.0)"
    )
    stop(shell, "spin(1e30)")
    assert shell.run("bool((spin(1.0) == before).all())").result == "True"


@pytest.mark.parametrize(
    "options",
    ["progress_bar=False", "progress_bar=True", "num_chains=2, chain_method='vectorized'"],
)
def test_stop_ends_a_numpyro_sampler(shell, options):
    shell.run(
        "import numpyro, numpyro.distributions as dist\nfrom numpyro.infer import MCMC, NUTS\n"
        "def model(): numpyro.sample('x', dist.Normal(jnp.zeros(50)))\n"
        "def sample(warmup):\n"
        f"    sampler = MCMC(NUTS(model), num_warmup=warmup, num_samples=5, {options})\n"
        "    sampler.run(key)\n"
        "    return sampler.get_samples()['x']\n"
        "before = sample(5)"
    )
    stop(shell, "sample(10**9)", lambda: time.sleep(2))
    assert shell.run("numpyro.primitives._PYRO_STACK").result == "[]"
    assert shell.run("bool((sample(5) == before).all())").result == "True"


def test_stop_ends_a_blackjax_sampler_that_calls_back(shell):
    shell.run(
        "import blackjax\nfrom tqdm import tqdm\n"
        "nuts = blackjax.nuts(lambda x: -(x**2).sum() / 2, 0.1, jnp.ones(2))\n"
        "@jax.jit\ndef chain(count):\n"
        "    def advance(step, state):\n"
        "        jax.debug.callback(lambda _: bar.update(), step)\n"
        "        return nuts.step(jax.random.fold_in(key, step), state)[0]\n"
        "    return jax.lax.fori_loop(0, count, advance, nuts.init(jnp.ones(2))).position\n"
        "bar = tqdm(); before = chain(5)"
    )
    stop(shell, "chain(10**9)")
    assert shell.run("bar.close(); bool((chain(5) == before).all()), bar.n > 5").result == (
        "(True, True)"
    )


# The worst moment: the old state is gone, and the library has yet to store the new.
STOPPING = """
import signal
def stopping(function, at):
    calls = []
    def call(*args, **kwargs):
        results = function(*args, **kwargs)
        calls.append(None)
        if len(calls) == at:
            signal.raise_signal(signal.SIGINT)
        return results
    return call
"""


def test_stop_keeps_an_nnx_model_that_is_donated(shell):
    shell.run(
        f"{MODEL}{STOPPING}\noptimizer = nnx.Optimizer(net, optax.adam(1e-3), wrt=nnx.Param)\n"
        "@nnx.jit(donate_argnums=(0, 1))\ndef step(net, optimizer):\n"
        "    optimizer.update(net, nnx.grad(lambda net: (net(X) ** 2).sum())(net))\n"
        "step.jitted_fn = stopping(step.jitted_fn, 5)"
    )
    assert shell.attempt("while True: step(net, optimizer)").ename == "KeyboardInterrupt"
    counts = "int(optimizer.step[...]), int(optimizer.opt_state[0].count[...])"
    assert shell.run(f"step(net, optimizer); {counts}").result == "(6, 6)"


def test_stop_keeps_a_keras_model(shell):
    shell.run(
        f"{STOPPING}\nimport keras\nrows = np.ones((16, 3), 'float32')\n"
        "model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])\n"
        "model.compile('adam', 'mse')\n"
        "fit = lambda epochs: model.fit(rows, rows, batch_size=2, epochs=epochs, verbose=0)\n"
        "fit(1)\ntraces = fx.stats().traces\n"
        "model.train_function = stopping(model.train_function, 5)"
    )
    assert shell.attempt("fit(10**9)").ename == "KeyboardInterrupt"
    after = "fit(1); int(model.optimizer.iterations), fx.stats().traces - traces"
    assert shell.run(after).result == f"({8 + 5 + 8}, 0)"
