"""Rotations, interpolation on grids and vector quantization, against SciPy."""

import itertools
import pickle

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
import scipy.cluster.vq
import scipy.interpolate
import scipy.spatial.transform as reference
from ferrax.scipy.cluster.vq import vq
from ferrax.scipy.interpolate import RegularGridInterpolator
from ferrax.scipy.spatial.transform import Rotation, Slerp
from oracle import assert_same, uniform


@pytest.fixture(autouse=True)
def double_and_strict():
    with fx.enable_x64(True), fx.numpy_dtype_promotion("strict"), fx.numpy_rank_promotion("raise"):
        yield


def f64(*shape, **options):
    return uniform(*shape, dtype="float64", **options)


# The identity, half turns, and small angles on both sides of where a series takes over.
QUATS = np.array(
    [*f64(20, 4), *np.eye(4), [0, 1, -1, 0], *([x, 0, x, -1] for x in (1e-12, 0.07, 0.072))]
)
VECTORS, WEIGHTS = f64(len(QUATS), 3), f64(len(QUATS), low=0)
METHODS = {
    "as_quat": lambda r: (r.as_quat(), r.inv().as_quat(canonical=True, scalar_first=True)),
    "from_quat": lambda r: r.from_quat(3 * r.as_quat(), scalar_first=True).as_quat(),
    "matrix": lambda r: (r.as_matrix(), r.from_matrix(r.as_matrix()).as_quat(canonical=True)),
    "rotvec": lambda r: (r.as_rotvec(), r.from_rotvec(r.as_rotvec(True), True).as_quat()),
    "mrp": lambda r: (r.as_mrp(), r.from_mrp(3 * r.as_mrp()).as_quat()),
    "apply": lambda r: (r.apply(VECTORS), r[0].apply(VECTORS, True), r.apply(VECTORS[0])),
    "product": lambda r: ((r * r[::-1].inv()).as_quat(), (r[3] * r).as_quat()),
    "magnitude": lambda r: r.magnitude(),
    "mean": lambda r: (r.mean().as_matrix(), r.mean(WEIGHTS).as_matrix()),
    "concatenate": lambda r: r.concatenate([r[0], r[2:4], r.identity(2)]).as_quat(),
}


@pytest.mark.parametrize("name", METHODS)
def test_rotations(name):
    expected = METHODS[name](reference.Rotation.from_quat(QUATS))
    for wrap in (lambda f: f, fx.jit):
        assert_same(wrap(METHODS[name])(Rotation.from_quat(QUATS)), expected)


ORDERS = [a + b + c for a, b, c in itertools.product("xyz", repeat=3) if a != b != c]


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("seq", ORDERS + [seq.upper() for seq in ORDERS])
def test_euler_angles_with_gimbal_locks(seq):
    locks = (0, 180) if seq[0] == seq[2] else (-90, 90)
    angles = np.array([*(90 * f64(8, 3)), *([20, lock, -50] for lock in locks)])
    ours, theirs = (kind.from_euler(seq, angles, True) for kind in (Rotation, reference.Rotation))
    assert_same((ours.as_quat(), ours.as_euler(seq)), (theirs.as_quat(), theirs.as_euler(seq)))


def test_single_precision_keeps_small_angles_and_locks():
    angles = np.float32([[1e-6, -2e-6, 3e-6], [0.3, np.pi / 2, 0]])
    np.testing.assert_allclose(Rotation.from_euler("xyz", angles).as_euler("xyz"), angles, 1e-5)
    assert_same(
        Rotation.from_quat(np.float32([3e30, 0, 0, 4e30])).quat, np.float32([0.6, 0, 0, 0.8])
    )


@pytest.mark.parametrize("form", ["rotvec", "mrp", "euler", "matrix"])
def test_a_round_trip_has_the_identity_for_its_jacobian_even_at_no_rotation(form):
    before = ["xyz"] * (form == "euler")

    def trip(x):
        there = getattr(Rotation.from_rotvec(x), f"as_{form}")(*before)
        return getattr(Rotation, f"from_{form}")(*before, there).as_rotvec()

    points = np.array([np.zeros(3), [1e-9, 0, 0], *f64(3, 3) / 2])
    assert_same(fx.vmap(fx.jacrev(trip))(points), np.tile(np.eye(3), (5, 1, 1)))


def test_the_mean_of_equal_rotations_is_differentiated_twice():
    def mean(x):
        return Rotation.from_rotvec(jnp.stack([x, x])).mean().as_rotvec() ** 2

    curvatures = np.einsum("ij,ik->ijk", 2 * np.eye(3), np.eye(3))
    for x in (np.zeros(3), VECTORS[0] / 2):
        assert_same(fx.hessian(mean)(x), curvatures)


def test_apply_has_the_gradient_of_the_matrix():
    turn, v = Rotation.from_quat(QUATS[0]), VECTORS[0]
    expected = fx.grad(lambda r: (r.as_matrix() @ v)[0])(turn)
    assert_same(fx.grad(lambda r: r.apply(v)[0])(turn).quat, expected.quat)


@pytest.mark.parametrize("name", ["rotvec", "matrix", "mrp", "magnitude", "mean"])
def test_quaternions_of_integers_give_floats(name):
    quats = np.eye(4, dtype=int)[np.arange(len(QUATS)) % 3]
    assert_same(*(METHODS[name](Rotation(jnp.asarray(quats, kind))) for kind in (int, float)))


