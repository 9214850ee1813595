"""A function that is transformed again is traced again only if that would differ."""

import dataclasses
import gc
import inspect
import itertools
import random
import threading
import weakref
from pathlib import Path

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from ferrax._src.transforms.guards.contents import is_frozen

USES = {
    "jit": lambda f, x: fx.jit(f)(x),
    "jit under grad": lambda f, x: fx.value_and_grad(lambda y: fx.jit(f)(y))(x)[0],
    "jit under vmap": lambda f, x: fx.vmap(lambda y: fx.jit(f)(y))(x[None])[0],
    "lower": lambda f, x: fx.jit(f).lower(x).compile()(x),
    "checkpoint": lambda f, x: fx.checkpoint(f)(x),
}


@pytest.fixture(autouse=True)
def empty_caches():
    fx.clear_caches()


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_function_is_traced_once_for_each_value_that_it_reads(use):
    traces, scale, table = [], 2.0, np.ones(2, "float32")

    def f(x):
        traces.append(None)
        return scale * x + table.sum()

    x = jnp.float32(3)
    assert [use(f, x) for _ in range(3)] == [8] * 3 and len(traces) == 1
    scale = 5.0
    assert [use(f, x) for _ in range(2)] == [17] * 2 and len(traces) == 2
    table[0] = 11
    assert use(f, x) == 27 and len(traces) == 3


def test_transformations_share_a_trace():
    traces = []

    def f(x):
        traces.append(None)
        return x * x

    for _ in range(3):
        assert fx.eval_shape(f, 1.0).shape == ()
        assert fx.grad(lambda x: fx.jit(f)(x))(3.0) == 6
        assert fx.checkpoint(f)(3.0) == 9
    assert len(traces) == 1
    with fx.enable_x64():
        assert fx.eval_shape(f, 1.0).dtype == "float64"


def test_a_trace_that_captured_a_traced_value_is_not_used_again():
    held = {}

    def inner(y):
        return held["x"] * y

    def outer(x):
        held["x"] = x * x
        return fx.checkpoint(inner)(2.0) + fx.jit(inner)(1.0)

    assert [fx.grad(outer)(x) for x in (1.0, 2.0, 3.0)] == [6, 12, 18]


def test_a_named_axis_is_part_of_the_key():
    def f(x):
        return x * lax.axis_size("i")

    def total(count):
        return fx.vmap(lambda x: fx.checkpoint(f)(x), axis_name="i")(jnp.ones(count))[0]

    assert [total(count) for count in (2, 3, 2)] == [2, 3, 2]


@dataclasses.dataclass(unsafe_hash=True)
class Settings:
    rate: float


@fx.tree_util.register_dataclass
@dataclasses.dataclass
class State:
    weight: float
    settings: Settings = dataclasses.field(metadata={"static": True})


def scaled(state, settings):
    return state.weight * state.settings.rate + settings.rate


def test_a_new_jit_sees_a_change_in_static_data():
    inner, outer = Settings(2.0), Settings(10.0)

    def run(inner, outer):
        return fx.jit(scaled, static_argnums=1)(State(3.0, inner), outer)

    assert [run(inner, outer), run(Settings(2.0), Settings(10.0))] == [16, 16]
    inner.rate = 4.0
    assert run(inner, outer) == 22
    outer.rate = 20.0
    assert run(inner, outer) == 32
    assert run(Settings(2.0), Settings(10.0)) == 16


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_no_trace_keeps_its_function_alive(use):
    class Owner:
        def __init__(self):
            self.scale = jnp.float32(2)
            self.f = lambda x: self.scale * x

    owner = Owner()
    assert use(owner.f, jnp.float32(3)) == 6
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_eval_shape_takes_a_struct_for_a_result_and_jit_does_not():
    struct = fx.ShapeDtypeStruct((2, 3), "int8")

    def f(x):
        return {"given": struct, "made": x + 1}

    for _ in range(2):
        assert fx.eval_shape(f, np.float32(1)) == {
            "given": struct,
            "made": fx.ShapeDtypeStruct((), "float32"),
        }
    with pytest.raises(TypeError, match="ShapeDtypeStruct"):
        fx.jit(f)(np.float32(1))


