"""Every primitive through every transformation, from one table."""

import functools

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import _core
from oracle import agree, assert_same, uniform, x64
from primitive_cases import CASES

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture(autouse=True)
def double_precision():
    with x64():
        yield


def arrays(case, size=3, seed=0):
    return [jnp.asarray(x) for x in case.make(size, seed)]


def ours(case):
    return functools.partial(case.function, fx)


def specs(case):
    return [fx.Spec(("n", *x.shape[1:]), x.dtype) for x in case.make(1)]


def test_every_primitive_has_a_case():
    seen = set()
    for case in CASES.values():
        seen.update(fx.make_jaxpr(ours(case))(*specs(case))._staged.program.primitives())
    # These exist only inside a transformation.
    tangent = fx.make_jaxpr(lambda *x: fx.jvp(ours(CASES["custom_vjp"]), x, x))
    seen.update(tangent(*arrays(CASES["custom_vjp"]))._staged.program.primitives())
    # And this only in the rules of a saved model.
    seen.add("no_derivative")

    def note(program, row):
        seen.update(fx.make_jaxpr(program)(row)._staged.program.primitives())

    for name in ("psum", "all_gather", "axis_index"):
        case = CASES[name]
        unmapped = type("Library", (), {"lax": fx.lax, "vmap": staticmethod(lambda f, **_: f)})
        body = functools.partial(case.function, unmapped)
        fx.vmap(functools.partial(note, body), axis_name="i")(*arrays(case))
    # These need fixed sizes or several devices, and have their cases in tests/sharding.
    seen.update({"all_to_all", "ppermute", "psum_scatter", "pvary", "shard_map"})
    assert set(_core.primitive_names()) - seen == set()


@every_case
def test_eager_agrees_with_jax(case):
    agree(case.function, *case.make(3))


@every_case
def test_jit_agrees_with_eager(case):
    assert_same(fx.jit(ours(case))(*arrays(case)), ours(case)(*arrays(case)), weak=True)


@every_case
def test_vmap_agrees_with_a_loop(case):
    examples = [arrays(case, seed=seed) for seed in range(4)]
    count = len(examples[0])
    for chosen in range(1, 2**count):
        mapped = [bool(chosen >> position & 1) for position in range(count)]
        rows = [
            [x if m else first for x, m, first in zip(row, mapped, examples[0], strict=True)]
            for row in examples
        ]
        looped = fx.tree.map(lambda *ys: np.stack(ys), *(ours(case)(*row) for row in rows))
        stacked = [
            np.stack(xs, -1) if m else xs[0]
            for xs, m in zip(zip(*rows, strict=True), mapped, strict=True)
        ]
        axes = [-1 if m else None for m in mapped]
        assert_same(fx.vmap(ours(case), axes)(*stacked), looped)


@every_case
def test_one_trace_serves_two_sizes(case):
    traces = []

    def counted(*xs):
        traces.append(xs[0].shape[0])
        return ours(case)(*xs)

    general = fx.jit(counted, input_signature=specs(case))
    for size in (2, 5):
        assert_same(general(*arrays(case, size)), ours(case)(*arrays(case, size)))
    assert list(map(str, traces)) == ["n"]


def inexact(x):
    return jnp.issubdtype(x.dtype, jnp.inexact)


def random_like(xs, seed):
    return [uniform(*x.shape, dtype=x.dtype, seed=seed + i) for i, x in enumerate(xs)]


def pairing(xs, ys):
    """The bilinear form under which a pullback is the transpose of a derivative."""
    return sum(np.real(np.sum(np.asarray(x) * np.asarray(y))) for x, y in zip(xs, ys, strict=True))


def check_derivatives(f, xs, modes, order):
    """`f` maps a list of arrays to a list of arrays."""
    step, direction = 1e-6, random_like(xs, 100 * order)
    moved = [
        f([x + sign * step * d for x, d in zip(xs, direction, strict=True)]) for sign in (1, -1)
    ]
    numeric = [(np.asarray(a) - np.asarray(b)) / (2 * step) for a, b in zip(*moved, strict=True)]
    weights = random_like(numeric, 200 * order)

    def forward(xs):
        return fx.jvp(f, (xs,), (direction,))[1]

    def reverse(xs):
        return fx.vjp(f, xs)[1](weights)[0]

    if "forward" in modes:
        assert_same(forward(xs), numeric, tolerance=1e-5)
    if "reverse" in modes:
        expected = pytest.approx(pairing(weights, numeric), rel=1e-5, abs=1e-5)
        assert pairing(reverse(xs), direction) == expected
        assert pairing(fx.jit(reverse)(xs), direction) == expected
    for mode in modes if order > 1 else ():
        check_derivatives({"forward": forward, "reverse": reverse}[mode], xs, modes, order - 1)


@every_case
def test_two_derivatives_agree_with_finite_differences(case):
    xs = arrays(case)
    varying = [position for position, x in enumerate(xs) if inexact(x)]

    def f(values):
        given = dict(zip(varying, values, strict=True))
        outputs = ours(case)(*(given.get(position, x) for position, x in enumerate(xs)))
        return [y for y in fx.tree.leaves(outputs) if inexact(y)]

    if case.modes and varying:
        check_derivatives(f, [xs[position] for position in varying], case.modes, order=2)
    elif case is CASES["callback"]:
        with pytest.raises(ValueError, match="no derivative"):
            fx.jvp(ours(case), xs, xs)
    elif varying:
        agree(
            lambda lib, *xs: lib.jvp(functools.partial(case.function, lib), xs, xs), *case.make(3)
        )
    else:
        tangents = [np.zeros(x.shape, fx.float0) for x in xs]
        assert {t.dtype for t in fx.tree.leaves(fx.jvp(ours(case), xs, tangents)[1])} == {fx.float0}