def test_random_rotations_are_uniform():
    matrices = np.asarray(Rotation.random(fx.random.key(0), 20_000).as_matrix())
    # Each element of such a matrix is uniform from -1 to 1.
    quartiles = np.quantile(matrices.reshape(-1, 9), [0.25, 0.5, 0.75], 0).T
    np.testing.assert_allclose(quartiles, [[-0.5, 0, 0.5]] * 9, atol=0.03)


def test_slerp_and_its_extrapolation():
    times, moments = np.array([-1, 0, 0.5, 4]), np.linspace(-1, 4, 11)
    ours = Slerp.init(times, Rotation.from_quat(QUATS[:4]))
    theirs = reference.Slerp(times, reference.Rotation.from_quat(QUATS[:4]))
    assert_same(fx.jit(lambda f, t: f(t).quat)(ours, moments), theirs(moments).as_quat())
    steady = Slerp.init([0, 1], Rotation.from_euler("z", [[0], [0.5]]))
    assert steady(3).single
    assert_same(steady([-1, 3]).as_rotvec()[:, 2], np.array([-0.5, 1.5]))


def test_jit_follows_a_rotation_that_it_captures_without_tracing_again():
    scene = {"turns": Rotation.identity(2)}
    function = fx.jit(lambda x: scene["turns"].apply(x))
    assert function(VECTORS[0]).tolist() == function(VECTORS[0]).tolist()
    assert "traced once" in str(function.explain())
    scene["turns"] = Rotation.from_quat(QUATS[:2])
    assert_same(function(VECTORS[0]), scene["turns"].apply(VECTORS[0]))


GRID = np.array([-1, 0, 0.5, 2]), np.array([1.5, 1, -2]), np.array([-2.0, 2])
POINTS = np.array([*f64(30, 3), [0.25, 1.25, 0], [2, -2, 2], [-1, 1.5, -2], [0, np.nan, 0]])


@pytest.mark.parametrize("fill", [np.nan, 7, None])
@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("values", [f64(4, 3, 2), uniform(4, 3, 2, 2, dtype="complex128")])
def test_interpolation_on_a_grid_that_ascends_and_descends(values, method, fill):
    ours = RegularGridInterpolator(GRID, values, method, False, fill)
    expected = scipy.interpolate.RegularGridInterpolator(GRID, values, method, False, fill)(POINTS)
    assert_same(ours(tuple(POINTS.T)), expected)
    assert_same(fx.jit(fx.vmap(lambda f, x: f(x)[0], (None, 0)))(ours, POINTS), expected)


def test_interpolation_is_differentiated_in_the_points_the_values_and_the_grid():
    function = RegularGridInterpolator([[0.0, 1, 3], [5.0]], [[0.0], [10], [20]])
    slopes, in_point = fx.grad(lambda f, x: f(x)[0], (0, 1))(function, jnp.array([1.5, 5]))
    assert in_point.tolist() == [5, 0] and slopes.values.tolist() == [[0], [0.75], [0.25]]
    assert slopes.grid[0].tolist() == [0, -3.75, -1.25]


def test_they_are_stored_under_public_names(tmp_path):
    things = [
        RegularGridInterpolator(GRID, f64(4, 3, 2), "nearest"),
        Slerp.init([0, 1, 2], Rotation.from_quat(QUATS[:3])),
    ]
    stored = pickle.dumps(things)
    fx.save_weights(tmp_path / "things.safetensors", things)
    assert b"_src" not in stored
    for copy in (pickle.loads(stored), fx.load_weights(tmp_path / "things.safetensors")):
        assert fx.tree.structure(copy) == fx.tree.structure(things)
        assert_same(fx.tree.leaves(copy), fx.tree.leaves(things))


@pytest.mark.parametrize("width", [(), (1,), (7,)])
def test_quantization_far_from_the_origin_in_single_precision(width):
    points, book = uniform(50, *width) + 3000, uniform(6, *width) + 3000
    codes, distances = scipy.cluster.vq.vq(points.astype(float) - 3000, book.astype(float) - 3000)
    assert_same(vq(points, book), (codes.astype(int), distances.astype("float32")))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Rotation.from_quat(np.ones(3)), "last axis of size 4"),
        (lambda: Rotation.from_matrix(np.eye(4)), "3 by 3"),
        (lambda: Rotation.from_euler("xY", [1, 2]), "'xyz'"),
        (lambda: Rotation.from_euler("xy", [1, 2, 3]), "last axis of size 2"),
        (lambda: Rotation.identity().as_euler("xxy"), "twice in a row"),
        (lambda: Rotation.identity(3).mean([1, 2]), "a weight for each"),
        (lambda: Slerp.init([0, 0], Rotation.identity(2)), "ascend"),
        (lambda: Slerp.init([0], Rotation.identity(1)), "at least two"),
        (lambda: RegularGridInterpolator([[0, 2, 1]], np.ones(3)), "ascend or descend"),
        (lambda: RegularGridInterpolator([[0, 1]], np.ones(3)), "3 values along axis 0"),
        (lambda: RegularGridInterpolator(GRID, f64(4, 3, 2))(np.ones(2)), "has 3 axes"),
        (lambda: vq(np.ones((2, 3)), np.ones((2, 1))), "one width"),
    ],
)
def test_bad_input_is_explained(call, words):
    with pytest.raises(ValueError, match=words):
        call()
