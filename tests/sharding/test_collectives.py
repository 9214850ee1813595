"""Each collective and its derivatives beside JAX, on a 4 x 2 mesh."""

import ferrax as fx
import numpy as np
import pytest
from oracle import agree, assert_same, staged, uniform

X = uniform(64, 8)
PAIRS, UNEVEN, HALVES = [[3, 0], [1, 2]], [[2], [0, 1, 3]], [[0, 5, 2, 7], [6, 1, 4, 3]]
RING = [(i, (i + 1) % 4) for i in range(4)]

CASES = {
    "psum": lambda lax, x: lax.psum(x, "i") + lax.psum(x, ("j", "i")) * lax.psum(1, "j"),
    "psum_of_shared": lambda lax, x: lax.psum(lax.psum(x, "i"), "i"),
    "pmean": lambda lax, x: lax.pmean(x, "i") - lax.pmean(x * x, ("i", "j")),
    "axis_index": lambda lax, x: x * lax.axis_index(("j", "i")) + lax.axis_index("i"),
    "all_gather": lambda lax, x: lax.all_gather(x, "i", axis=1),
    "all_gather_tiled": lambda lax, x: lax.all_gather(x, ("j", "i"), axis=1, tiled=True),
    "psum_scatter": lambda lax, x: lax.psum_scatter(x, ("j", "i"), scatter_dimension=1),
    "psum_scatter_tiled": lambda lax, x: lax.psum_scatter(x, "i", tiled=True),
    "all_to_all": lambda lax, x: lax.all_to_all(x, ("j", "i"), 1, 1),
    "all_to_all_tiled": lambda lax, x: lax.all_to_all(x, "i", 1, 0, tiled=True),
    "pswapaxes": lambda lax, x: lax.pswapaxes(x[:, :4], "i", 1),
    "ppermute": lambda lax, x: lax.ppermute(x, "i", RING) + lax.ppermute(x, "i", [(3, 1), (0, 2)]),
    "ppermute_two_axes": lambda lax, x: lax.ppermute(x, ("i", "j"), [(0, 7), (7, 2), (3, 3)]),
    "pshuffle": lambda lax, x: lax.pshuffle(x, "i", [2, 0, 3, 1]),
    "all_gather_groups": lambda lax, x: lax.all_gather(x, "i", axis_index_groups=PAIRS),
    "psum_scatter_groups": lambda lax, x: lax.psum_scatter(
        x, "i", axis_index_groups=PAIRS, tiled=True
    ),
    "all_to_all_groups": lambda lax, x: lax.all_to_all(
        x, ("i", "j"), 0, 1, axis_index_groups=HALVES, tiled=True
    ),
}
# JAX has these only where types do not say what varies.
UNCHECKED = {
    "psum_groups": lambda lax, x: lax.psum(x, "i", axis_index_groups=PAIRS),
    "psum_uneven_groups": lambda lax, x: lax.psum(x, "i", axis_index_groups=UNEVEN),
    "pmean_groups": lambda lax, x: lax.pmean(x, ("i", "j"), axis_index_groups=HALVES),
}


def on_mesh(m, body, check_vma=True):
    mesh = m.sharding.Mesh(np.reshape(m.devices(), (4, 2)), ("i", "j"))
    spec = m.P(("i", "j"))
    return m.shard_map(body, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=check_vma)


@pytest.mark.parametrize(
    ("name", "check_vma"),
    [(name, check) for name in CASES for check in (True, False)] + [(x, False) for x in UNCHECKED],
)
def test_values_and_derivatives(name, check_vma):
    def run(m, x):
        def body(block):
            return (CASES | UNCHECKED)[name](m.lax, m.numpy.sin(block))

        def energy(f):
            return lambda x: m.numpy.cos(f(x)).sum()

        def everything(x):
            f = on_mesh(m, body, check_vma)
            inside = on_mesh(m, m.grad(energy(body)), check_vma)
            return f(x), m.jvp(f, (x,), (x,)), m.grad(energy(f))(x), inside(x)

        results = staged(m, everything)(x)
        if m is fx:
            assert_same(fx.jit(everything)(x), results, tolerance=1e-4)
        return results

    agree(run, X, tolerance=1e-4)


