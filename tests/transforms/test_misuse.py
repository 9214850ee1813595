"""Mistakes raise JAX's classes of exception, and say where, why and what to do."""

import re

import ferrax as fx
import ferrax.numpy as jnp
import jax
import numpy as np
import pytest


def leak(lib):
    kept = []
    lib.jit(kept.append)(1.0)
    return kept[0]


def reverse_only(lib):
    f = lib.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: g)
    return f


def ones(lib, *shape):
    return lib.numpy.ones(shape)


# Each with a pattern for our message. HERE stands for the line of the mistake.
MISTAKES = [
    (
        lambda lib: lib.jit(lambda v, scale: v * (scale or 1.0))(1, 2),
        'HERE.*`scale`.*Fix.*"scale" to static_argnames',
    ),
    (
        lambda lib: lib.jit(lambda p: 1 if p["a"][1] > 0 else 0)({"a": [1, 2]}),
        r"HERE.*`p\['a'\]\[1\]`",
    ),
    (
        lambda lib: lib.jit(lambda: bool(ones(lib, 2).sum()))(),
        "HERE.*computed by an array operation",
    ),
    (lambda lib: lib.vmap(bool)(ones(lib, 2)), "HERE.*differs between the examples"),
    (lambda lib: lib.jit(lambda n: list(range(n)))(2), "HERE.*`n`"),
    (lambda lib: lib.jit(lambda x: float(x))(2.0), r"HERE.*float\(\)"),
    (lambda lib: lib.grad(lambda x: float(x))(2.0), "HERE.*lose its derivative"),
    (lambda lib: lib.jit(lambda x: np.sin(x))(2.0), "HERE.*NumPy"),
    (lambda lib: lib.jit(lambda n: lib.numpy.zeros(n))(2), "HERE.*`n`"),
    (lambda lib: lib.jit(lambda x: x[x > 0])(ones(lib, 2)), "HERE.*jnp.where"),
    (lambda lib: lib.jit(lambda x, n: x[:n])(ones(lib, 2), 1), "HERE.*dynamic_slice"),
    (lambda lib: leak(lib) + 1, "jit traced `append`.*Fix"),
    (lambda lib: lib.jit(leak(lib).__mul__)(1.0), "outside that trace"),
    (lambda lib: lib.grad(lambda x: x)(ones(lib, 2)), r"HERE.*scalar.*\(2,\).*Fix"),
    (lambda lib: lib.grad(lambda x: (x, x))(1.0), "HERE.*has_aux"),
    (lambda lib: lib.grad(lambda x: x, has_aux=True)(1.0), "HERE.*pair"),
    (lambda lib: lib.grad(lambda x: x * 1.0)(1), "HERE.*allow_int"),
    (lambda lib: lib.grad(lambda x: x * 1j)(1.0), "HERE.*holomorphic"),
    (lambda lib: lib.grad(lambda x: x, 1)(1.0), "HERE.*argnums"),
    (lambda lib: lib.jvp(abs, (1.0,), (ones(lib, 2),)), "HERE.*like its primal"),
    (lambda lib: lib.jvp(abs, (1.0,), (1,)), "HERE.*like its primal"),
    (lambda lib: lib.vjp(abs, 1.0)[1](ones(lib, 2)), "HERE.*like its primal"),
    (lambda lib: lib.jvp(reverse_only(lib), (1.0,), (1.0,)), "custom_vjp"),
    (lambda lib: lib.grad(reverse_only(lib))(1.0), r"return \(cotangent,\)"),
    (lambda lib: lib.linear_transpose(lib.numpy.sin, 1.0)(1.0), "`sin`.*not linear"),
    (
        lambda lib: lib.grad(lambda x: lib.lax.while_loop(lambda v: v < 9, lambda v: v * x, x))(
            2.0
        ),
        "HERE.*while_loop.*Fix: use scan",
    ),
    (
        lambda lib: lib.lax.scan(lambda c, x: ({"a": x}, x), {"a": 0.0}, ones(lib, 2, 3)),
        r"HERE.*carry\['a'\].*float32\[3\].*Fix",
    ),
    (lambda lib: lib.lax.scan(lambda c, x: ((c, c), x), 0.0, ones(lib, 2)), "HERE.*structure"),
    (lambda lib: lib.lax.scan(lambda c, x: c, 0.0, ones(lib, 2)), "HERE.*pair"),
    (
        lambda lib: lib.lax.scan(lambda c, x: (c, x), 0, (ones(lib, 2), ones(lib, 3))),
        r"HERE.*\[2, 3\]",
    ),
    (lambda lib: lib.lax.while_loop(lambda v: v, lambda v: v, 1.0), "HERE.*scalar bool"),
    (lambda lib: lib.lax.cond(True, lambda: 1, lambda: 1.0), "HERE.*float32.*int32"),
    (lambda lib: lib.lax.cond(ones(lib, 2) > 0, lambda: 1, lambda: 1), "HERE.*scalar"),
    (
        lambda lib: lib.vmap(lambda a, b: a)(ones(lib, 2), ones(lib, 3)),
        "HERE.*2 for `a`, 3 for `b`",
    ),
    (lambda lib: lib.vmap(lambda a: a)(1.0), "HERE.*axis 0 of `a`"),
    (lambda lib: lib.vmap(lambda a: a, (0, 0))(ones(lib, 2)), "HERE.*prefix"),
    (lambda lib: lib.vmap(lambda a: a, out_axes=None)(ones(lib, 2)), "HERE.*differs"),
    (lambda lib: lib.lax.psum(ones(lib, 2), "i"), "unbound axis name: 'i'"),
    (lambda lib: ones(lib, 3) + ones(lib, 4), r"add.*\(3,\).*\(4,\)"),
    (lambda lib: ones(lib, 3) * ones(lib, 2, 4), r"mul.*\(3,\).*\(2, 4\)"),
    (lambda lib: lib.vmap(lambda x: x - ones(lib, 4))(ones(lib, 2, 3)), r"sub.*\(3,\).*\(4,\)"),
    (lambda lib: ones(lib, 2, 3) @ ones(lib, 2, 4), r"matmul.*2, ?3.*2, ?4"),
    (lambda lib: ones(lib, 3) & 1, r"and.*float32\[3\] and float32\[\]"),
    (lambda lib: ones(lib, 3) + [1, 2, 3], "jnp.array"),  # noqa: RUF005
    (lambda lib: bool(ones(lib, 3)), "ambiguous"),
    (lambda lib: ones(lib, 3).__setitem__(0, 1), r"\.at\["),
]


