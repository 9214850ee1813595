"""Libraries can tell which transformation is at work."""

import copy
import gc
import weakref

import ferrax as fx
import numpy as np
import pytest
from ferrax.extend import core
from ferrax.interpreters import ad

WAYS = {
    "jit": lambda f: fx.jit(f)(1.0),
    "grad": lambda f: fx.grad(f)(1.0),
    "vmap": lambda f: fx.vmap(f)(np.ones(2)),
    "scan": lambda f: fx.lax.scan(lambda c, _: (f(c), None), 1.0, length=1),
    "checkpoint": lambda f: fx.checkpoint(f)(1.0),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_transformation_has_a_state_of_its_own(way):
    outside, inside = core.get_opaque_trace_state(), []

    def f(x):
        inside.append(core.get_opaque_trace_state())
        with fx.ensure_compile_time_eval():
            assert core.get_opaque_trace_state() == copy.deepcopy(inside[-1])
        assert x._trace.main is core.find_top_trace([x]).main
        return x

    WAYS[way](f), WAYS[way](lambda x: f(x))
    assert len({outside, *inside}) == 3
    assert core.get_opaque_trace_state() == outside


def test_a_state_keeps_nothing_of_its_trace_alive():
    states = []

    def f(x):
        states.append(core.get_opaque_trace_state())
        return x

    fx.vmap(f)(np.ones(2))
    function = weakref.ref(f)
    del f
    gc.collect()
    assert function() is None and repr(states[0]) == "Frame(finished)"


def test_only_an_array_with_a_tangent_is_a_jvp_tracer():
    seen = []
    for way in ("jit", "grad", "vmap"):
        WAYS[way](lambda x: seen.append(isinstance(x, ad.JVPTracer)) or x)
    assert seen == [False, True, False]


def test_leaving_the_current_trace_and_coming_back():
    def f(x):
        with core.take_current_trace() as trace:
            count = int(fx.numpy.arange(3).sum())
            with core.set_current_trace(trace):
                return x * count

    assert fx.jit(f)(2.0) == 6


def test_a_trace_of_ones_own_is_refused():
    with pytest.raises(NotImplementedError, match="Mine of your own"):
        core.set_current_trace(type("Mine", (fx.core.Trace,), {})())


def test_shard_map_builds_its_arguments_within_itself():
    @fx.tree_util.register_pytree_node_class
    class Remembering:
        def __init__(self, x):
            self.x, self.state = x, fx.core.get_opaque_trace_state()

        def tree_flatten(self):
            return (self.x,), None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    def f(node):
        return node.x * (node.state == fx.core.get_opaque_trace_state())

    mesh, spec = fx.make_mesh((1,), ("a",)), fx.P()
    assert fx.shard_map(f, mesh=mesh, in_specs=spec, out_specs=spec)(Remembering(2.0)) == 2