@pytest.mark.parametrize("name", [*CASES, *UNCHECKED])
def test_vmap_around_inside_and_in_place_of_the_mesh(name):
    def body(block):
        return (CASES | UNCHECKED)[name](fx.lax, block)

    f, xs = on_mesh(fx, body), np.stack([X, X[::-1] * 2])
    expected = np.stack([f(x) for x in xs])
    assert_same(fx.vmap(f)(xs), expected)
    inside = on_mesh(fx, fx.vmap(body, in_axes=-1, out_axes=-1))(np.moveaxis(xs, 0, -1))
    assert_same(inside, np.moveaxis(expected, 0, -1))
    examples = fx.vmap(fx.vmap(body, axis_name="j"), axis_name="i")(X.reshape(4, 2, 8, 8))
    assert_same(examples.reshape(expected[0].shape), expected[0])


def test_those_that_jax_does_not_differentiate():
    def run(m, x):
        def body(x):
            lax = m.lax
            extremes = lax.pmax(x, "i"), lax.pmin(x, "i", axis_index_groups=PAIRS)
            sums = lax.psum(x > 0, "j"), lax.psum(x, ("i", 0))
            return *extremes, *sums, lax.all_to_all(x, ("j", "i"), 0, 1)

        return staged(m, on_mesh(m, body, check_vma=False))(x)

    agree(run, X)


def test_results_that_all_devices_share():
    def run(m, x):
        def body(x):
            return m.lax.all_gather(x, "i", to="invarying"), m.lax.pmax(m.lax.stop_gradient(x), "i")

        mesh = m.sharding.Mesh(m.devices(), ("i",))
        f = m.shard_map(body, mesh=mesh, in_specs=m.P("i"), out_specs=m.P())
        return staged(m, lambda x: (f(x), m.grad(lambda x: (f(x)[0] ** 3).sum())(x)))(x)

    agree(run, X)


def test_pbroadcast():
    result = on_mesh(fx, lambda x: fx.lax.pbroadcast(x, "i", 2))(X)
    assert_same(result, np.tile(X[32:48], (4, 1)))


def test_ragged_all_to_all():
    rng = np.random.default_rng(0)
    sizes = rng.integers(0, 3, (4, 4), "int32")
    starts, landings = sizes.cumsum(1, "int32") - sizes, sizes.cumsum(0, "int32") - sizes
    rows, expected = uniform(4, 8, 2), uniform(4, 9, 2)
    exchange = fx.pmap(lambda *xs: fx.lax.ragged_all_to_all(*xs, axis_name="i"), "i")
    result = exchange(rows, expected, starts, sizes, landings, sizes.T)
    for (sender, receiver), size in np.ndenumerate(sizes):
        start, landing = starts[sender, receiver], landings[sender, receiver]
        expected[receiver, landing : landing + size] = rows[sender, start : start + size]
    assert_same(result, expected)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda lax, x: lax.psum(x, "i", axis_index_groups=[[0, 1], [1, 2]]), "each index below 4"),
        (lambda lax, x: lax.all_gather(x, "i", axis_index_groups=UNEVEN), "groups of one size"),
        (lambda lax, x: lax.psum_scatter(x, "i"), "equal to 4"),
        (lambda lax, x: lax.all_to_all(x[:3], "i", 0, 0, tiled=True), "a multiple of 4"),
        (lambda lax, x: lax.ppermute(x, "i", [(0, 1), (2, 1)]), "distinct sources"),
        (lambda lax, x: lax.psum(x, ("i", "i")), "twice"),
        (lambda lax, x: lax.pcast(x, "i", to="same"), "for `to`"),
    ],
)
def test_mistakes(body, words):
    with pytest.raises(ValueError, match=words):
        on_mesh(fx, lambda x: body(fx.lax, x))(X)
