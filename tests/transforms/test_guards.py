"""`jit(f)` gives what `f` gives, whatever changes between calls, and traces only when it must."""

import copy
import dataclasses
import gc
import importlib
import pickle
import queue
import sys
import threading
import weakref

import cloudpickle
import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from outside_values import CHANGED, CUSTOM, LAYER, MODEL, NARROWED, UNCHANGED, WRITERS, script

X = jnp.arange(1.0, 4.0)


def shown(tree):
    return [(jnp.asarray(x).dtype, repr(np.float32(x).round(4))) for x in fx.tree.leaves(tree)]


def traces_of(call):
    before = fx.stats().traces
    call()
    return fx.stats().traces - before


def narrowed(function):
    """A jitted function whose first trace guards only the code that runs."""
    jitted = fx.jit(function)
    jitted._watcher._is_doubted = True
    return jitted


@pytest.mark.parametrize("jit", [fx.jit, narrowed])
@pytest.mark.parametrize(("source", "change", "named"), CHANGED, ids=range(len(CHANGED)))
def test_a_change_is_seen_and_named(jit, source, change, named):
    names = script(source)
    f = jit(names["f"])
    before = shown(f(X))
    assert traces_of(lambda: f(X)) == 0
    exec(change, names)
    assert before != shown(f(X)) == shown(names["f"](X))
    assert traces_of(lambda: f(X)) == 0
    assert named in f.explain().partition("because of")[2]
    assert f._cache_size() == 1


@pytest.mark.parametrize(("source", "change"), UNCHANGED, ids=range(len(UNCHANGED)))
def test_an_unrelated_change_traces_nothing(source, change):
    names = script(source)
    f = fx.jit(names["f"])
    f(X)
    exec(change, names)
    assert traces_of(lambda: (f(X), f(X))) == 0
    assert shown(f(X)) == shown(names["f"](X))


@pytest.mark.parametrize(("source", "change"), NARROWED, ids=range(len(NARROWED)))
def test_a_value_that_is_not_really_read_soon_stops_tracing(source, change):
    names = script(f"{source}\nrate = 1; whole = lambda v: fx.tree.map(lambda y: y * rate, f(v))")
    f = fx.jit(names["whole"])
    for names["rate"] in (1, 2, 3):
        counts = [traces_of(lambda: (exec(change, names), f(X))) for _ in range(6)]
        assert counts[3:] == [0, 0, 0]
        assert shown(f(X)) == shown(names["whole"](X))


def test_narrowing_keeps_the_rules_that_are_traced_later():
    names = script(
        "lr = 1.0\ndef f(v):\n g = fx.custom_vjp(lambda v: v.sum())\n"
        " g.defvjp(lambda v: (v.sum(), v), lambda v, t: (lr * t * v,))\n return g(v)"
    )
    slope = fx.grad(narrowed(names["f"]))
    for names["lr"] in (1.0, 2.0, 3.0, 4.0):
        assert slope(X)[0] == names["lr"]


def test_a_debugger_keeps_its_hook():
    names, hook = script("f = fx.jit(lambda v: v * rate)"), lambda *_: None
    before = sys.gettrace()
    sys.settrace(hook)
    try:
        results = [int(names["f"](1)) for names["rate"] in range(5)]
        assert (results, sys.gettrace()) == ([*range(5)], hook)
    finally:
        sys.settrace(before)


def test_a_static_argument_that_equals_an_earlier_one_is_read_itself():
    @dataclasses.dataclass(frozen=True)
    class Settings:
        power: float
        rate: float = dataclasses.field(default=1.0, compare=False)

    f = fx.jit(lambda v, s: dataclasses.replace(s).rate * v**s.power, static_argnums=1)
    assert [f(2, Settings(2, rate)) for rate in (1, 3, 1)] == [4, 12, 4]
    assert traces_of(lambda: f(2, Settings(2, 1))) == 0
    assert [f(2, Settings(power, 1)).dtype for power in (2, 2.0)] == ["int32", "float32"]


