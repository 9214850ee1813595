"""Nests as deeply as it can: `python deep_nesting.py STACK_KIB [CASE...]`.

It names each case before running it, since a failure is a crash. Stack 0 is the main thread's.
"""

import gc
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ferrax as fx
import ferrax.numpy as jnp
import pytest
from ferrax import lax

DEEPEST_MODEL = 64


def with_jvp(f):
    custom = fx.custom_jvp(f)
    custom.defjvp(lambda x, t: fx.jvp(f, x, t))
    return custom


def with_vjp(f):
    custom = fx.custom_vjp(f)
    custom.defvjp(lambda x: fx.vjp(f, x), lambda pull, t: pull(t))
    return custom


def once(f, x):
    return lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, f(s[1])), (0, x))[1]


# Each gives a function that calls `f` from one level further in.
BODIES = {
    "jit": lambda f: lambda x: fx.jit(lambda x: f(x))(x),
    "cond": lambda f: lambda x: lax.cond(x > 0, f, lambda x: x, x),
    "scan": lambda f: lambda x: lax.scan(lambda x, _: (f(x), None), x, length=1)[0],
    "while": lambda f: lambda x: once(f, x),
    "checkpoint": lambda f: fx.checkpoint(lambda x: f(x)),
}
WRAPPERS = BODIES | {
    "grad": fx.grad,
    "jvp": lambda f: lambda x: fx.jvp(f, (x,), (1.0,))[0],
    "vmap": lambda f: lambda x: fx.vmap(lambda _: f(x))(jnp.ones(1)),
    "custom_jvp": with_jvp,
    "custom_vjp": with_vjp,
    "callback": lambda f: lambda x: fx.pure_callback(f, fx.ShapeDtypeStruct((), "float32"), x),
    "eval_shape": lambda f: lambda x: fx.eval_shape(f, x),
    "named_call": fx.named_call,
    "tree_map": lambda f: lambda x: fx.tree.map(f, x),
}


def endless(wrap):
    def f(x):
        return wrap(f)(x)

    with pytest.raises(RecursionError):
        f(jnp.float32(1))


def endless_hooks():
    with fx.disable_jit():
        endless(fx.jit)
        endless(BODIES["cond"])
    double = fx.jit(lambda x: 2 * x)
    with fx.post_hook(lambda *_: double(1)), pytest.raises(RecursionError):
        double(1)

    class Operand:
        def __jax_array__(self):
            return jnp.ones(1) + self

    class Converted:
        def __jax_array__(self):
            return jnp.asarray(self)

    class Node:
        pass

    fx.tree_util.register_pytree_node(Node, double, lambda *_: None)
    for argument in (Operand(), Converted(), Node()):
        with pytest.raises(RecursionError):
            double(argument)


def endless_rule():
    f = fx.custom_jvp(lambda x: x)
    f.defjvp(lambda x, t: fx.jvp(f, x, t))
    for g in (f, fx.jit(f)):
        with pytest.raises(RecursionError):
            fx.grad(g)(1.0)


def chain(wrap, depth):
    """`3 * x`, under `depth` levels that are traced one at a time, so Python never recurses."""
    f = fx.jit(lambda x: 3 * x)
    for _ in range(depth):
        f = fx.jit(wrap(f))
        fx.eval_shape(f, jnp.float32(1))
    return f


def deep_program(name, depth=40):
    f, x = chain(BODIES[name], depth), jnp.float32(2)
    assert f(x) == 6
    assert fx.jvp(f, (x,), (x,))[1] == 6
    assert fx.vmap(f)(x[None])[0] == 6
    assert name == "while" or fx.grad(f)(x) == 3
    assert "mul" in str(fx.make_jaxpr(f)(x))
    assert f.lower(x).compile().as_text()
    with fx.debug_nans(True), pytest.raises(FloatingPointError):
        f(jnp.float32(jnp.nan))
    program = fx.trace_program(lambda xs: f(xs.sum()), fx.Spec((None,)))
    assert program(x[None]) == 6
    assert pickle.loads(pickle.dumps(program))(x[None]) == 6


def reloaded(function):
    """A pickle holds the files of a saved model."""
    return pickle.loads(pickle.dumps(fx.trace_program(function, fx.Spec(()))))


def deep_model(name):
    x, deepest = jnp.float32(2), chain(BODIES[name], DEEPEST_MODEL)
    model = reloaded(deepest)
    assert model(x) == 6
    assert fx.jvp(model, (x,), (x,))[1] == 6
    assert name == "while" or fx.grad(model)(x) == 3
    if name == "jit":
        assert reloaded(BODIES[name](deepest))(x) == 6
    else:
        with pytest.raises(ValueError, match=f"nest over {DEEPEST_MODEL}"):
            reloaded(BODIES[name](deepest))


def deep_saved_rules():
    def slope(depth, x):
        return BODIES["cond"](lambda x: slope(depth - 1, x))(x) if depth else 3 * x

    def with_slope(depth):
        custom = fx.custom_jvp(lambda x: x)
        custom.defjvps(lambda tangent, _, x: tangent * slope(depth, x))
        return reloaded(custom)

    assert fx.grad(with_slope(DEEPEST_MODEL))(2.0) == 6
    with pytest.raises(NotImplementedError, match=f"nest over {DEEPEST_MODEL}"):
        fx.grad(with_slope(900))(2.0)


def too_deep_a_program():
    program = jnp.sin
    with pytest.raises(RecursionError, match="nested over 2000 deep"):
        for _ in range(2100):
            program = fx.trace_program(program, fx.Spec(()))


def deep_transformations():
    def f(depth, x):
        return fx.vmap(lambda _: f(depth - 1, x), out_axes=None)(x) if depth else 3 * x

    assert f(500, jnp.ones(1)) == 3


def deep_containers():
    tree = 1.0
    for _ in range(5000):
        tree = [tree]
    for use in (fx.tree.leaves, fx.jit(lambda x: x), fx.device_put, jnp.block):
        with pytest.raises(RecursionError):
            use(tree)
    with pytest.raises(TypeError):
        jnp.zeros(tree)


CASES = {
    **{f"endless {name}": lambda wrap=wrap: endless(wrap) for name, wrap in WRAPPERS.items()},
    **{f"deep {name}": lambda name=name: deep_program(name) for name in BODIES},
    **{f"saved {name}": lambda name=name: deep_model(name) for name in BODIES},
    **{
        case.__name__: case
        for case in (
            endless_hooks,
            endless_rule,
            too_deep_a_program,
            deep_saved_rules,
            deep_transformations,
            deep_containers,
        )
    },
}


def run(names):
    for name in names:
        print(name, flush=True)
        CASES[name]()
        fx.clear_caches()
        gc.collect()


if __name__ == "__main__":
    stack, names = int(sys.argv[1]), sys.argv[2:] or CASES
    sys.setrecursionlimit(1_000_000)
    if stack:
        threading.stack_size(stack << 10)
        ThreadPoolExecutor(1).submit(run, names).result()
    else:
        run(names)