@pytest.mark.parametrize(("mistake", "pattern"), MISTAKES, ids=[pattern for _, pattern in MISTAKES])
def test_class_and_message(mistake, pattern):
    with pytest.raises(Exception) as theirs:
        mistake(jax)
    first = mistake.__code__.co_firstlineno
    place = rf"test_misuse.py:({first}|{first + 1}|{first + 2}):"
    with pytest.raises(Exception, match=re.compile(pattern.replace("HERE", place), re.S)) as ours:
        mistake(fx)
    assert ours.type.__name__ == theirs.type.__name__
    # The stack of transformations has unwound.
    assert isinstance(jnp.ones(2) + 1, fx.Value)


def test_absurd_sizes_are_refused():
    with pytest.raises(MemoryError):
        jnp.ones((2**20, 2**20))
    with pytest.raises(ValueError, match="elements"):
        jnp.ones((2**40, 2**40))


def test_endless_recursion_is_an_exception():
    f = fx.jit(lambda x: f(x[None][0] + 1))
    with pytest.raises(RecursionError):
        f(1.0)


def test_a_leaf_that_is_no_array_keeps_its_own_error_as_the_cause():
    class Broken:
        def __jax_array__(self):
            return jnp.sin("text")

    for leaf, has_cause in [(Broken(), True), (object(), False)]:
        with pytest.raises(TypeError, match="not a valid array type") as caught:
            fx.jvp(jnp.sin, (leaf,), (1.0,))
        assert (caught.value.__cause__ is not None) == has_cause
