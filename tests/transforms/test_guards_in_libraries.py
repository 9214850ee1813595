"""Guards find the user's code inside a library's objects, and leave the library's state alone."""

import inspect

import ferrax as fx
import pytest
from ferrax.extend.core import Primitive
from ferrax.interpreters import ad, mlir
from installed import installed

LIBRARY = """
import dataclasses, threading, ferrax as fx

class Module:
    def __init_subclass__(cls):
        fx.tree_util.register_pytree_node(cls, lambda m: (m.parts, None), lambda _, x: cls(*x))
    def __init__(self, *parts):
        self.parts = parts

class Chain(Module):
    def __call__(self, x):
        for part in self.parts:
            x = part(x)
        return x

class Series(Chain):
    pass

_run = fx.jit(lambda tree, x: tree.unflatten([])(x), static_argnums=0)
def run(module, x):
    return _run(fx.tree.structure(module), x)

@fx.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Graph:
    classes: tuple
    def build(self):
        return Chain(*(kind() for kind in self.classes))

class Model:
    def __init__(self):
        self.steps, self._state, self._step = 0, None, fx.jit(self.step)
    def step(self, x):
        return self.call(x)
    def fit(self, x):
        self.steps += 1
        self._state = [self._step(x)]
        return self._state[0]

class Stack(threading.local):
    calls = ()

def lifted(function):
    stack = Stack()
    jitted = fx.jit(lambda x: stack.calls[-1](x))
    def call(x):
        stack.calls = (lambda x: function(x),)
        return jitted(x)
    return call
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    with installed(tmp_path_factory, "some_layers", LIBRARY) as module:
        yield module


def check(call, change):
    """`call` gives 2, with one trace, until `change` makes it 3."""
    assert call(1.0) == 2
    before = fx.stats().traces
    assert [call(1.0), call(1.0)] == [2, 2] and fx.stats().traces == before
    change()
    assert call(1.0) == 3


@pytest.mark.parametrize("way", ["structure", "deep", "wide", "static"])
def test_a_layer_is_found_wherever_a_library_keeps_it(library, way):
    settings = {"scale": 2}

    class Scale(library.Module):
        def __call__(self, x):
            return x * settings["scale"]

    model, graph = library.Chain(Scale()), library.Graph((Scale,))
    for _ in range(9 * (way == "deep")):
        model = library.Chain(library.Series(model))
    if way == "wide":
        model = library.Chain(*(library.Chain() for _ in range(5000)), model)
    call = {
        "structure": lambda x: library.run(model, x),
        "static": fx.jit(lambda x: graph.build()(x)),
    }.get(way, fx.jit(lambda x: model(x)))
    check(call, lambda: settings.update(scale=3))


def test_a_subclass_keeps_its_settings_and_the_library_its_counters(library):
    class Mine(library.Model):
        def call(self, x):
            return x * self.scale

    model = Mine()
    model.scale = 2
    check(model.fit, lambda: setattr(model, "scale", 3))


def test_a_librarys_stack_of_calls_is_no_setting(library):
    call = library.lifted(lambda x: 2 * x)
    before = fx.stats().traces
    assert [call(1.0) for _ in range(3)] == [2, 2, 2] and fx.stats().traces == before + 1


@pytest.mark.parametrize("rule", ["impl", "lowering", "jvp"])
def test_the_rules_of_a_primitive_are_followed(rule):
    settings, scale = {"impl": 2.0, "lowering": 2.0, "jvp": 2.0}, Primitive("scale")
    scale.def_impl(lambda x: x * settings["impl"])
    scale.def_abstract_eval(lambda x: x)
    ad.defjvp(scale, lambda tangent, x: tangent * settings["jvp"])
    if rule == "lowering":
        mlir.register_lowering(scale, mlir.lower_fun(lambda x: x * settings["lowering"], False))
    function = fx.grad(scale.bind) if rule == "jvp" else scale.bind
    check(fx.jit(lambda x: function(x)), lambda: settings.update({rule: 3.0}))


def test_a_signatures_defaults_are_followed():
    def scaled(x, settings={"scale": 2.0}):  # noqa: B006
        return x * settings["scale"]

    signature = inspect.signature(scaled)
    f = fx.jit(lambda x: x * signature.parameters["settings"].default["scale"])
    assert f(1.0) == 2
    scaled.__defaults__[0]["scale"] = 3.0
    assert f(1.0) == 3