def test_a_deep_copy_of_an_object_calls_its_own_methods():
    model = script(MODEL + "m.step = fx.jit(m.scale)")["m"]
    other = copy.deepcopy(model)
    other.rate = 2.0
    assert (model.step(1.0), other.step(1.0)) == (1, 2)


@pytest.mark.parametrize("source", WRITERS)
def test_traces_that_change_what_they_read_do_not_set_each_other_off(source):
    names = script(f"{source}\ng = lambda v: -f(v)")
    f, g = fx.jit(names["f"]), fx.jit(names["g"])
    assert traces_of(lambda: [h(x) for _ in range(3) for h in (f, g) for x in (X, X[1:])]) == 4


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: fx.vmap(fx.jit(f)),
        lambda f: fx.jacrev(fx.jit(f)),
        lambda f: lambda v, g=fx.jit(f): fx.lax.map(g, v),  # noqa: B008
        lambda f: lambda v: fx.jit(f)(v),
        lambda f: lambda v, g=fx.jit(f): g.lower(v).compile()(v),  # noqa: B008
        lambda f: fx.jit(f, input_signature=[fx.Spec((None,))]),
        lambda f: fx.jit(f, device="cpu"),
        lambda f: lambda v, g=fx.jit(lambda r: f(r[...])): g(fx.new_ref(v)),  # noqa: B008
    ],
)
def test_every_way_of_calling_sees_a_change(wrap):
    names = script("lr = 1.0; f = lambda v: v * lr")
    f = wrap(names["f"])
    first = f(X)
    for names["lr"] in (2.0, 1.0, 3.0):
        assert shown(f(X)) == shown(first * names["lr"])


@pytest.mark.parametrize("body", ["g(v)", "(g(v) + g(v)) / 2"])
def test_a_deep_chain_of_jitted_functions_sees_a_change_at_every_level(body):
    names = script(
        "lr = 1.0; fs = [fx.jit(lambda v: v * lr)]\n"
        f"for _ in range(11): fs.append(fx.jit(lambda v, g=fs[-1]: {body}))"
    )
    for names["lr"] in (1.0, 2.0, 3.0):
        assert [f(1.0) for f in names["fs"][::-1]] == [names["lr"]] * 12
        assert traces_of(lambda: [f(1.0) for f in names["fs"]]) == 0


def test_each_signature_sees_a_change():
    names = script("lr = 1; f = fx.jit(lambda v: v * lr); f(X), f(X[1:]); lr = 2")
    assert [names["f"](x)[-1] for x in (X[2:], X[1:], X)] == [6, 6, 6]


def test_a_rule_that_is_traced_later_sees_a_change():
    names = script(CUSTOM + "f = fx.grad(fx.jit(g)); f(X); lr = 2.0")
    assert names["f"](X).tolist() == [2, 4, 6]


def test_static_arguments_and_the_classes_of_pytrees_are_followed():
    names = script(MODEL + LAYER + "f = fx.jit(lambda layer, v: layer.apply(v))")
    m, f, layer = names["m"], names["f"], names["Layer"](2.0)
    g, passed = fx.jit(lambda h, v: h(v)), fx.tree_util.Partial(m.scale)
    results = lambda: [m.jitted(1.0), f(layer, 1.0), g(passed, 1.0)]  # noqa: E731
    assert results() == [1, 2, 1]
    m.steps = names["epoch"] = 5
    assert traces_of(results) == 0
    m.rate, names["lr"] = 3.0, 4.0
    assert results() == [3, 8, 3]
    assert "self.rate: 1.0 -> 3.0" in type(m).jitted.explain()


@pytest.mark.parametrize("argument", ["v", "v * k"])
def test_a_patched_function_of_the_library_is_followed(argument, monkeypatch):
    f, scale = fx.jit(script(f"k = 1; f = lambda v: fx.nn.relu({argument})")["f"]), [2.0]
    assert f(1.0) == 1
    monkeypatch.setattr(fx.nn, "relu", lambda v: v * scale[0])
    assert f(1.0) == 2
    scale[0] = 3.0
    assert f(1.0) == 3


