"""The functions that `vjp`, `linear_transpose` and `fwd_and_bwd` return, against JAX."""

import copy
import weakref

import ferrax as fx
import ferrax.numpy as jnp
import pytest
from oracle import agree, uniform

X, W = uniform(2, 3), uniform(3, 4)


def layer(lib):
    return lambda x, params: lib.numpy.sin(x @ params["w"]) + params["b"]


@pytest.mark.parametrize("argnums", [0, (0, 1)])
@pytest.mark.parametrize("jitted", [False, True])
def test_fwd_and_bwd(argnums, jitted):
    def run(lib, x, w):
        f = lambda *args: (layer(lib)(*args), x.sum())  # noqa: E731
        fwd, bwd = lib.fwd_and_bwd(f, argnums, has_aux=True, jitted=jitted)
        y, residuals, aux = fwd(x, {"w": w, "b": 1.0})
        return y, aux, bwd(residuals, y)

    agree(run, X, W)


def test_a_pullback_says_which_arguments_it_keeps_and_takes_them_back():
    def run(lib, x, w):
        y, pull = lib.vjp(lambda x, w, b: layer(lib)(x, {"w": w, "b": b}), x, w, 1.0)
        assert [type(x).__name__ == "NotNeeded" for x in pull.args_res] == [False, False, True]
        pull.args_res[1] = None
        pull = lib.tree.map(lambda leaf: leaf, pull)
        pull.args_res[1] = w
        return pull(y), pull.opaque_residuals

    agree(run, X, W)


def test_an_argument_that_is_taken_from_a_pullback_is_freed_and_missed():
    w = jnp.asarray(W)
    y, pull = fx.vjp(jnp.matmul, jnp.asarray(X), w)
    kept = weakref.ref(pull.args_res[1])
    pull.args_res[1] = None
    del w
    assert kept() is None
    with pytest.raises(ValueError, match="put that argument back"):
        pull(y)


def test_looking_at_a_pullback_takes_nothing_from_its_copy():
    def run(lib, x, w):
        y, pull = lib.vjp(lib.numpy.matmul, x, w)
        other = copy.copy(pull)
        assert pull.args_res[1].shape == w.shape
        return other(y)

    agree(run, X, W)


def test_a_cotangent_that_is_not_wanted_is_dropped():
    def run(lib, x, w):
        y, pull = lib.vjp(lib.numpy.matmul, x, w)
        wanted, dropped = pull.with_refs(lib.ad.GradValue(), lib.ad.DontWant())(y)
        assert isinstance(dropped, lib.ad.DidntWant)
        return wanted

    agree(run, X, W)


def test_a_transpose_is_a_pytree():
    def run(lib, x, w):
        transposed = lib.jit(lambda w: lib.linear_transpose(lambda x: x @ w, x))(w)
        return lib.jit(lambda f, y: f(y))(transposed, x @ w)

    agree(run, X, W)


def test_a_symbolic_zero_of_another_shape_is_refused():
    f = fx.custom_jvp(lambda x, y: x)
    f.defjvp(lambda primals, tangents: (primals[0], tangents[1]), symbolic_zeros=True)
    with pytest.raises(TypeError, match="like its primal"):
        fx.grad(lambda x: f(x, W).sum())(X)