WRAPPERS = [fx.vmap, fx.grad, fx.value_and_grad, fx.jacfwd, fx.jit, fx.checkpoint, fx.make_jaxpr]
WRAPPERS += [fx.pmap]


@pytest.mark.parametrize("transform", WRAPPERS)
def test_a_transformed_function_keeps_the_attributes_of_the_original(transform):
    def f(x):
        return x

    f.tag, f.lower = 7, None
    assert transform(f).tag == fx.vmap(transform(f)).tag == 7
    assert "_history" not in vars(transform(fx.jit(f)))
    assert callable(fx.jit(f).lower)


@pytest.mark.parametrize("transform", WRAPPERS)
def test_a_name_need_not_be_a_string(transform):
    class Odd:
        __name__ = None

        def __call__(self, x):
            return 2 * x.sum()

    odd = Odd()
    assert inspect.unwrap(transform(odd)) is odd
    assert transform(odd)(jnp.ones(1)) is not None


def test_the_bodies_of_loops_and_branches_are_traced_once_for_each_value_that_they_read():
    traces, settings = [], {"step": 1.0, "limit": 3.0}

    def advance(x):
        traces.append("advance")
        return x + settings["step"]

    def is_short(x):
        traces.append("is_short")
        return x < settings["limit"]

    def body(x, _):
        traces.append("body")
        return x + settings["step"], None

    def run():
        start = jnp.float32(0)
        scanned = lax.scan(body, start, length=2)[0]
        looped = lax.while_loop(is_short, advance, start)
        return [scanned, looped, lax.cond(True, advance, advance, start)]

    assert [run() for _ in range(3)] == [[2, 3, 1]] * 3
    assert traces == ["body", "advance", "is_short"]
    settings["step"] = 2.0
    assert run() == [4, 4, 2]
    assert traces.count("is_short") == 1
    for limit in range(4, 24, 2):
        settings["limit"] = float(limit)
        assert run() == [4, limit, 2]


def test_closures_of_one_definition_keep_their_own_values():
    def scaled_by(scale):
        return lambda x, _: (x * scale, None)

    bodies = [scaled_by(scale) for scale in (2, 3)]
    assert [lax.scan(body, 1, length=2)[0] for body in bodies * 3] == [4, 9] * 3


def test_a_call_uses_the_trace_of_lower_while_that_holds():
    traces, settings = [], Settings(2.0)

    @fx.jit
    def f(x):
        traces.append(None)
        return x * settings.rate

    compiled = f.lower(3.0).compile()
    assert f(3.0) == compiled(3.0) == 6 and len(traces) == 1
    settings.rate = 5.0
    assert f.lower(3.0).compile()(3.0) == 15
    assert f(3.0) == 15 and len(traces) == 2


def test_a_jitted_function_has_the_signature_of_the_original():
    def f(x, /, scale=2):
        return x * scale

    assert inspect.signature(fx.jit(f), follow_wrapped=False) == inspect.signature(f)


def test_no_function_is_kept_alive_by_its_own_static_data():
    def use():
        def f(state):
            return state.weight

        for _ in range(2):
            fx.eval_shape(f, State(1.0, Settings(f)))
        return weakref.ref(f)

    functions = [use() for _ in range(20)]
    gc.collect()
    assert [f() for f in functions] == [None] * 20


def test_a_write_into_a_large_array_is_seen_at_once_by_a_body_and_by_lower():
    table = np.zeros(200_000, "float32")

    def body(x, _=None):
        return x + table[1234], None

    jitted = fx.jit(body)
    for value in (1, 2, 3):
        table[1234] = value
        assert lax.scan(body, 0.0, length=2)[0] == 2 * value
        assert jitted.lower(0.0).compile()(0.0)[0] == value


AFRESH = {
    "scan": lambda f, x: lax.scan(f.body, x, length=1)[0],
    "cond": lambda f, x: lax.cond(True, f, f, x),
    **{name: use for name, use in USES.items() if name != "jit"},
}