def test_a_variable_that_is_deleted_is_missed():
    names = script("w = 1; f = fx.jit(lambda v: v * w); f(X); del w")
    with pytest.raises(NameError):
        names["f"](X)


def test_a_callback_follows_the_list_that_it_is_given():
    names = script("log = []; f = fx.jit(lambda v: fx.debug.callback(log.append, v))\nf(1)")
    old, names["log"] = names["log"], []
    names["f"](2)
    assert (old, names["log"]) == ([1], [2])


def test_a_schedule_inside_an_optimizer_is_followed():
    from ferrax.example_libraries import optimizers

    rates = [0.5]
    start, update, read = optimizers.sgd(lambda _: rates[0])
    step = fx.jit(lambda w: read(update(0, w, start(w))))
    assert step(1.0) == 0.5
    rates[0] = 0.25
    assert step(1.0) == 0.75


def test_the_settings_of_an_installed_package_are_watched(tmp_path, monkeypatch):
    package = tmp_path / "site-packages" / "installed_model"
    package.mkdir(parents=True)
    (package / "config.py").write_text("RATE = 1.0")
    (package / "__init__.py").write_text(
        "from . import config\nSHIFTS, _calls = [0.0], 0\n"
        "def _scale(v):\n global _calls\n _calls += 1\n return v * config.RATE\n"
        "def predict(v): return _scale(v) + SHIFTS[0]"
    )
    monkeypatch.syspath_prepend(package.parent)
    model = importlib.import_module("installed_model")
    f = fx.jit(lambda v: model.predict(v))
    assert f(1.0) == 1
    assert traces_of(lambda: (model.predict(1.0), f(1.0))) == 0
    model.config.RATE = 2.0
    assert f(1.0) == 2
    model.SHIFTS[0] = 1.0
    assert f(1.0) == 3
    assert "installed_model.SHIFTS[0]: 0.0 -> 1.0" in f.explain()


TRAINER = """
import ferrax as fx
class Trainer:
    def __init__(self, loss):
        self.loss, self.results, self.rate = loss, [], 1.0
        self.steps = [fx.jit(self.step), fx.jit(lambda v: self.step(v))]
    def step(self, v):
        return self.loss(v) * self.rate
    def fit(self, v):
        self.results += [float(step(v)) for step in self.steps]
        return self.results[-2:]
"""


def test_a_library_that_jits_its_own_method_keeps_its_state_to_itself(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "installed_trainer.py").write_text(TRAINER)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    settings = {"scale": 2.0}
    trainer = importlib.import_module("installed_trainer").Trainer(lambda v: v * settings["scale"])
    assert trainer.fit(1.0) == [2, 2]
    assert traces_of(lambda: trainer.fit(1.0)) == 0
    settings["scale"] = 3.0
    assert trainer.fit(1.0) == [3, 3]
    users_own = fx.jit(trainer.step)
    assert users_own(1.0) == 3
    trainer.rate = 2.0
    assert users_own(1.0) == 6


def test_a_data_frame_is_watched_and_looking_at_it_changes_nothing():
    import pandas as pd

    frame = pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]})
    f = fx.jit(lambda v: v * frame["a"].to_numpy().sum())

    def look():
        return frame.head(), frame.iloc[0], frame.a.mean(), repr(frame)

    look()
    assert f(1.0) == 3
    assert traces_of(lambda: [(look(), f(1.0)) for _ in range(3)]) == 0
    frame.loc[0, "a"] = 5.0
    assert f(1.0) == 7
    frame["a"] = [0.0, 1.0]
    assert f(1.0) == 1


def test_a_hot_loop_runs_no_python_and_sees_a_change_at_once():
    names = script(MODEL + "w = np.ones(3); c = {'a': [1, X]}")
    exec("f = fx.jit(lambda v: m(v) * m.twice * w * sum(c['a']) * lr)", names)
    f, calls = names["f"], []
    first = f(X)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
    for _ in range(1000):
        f(X)
    sys.setprofile(None)
    assert calls == []
    names["lr"] = 4.0
    assert shown(f(X)) == shown(4 * first)


def test_the_first_few_calls_check_all_of_a_large_array():
    w = np.zeros(1 << 20, "f4")
    f = fx.jit(lambda: jnp.sum(w))
    assert [f() for _ in range(6)] == [0] * 6
    w[12_345] = 1
    assert f() == 1


def test_a_large_array_that_is_overwritten_or_replaced_is_seen_at_once_in_a_hot_loop():
    w = np.ones(1 << 20, "f4")
    f = fx.jit(lambda v: v * w.sum())
    for _ in range(100):
        f(1.0)
    w *= 2
    assert all(f(1.0) == 2 << 20 for _ in range(100))
    w = w.copy()
    w[12_345] = 0
    assert f(1.0) == (2 << 20) - 2


def test_what_resists_inspection_is_traced_for_every_call():
    class Hostile(type):
        @property
        def __flags__(cls):
            raise RuntimeError

    settings = Hostile("Settings", (), {})()
    f = fx.jit(lambda v: v * settings.rate)
    for settings.rate in (1, 2):
        assert f(1) == settings.rate
    assert "cannot be inspected" in f.explain()


def test_threads_each_get_a_current_result():
    rate, wrong = 0, []
    f = fx.jit(lambda v: v + rate)

    def call():
        wrong.extend(x for x in (int(f(0)) for _ in range(50)) if x != rate)

    for rate in range(5):  # noqa: B007
        threads = [threading.Thread(target=call) for _ in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert wrong == []


def test_what_another_thread_changes_during_a_trace_is_seen_by_the_next_call():
    rate, reached, changed = 1.0, queue.SimpleQueue(), threading.Lock()

    @fx.jit
    def f(v):
        scaled = v * rate
        reached.put(None)
        with changed:
            return scaled

    def change():
        nonlocal rate
        reached.get()
        rate = 2.0
        changed.release()

    changed.acquire()
    thread = threading.Thread(target=change)
    thread.start()
    assert [f(1.0), f(1.0)] == [1, 2]
    thread.join()


def test_a_task_that_changes_its_own_copy_gets_its_own_result():
    settings = {"rate": 1.0}
    step = fx.jit(lambda v: v * settings["rate"])

    def task(rate):
        if rate:
            settings["rate"] = rate
        return float(step(1.0))

    sent = cloudpickle.dumps(task)
    assert [pickle.loads(sent)(rate) for rate in (None, 2.0, None, 3.0)] == [1, 2, 1, 3]
    first, second = pickle.loads(sent), pickle.loads(sent)
    assert [first(None), first(4.0), second(None), second(5.0), first(None)] == [1, 4, 1, 5, 4]


def test_guards_and_old_traces_keep_nothing_alive():
    names = script(MODEL + "w = np.ones(9999); m.f = fx.jit(lambda v, m=m: m(v) * w.sum()); m.f(X)")
    array, model = weakref.ref(names.pop("w")), weakref.ref(names["m"])
    assert array() is None
    del names["m"]
    gc.collect()
    assert model() is None

    names = script(MODEL + "c = types.SimpleNamespace(); c.f = lambda v: v * m.twice * len([c])")
    fx.jit(names["c"].f)(X)
    model = weakref.ref(names["m"])
    del names
    gc.collect()
    assert model() is None

    f = fx.jit(lambda v: v + big)
    before = fx.stats().live_bytes
    for step in range(8):
        big = jnp.full(10**5, step, "f4") + 1
        f(1.0)
    assert fx.stats().live_bytes - before < 2 * big.nbytes