def hidden_sources(path):
    """Pairs of a function, and what prepares it to return a given number."""
    numbers, queue, state, local = itertools.count(), [], {"step": 0}, threading.local()
    generator, bits = random.Random(), np.random.default_rng()
    pending = list(range(8))
    libraries = [np]

    def advance():
        state["step"] += 1
        return state["step"] - 1

    def seeded(seed, draw):
        def prepare(number):
            seed(number)
            expected = draw()
            seed(number)
            return expected

        return draw, prepare

    def save(number):
        path.write_text(str(number))
        np.save(path.with_suffix(".npy"), number)

    name, array_name = str(path), str(path.with_suffix(".npy"))
    return {
        "np.random": seeded(np.random.seed, lambda: np.random.randint(1000)),
        "a module in a list": seeded(np.random.seed, lambda: libraries[:][0].random.randint(1000)),
        "random": seeded(random.seed, lambda: random.randrange(1000)),
        "Random": seeded(generator.seed, lambda: generator.randrange(1000)),
        "Generator": seeded(
            lambda n: setattr(bits.bit_generator, "state", np.random.PCG64(n).state),
            lambda: int(bits.integers(1000)),
        ),
        "iterator": (lambda: next(numbers), lambda _: None),
        "pop": (lambda: pending.pop(0), lambda _: None),
        "append": (lambda: queue.append(0) or len(queue) - 1, lambda _: None),
        "counter": (advance, lambda _: None),
        "Path": (lambda: int(Path(name).read_text()), save),
        "jnp.load": (lambda: jnp.load(array_name), save),
        "thread-local": (lambda: local.number, lambda n: setattr(local, "number", n)),
    }


@pytest.mark.parametrize("use", AFRESH.values(), ids=AFRESH)
@pytest.mark.parametrize("source", hidden_sources(Path("unused")))
def test_a_body_that_reads_what_guards_cannot_see_is_traced_each_time(use, source, tmp_path):
    read, prepare = hidden_sources(tmp_path / "number")[source]

    def f(x):
        return x + read()

    f.body = lambda x, _: (x + read(), None)
    for number in range(7):
        expected = prepare(number)
        assert use(f, jnp.float32(0)) == (number if expected is None else expected)


def test_a_body_that_only_opens_a_file_is_traced_each_time(tmp_path, monkeypatch):
    def body(x, _):
        with open("number") as file:
            return x + int(file.read()), None

    monkeypatch.chdir(tmp_path)
    for number in range(3):
        Path("number").write_text(str(number))
        assert lax.scan(body, 0, length=1)[0] == number


def test_jit_and_a_branch_share_no_trace_that_is_in_doubt():
    numbers = itertools.count()

    def f(x):
        return x + next(numbers)

    assert [lax.cond(True, f, f, 0), fx.jit(f)(0), lax.cond(True, f, f, 0)] == [0, 1, 2]
    assert fx.jit(f)(0) == 1


@pytest.mark.parametrize("is_jitted", [False, True])
def test_a_jaxpr_has_the_same_constants_whatever_was_traced_before(is_jitted):
    scale = jnp.float32(2)

    def body(x, _):
        return x * scale, None

    def f(x):
        return lax.scan(body, x, length=2)[0]

    def constants():
        return len(fx.make_jaxpr(fx.jit(f) if is_jitted else f)(1.0).consts)

    assert constants() == 1
    fx.clear_caches()
    assert f(1.0) == fx.jit(f)(1.0) == 4
    assert constants() == 1


def test_a_body_with_a_callback_does_not_keep_its_owner_alive():
    class Owner:
        def __init__(self):
            self.body = lambda x, _: (x, fx.debug.callback(lambda: self.body and None))

    owner = Owner()
    lax.scan(owner.body, 0.0, length=1)
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_a_large_export_is_guarded_by_identity():
    x = jnp.arange(200_000.0)
    assert is_frozen(x.numpy()) and is_frozen(np.asarray(x))
