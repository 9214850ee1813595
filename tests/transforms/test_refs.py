"""Refs: indexing, each transformation, derivative rules, and misuse."""

import functools

import ferrax as fx
import ferrax.numpy as jnp
import jax
import numpy as np
import pytest
from ferrax import lax
from ferrax.experimental.ode import odeint
from oracle import agree, assert_same, uniform

GRID = uniform(3, 4, 5)
I = np.s_  # noqa: E741
WRAPS = {"eager": lambda f: f, "jit": fx.jit}
each_way = pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)


@pytest.mark.parametrize(
    "index",
    [
        *(..., (), 1, -1, I[1:], I[::2], I[::-1], I[:, 1], I[..., 0], I[1, 2, 3], I[2:2]),
        *(I[None, ...], I[None, 1], I[:, None, 1:3], True, I[True, 1], GRID[:, 0, 0] > 0, GRID > 0),
        *(
            np.array([2, 0]),
            I[np.array([0, 2]), :, np.array([4, 1])],
            I[:, np.array([[0], [3]]), ::2],
        ),
    ],
    ids=str,
)
def test_indices_are_numpys(index):
    value = uniform(*GRID[index].shape, seed=1)
    expected = GRID.copy()
    expected[index] = value
    expected[index] += 2

    def run(ref):
        old = fx.ref.swap(ref, index, value)
        fx.ref.addupdate(ref, index, 2)
        return old, ref[index], ref[...]

    for wrap in WRAPS.values():
        assert_same(wrap(run)(fx.new_ref(GRID)), (GRID[index], expected[index], expected))
    stacked = fx.new_ref(np.stack([GRID, GRID], 2))
    assert_same(fx.vmap(run, 2)(stacked)[0], np.stack([GRID[index]] * 2))
    assert_same(stacked[:, :, 1], expected)


def test_the_functions_of_ref_and_moving_slices():
    def run(lib, grid, start):
        @lib.jit
        def f(ref, start):
            lib.ref.set(ref, (lib.ds(start, 2), 1), grid[0, :2] * 3)
            lib.ref.addupdate(ref, lib.numpy.array([0, 0, 2]), grid)
            ref.at[1:][0, 1:3] = grid[2, :2]
            ref.at[0].at[:, 1][...] += 1
            scratch = lib.empty_ref(lib.typeof(grid[0]))
            scratch[...] = lib.ref.swap(ref, 1, grid[2])
            old = lib.ref.get(scratch)
            lib.free_ref(scratch)
            return old, ref.at[:, 1][2], ref[0, lib.ds(start, 2)], grid[lib.ds(start, 2)]

        ref = lib.new_ref(grid)
        return f(ref, start), lib.freeze(ref)

    agree(run, GRID, np.int32(1))
    x = jnp.arange(7)
    assert fx.jit(lambda i: x[fx.ds(i, 3, 2)])(1).tolist() == [1, 3, 5]
    assert [x[fx.ds(start, 2)].tolist() for start in (-3, 9)] == [[4, 5], [5, 6]]
    assert set(jax.ref.__all__) == set(fx.ref.__all__)


@each_way
@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        *(
            (1, inner)
            for inner in (..., I[2, 1:], I[None, -1], I[:, np.array([4, 0])], GRID[0] > 0)
        ),
        (I[2, -1], np.array([3, 1])),
        (I[:, 1], I[::2, 3]),
        (np.array([1, 1, 0]), I[0, 1:]),
        (I[::-1, np.array([2, 2]), 1:4], I[1:, 0]),
        (I[np.array([-1, 2]), None, ::2, 3], I[0, :, 1]),
    ],
    ids=str,
)
def test_a_part_writes_just_what_its_index_chooses(wrap, outer, inner):
    chosen = np.arange(GRID.size).reshape(GRID.shape)[outer][inner]
    value, expected = uniform(*chosen.shape, seed=1), GRID.copy()
    expected.flat[chosen] = value + 2

    def run(part):
        old = fx.ref.swap(part, inner, value)
        part.addupdate(2, inner)
        return old, part[inner]

    ref = fx.new_ref(GRID)
    found = wrap(run)(ref.at[outer])
    assert_same((*found, ref[...]), (GRID.flat[chosen], value + 2, expected))


def test_parts_are_arguments():
    ref = fx.new_ref(jnp.zeros((3, 4), "int32"))
    bump = fx.jit(lambda part: part.addupdate(1, 0))
    bump(ref.at[0]), bump(ref.at[2])
    assert bump._cache_size() == 1
    fx.jit(lambda ref, i: bump(ref.at[..., fx.ds(i, 2)].at[1]))(ref, 2)
    lax.cond(True, bump, lambda _: None, ref.at[:, 3])
    fx.checkpoint(bump)(ref.at[2, 1:])
    ref.at[jnp.array([0, 0])][5] = 9
    assert ref[...].tolist() == [[1, 0, 0, 1], [0, 0, 1, 0], [1, 1, 0, 0]]
    with pytest.raises(TypeError, match="part of a ref"):
        fx.vmap(bump)(ref.at[0])


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_updates_rows_by_any_index(reverse):
    def step(total, rows):
        row, nested = rows
        before = row[...]
        row[total % 4, 1:3] = 5.0
        old = fx.ref.swap(row, I[jnp.array([[3], [0]]), ::2], before[0, 0])
        row.addupdate(before[1])
        lax.fori_loop(0, 2, lambda i, _: nested.addupdate(row[2, 2], i), None)
        return total + 1, (before, old, fx.ref.swap(row, ..., 2 * row[...]))

    def run():
        refs = fx.new_ref(GRID), fx.new_ref(GRID[:, 0])
        return lax.scan(step, jnp.int32(1), refs, reverse=reverse), [ref[...] for ref in refs]

    found = run()
    with fx.disable_jit():
        assert_same(found, run())


def test_types():
    ref = fx.new_ref(jnp.zeros(3))
    ty = fx.typeof(ref)
    assert isinstance(ty, fx.ref.AbstractRef) and not isinstance(ty.inner_aval, fx.ref.AbstractRef)
    assert ty == fx.ref.AbstractRef(fx.typeof(ref[...])) and repr(ty) == "Ref{float32[3]}"
    assert fx.jit(lambda r: isinstance(r, fx.Ref) and not isinstance(r, fx.Array))(ref)
    key = fx.new_ref(fx.random.split(fx.random.key(0)))
    key[1] = fx.random.key(3)
    assert fx.random.key_data(key[1]).tolist() == [0, 3]


def test_refs_of_every_kind_of_number_and_of_no_elements():
    flags, half, pair, none = (
        fx.new_ref(jnp.zeros(size, dtype))
        for size, dtype in [(2, bool), (2, "bfloat16"), (2, "complex64"), ((0, 2), "uint8")]
    )
    flags[0], pair[1], none[...] = True, 1j, 200
    half.addupdate(1.5, jnp.array([1, 1]))
    lax.scan(lambda _, row: (None, row.addupdate(1)), None, none)
    found = [ref[...].tolist() for ref in (flags, half, pair, none)]
    assert found == [[True, False], [0, 3], [0, 1j], []]


def test_a_program_shows_its_refs_and_compiles_ahead_of_time():
    total = fx.new_ref(0.0)

    def f(ref, x):
        ref[...] = x
        total.addupdate(ref[...].sum())

    ref, x = fx.new_ref(jnp.zeros(2)), jnp.ones(2)
    text = str(fx.make_jaxpr(f)(ref, x))
    assert all(
        word in text for word in ("Ref{f32[2]}", "Ref{f32[]}", "swap(", "get(", "addupdate(")
    )
    assert fx.eval_shape(f, ref, x) is None and total[...] == 0
    lowered = fx.jit(f).lower(fx.ShapeDtypeStruct((2,), "float32", is_ref=True), x)
    assert "Fused plan" in repr(lowered)
    compiled = lowered.compile()
    compiled(ref, x), compiled(ref, 2 * x)
    assert (ref[...].tolist(), total[...]) == ([2, 2], 6)
    with pytest.raises(TypeError, match="compiled for"):
        compiled(x, x)


def test_a_trace_serves_each_ref_of_its_type():
    bump = fx.jit(lambda ref: ref.addupdate(1))
    one, other = fx.new_ref(1), fx.new_ref(10)
    bump(one), bump(other), bump(one)
    assert (one[...], other[...], bump._cache_size()) == (3, 11, 1)
    read = fx.jit(lambda x: x[...])
    read(one[...]), read(one)
    assert "int32[] -> Ref{int32[]}" in read.explain()


@each_way
def test_mapping_twice_over_a_ref(wrap):
    def distance(x, y, out):
        out[...] = ((x - y) ** 2).sum()

    points, out = uniform(3, 4), fx.new_ref(jnp.zeros((3, 2)))
    wrap(fx.vmap(fx.vmap(distance, (0, None, 0)), (None, 0, 1)))(points, points[:2], out)
    assert_same(out[...], ((points[:, None] - points[:2]) ** 2).sum(-1))


@each_way
def test_examples_that_take_different_paths_write_only_their_own(wrap):
    def f(ref, n):
        lax.cond(n > 1, lambda: ref.addupdate(10, 0), lambda: None)
        lax.switch(n, [lambda r: None, lambda r: r.addupdate(100, 1)], ref)
        lax.fori_loop(0, n, lambda i, _: ref.addupdate(1, i), None)

    ref = fx.new_ref(jnp.zeros((3, 2), "int32"))
    wrap(fx.vmap(f))(ref, jnp.arange(3))
    assert ref[...].tolist() == [[0, 0], [1, 100], [11, 101]]
    shared = fx.new_ref(0)
    with pytest.raises(ValueError, match="unbatched array reference"):
        wrap(fx.vmap(lambda p: lax.cond(p, lambda: shared.addupdate(1), lambda: None)))(ref[0] > 0)


@each_way
def test_a_loops_condition_may_write(wrap):
    def f():
        def test(n):
            tests[...] += 1
            return n < 3

        return lax.while_loop(test, lambda n: n + 1, 0)

    tests = fx.new_ref(0)
    assert (wrap(f)(), tests[...]) == (3, 4)


def test_loops_without_jit_take_refs():
    ref = fx.new_ref(jnp.zeros((2, 2)))
    with fx.disable_jit():
        lax.scan(lambda n, row: (n + 1, row.addupdate(n, 0)), 1.0, ref)
    assert ref[...].tolist() == [[1, 0], [2, 0]]


def tapped(lib):
    """Leaves its cotangent in a ref, and scales it by what was there."""
    tap = lib.custom_vjp(lambda ref, x: x)

    def backward(ref, g):
        return None, g * lib.ref.swap(ref, ..., g)

    tap.defvjp(lambda ref, x: (x, ref), backward)
    return tap


PLACES = {
    "plain": lambda lib, f: f,
    "jit": lambda lib, f: lib.jit(lib.jit(f)),
    "scan": lambda lib, f: lambda r, x: lib.lax.fori_loop(0, 2, lambda _, x: f(r, x), x),
    "cond": lambda lib, f: lambda r, x: lib.lax.cond(x > 0, f, lambda r, x: x, r, x),
    "checkpoint": lambda lib, f: lib.jit(lib.checkpoint(f)),
}


@pytest.mark.parametrize("name", [name for name in PLACES if name != "cond"])  # JAX fails there.
def test_a_backward_rule_reads_and_writes_a_ref(name):
    place = PLACES[name]

    def run(lib, x):
        tap, ref = tapped(lib), lib.new_ref(np.float32(3))
        slope = lib.grad(place(lib, lambda r, x: lib.numpy.sin(tap(r, x * x))), 1)
        return slope(ref, x), ref[...] + 0, slope(ref, x), lib.jit(slope)(ref, x), ref[...]

    agree(run, np.float32(0.7))


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("is_read_forward", [False, True])
def test_a_backward_rule_reads_a_ref_afresh(place, is_read_forward):
    scale = fx.new_ref(jnp.float32(1))
    tap = fx.custom_vjp(lambda x: x + 0 * scale[...] if is_read_forward else x)
    tap.defvjp(lambda x: (tap(x), None), lambda _, g: (g * scale[...],))
    function = place(fx, lambda _, x: tap(x))
    power = 2 if place is PLACES["scan"] else 1
    slope, (_, pullback) = fx.grad(function, 1), fx.vjp(functools.partial(function, None), 2.0)
    jitted = fx.jit(slope)
    assert slope(None, 2.0) == jitted(None, 2.0) == 1
    scale[...] = 7
    assert slope(None, 2.0) == jitted(None, 2.0) == pullback(1.0)[0] == 7**power


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_a_ref_that_both_passes_write(place):
    tap = tapped(fx)

    def f(ref, x):
        ref[...] += 1
        return 2 * tap(ref, x)

    def by_hand(steps):
        held, slope = 3 + steps, 1
        for _ in range(steps):
            held, slope = 2 * slope, 2 * slope * held
        return slope, held

    for wrap in WRAPS.values():
        ref = fx.new_ref(3.0)
        slope = wrap(fx.grad(place(fx, f), 1))(ref, 1.0)
        assert (slope, ref[...]) == by_hand(2 if place is PLACES["scan"] else 1)


@each_way
@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_each_example_and_each_row_keeps_its_own_cotangent(wrap, place):
    tap, xs = tapped(fx), jnp.array([1.0, 2, 3])
    f = place(fx, lambda r, x: tap(r, x) ** 2)
    alone = [fx.new_ref(1.0) for _ in xs]
    expected = [fx.grad(f, 1)(ref, x) for ref, x in zip(alone, xs, strict=True)]
    for slope in (
        fx.vmap(fx.grad(f, 1)),
        fx.grad(lambda r, xs: fx.vmap(f)(r, xs).sum(), 1),
        fx.grad(lambda r, xs: lax.map(lambda pair: f(*pair), (r, xs)).sum(), 1),
    ):
        ref = fx.new_ref(jnp.ones(3))
        assert_same(
            (wrap(slope)(ref, xs), ref[...]),
            (np.stack(expected), np.stack([r[...] for r in alone])),
        )


@each_way
@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_a_backward_rule_writes_only_for_examples_that_reach_it(wrap, place):
    tap, xs = tapped(fx), jnp.array([1.0, -2, 3])
    inner = place(fx, lambda r, x: tap(r, x) ** 2)

    def f(ref, x):
        return lax.cond(x > 0, inner, lambda _, x: 5 * x, ref, x)

    alone, ref = [fx.new_ref(7.0) for _ in xs], fx.new_ref(jnp.full(3, 7.0))
    expected = [fx.grad(f, 1)(own, x) for own, x in zip(alone, xs, strict=True)]
    slope = wrap(fx.grad(lambda r, xs: fx.vmap(f)(r, xs).sum(), 1))(ref, xs)
    assert_same((slope, ref[...]), (np.stack(expected), np.stack([r[...] for r in alone])))
    assert ref[1] == 7


def test_a_forward_rule_writes_only_in_the_steps_that_an_example_takes():
    double = fx.custom_jvp(lambda ref, x: 2 * x)
    double.defjvp(lambda x, t: (x[0].addupdate(1) or 2 * x[1], 2 * t[1]))
    steps, xs = fx.new_ref(jnp.zeros(3, "int32")), jnp.array([1.0, 3, 9])
    grow = fx.vmap(lambda r, x: lax.while_loop(lambda x: x < 8, lambda x: double(r, x), x))
    assert fx.jvp(functools.partial(grow, steps), (xs,), (xs,))[1].tolist() == [8, 12, 9]
    assert steps[...].tolist() == [3, 2, 0]


def test_a_backward_rule_cannot_write_a_shared_ref_for_only_some_examples():
    calls, tap = fx.new_ref(0), fx.custom_vjp(lambda x: x)
    tap.defvjp(lambda x: (x, None), lambda _, g: (calls.addupdate(1) or g,))
    f = fx.vmap(lambda x: lax.cond(x > 0, tap, lambda x: x, x))
    with pytest.raises(ValueError, match="unbatched"):
        fx.grad(lambda xs: f(xs).sum())(-jnp.ones(2))


@pytest.mark.parametrize("name", PLACES)
@pytest.mark.parametrize("is_passed", [False, True])
def test_a_second_derivative_never_finds_a_ref_out_of_date(name, is_passed):
    ref, square = fx.new_ref(1.0), fx.custom_jvp(lambda own, x: x * x)

    @square.defjvp
    def _(primals, tangents):
        y = square(*primals)
        return y, (primals[0] if is_passed else ref)[...] * y * tangents[1]

    def step(_, x):
        ref.addupdate(1.0)
        return square(ref if is_passed else None, x)

    def curvature(f):
        ref[...] = 1.0
        return fx.grad(fx.grad(lambda x: f(None, f(None, x))))(1.01)

    placed = PLACES[name](fx, step)
    if is_passed or name in ("plain", "jit"):
        plain = (lambda _, x: step(_, step(_, x))) if name == "scan" else step
        assert_same(curvature(placed), curvature(plain))
    else:
        with pytest.raises(ValueError, match="pass the ref to that function"):
            curvature(placed)


def test_a_rule_sees_what_the_function_wrote_before_it():
    scale = fx.new_ref(1.0)
    f = fx.custom_jvp(lambda x: x)
    f.defjvp(lambda x, t: (x[0], t[0] * scale[...]))

    def g(x):
        scale[...] = 5.0
        y = f(x)
        scale[...] = 1.0
        return y

    for place in PLACES.values():
        assert fx.grad(place(fx, lambda _, x: g(x)), 1)(None, 1.0) in (5, 25)


@each_way
@pytest.mark.parametrize("inner", WRAPS.values(), ids=WRAPS)
def test_rules_of_functions_of_differentiated_refs(wrap, inner):
    read = fx.custom_vjp(lambda ref: ref[...])
    read.defvjp(lambda ref: (read(ref), None), lambda _, g: (3 * g,))

    @fx.custom_jvp
    def square(ref):
        ref[...] = ref[...] ** 2

    @square.defjvp
    def _(primals, tangents):
        tangents[0][...] *= 10
        return square(*primals), None

    def f(x):
        ref, factor = fx.new_ref(x), fx.new_ref(2.0)
        scaled = fx.custom_jvp(lambda x: x * factor[...])
        scaled.defjvp(lambda x, t: (scaled(*x), t[0] * factor[...]))
        inner(square)(ref)
        return inner(scaled)(inner(read)(ref))

    assert fx.value_and_grad(wrap(f))(3.0) == wrap(fx.value_and_grad(f))(3.0) == (18, 60)


def test_a_checkpoint_writes_once_and_recomputes_from_what_it_read():
    ref = fx.new_ref(2.0)

    @fx.checkpoint
    def f(x):
        y = jnp.sin(x * ref[...])
        ref[...] += 1
        return y

    assert_same(fx.grad(f)(1.0), np.float32(2 * np.cos(2)))
    assert ref[...] == 3


@pytest.mark.parametrize("is_jitted", [False, True])
def test_a_ref_without_gradients(is_jitted):
    def run(lib, x):
        def f(x, outer):
            inner = lib.new_ref(x, kind="no_grad_no_remat")
            inner[...] *= x
            outer[...] += x * x
            return x * inner[...] * outer[...]

        outer = lib.new_ref(x, kind="no_grad_no_remat")
        return lib.grad(lib.jit(f) if is_jitted else f)(x, outer), outer[...]

    agree(run, np.float32(2))


def test_a_saved_model_keeps_what_its_refs_held_even_for_its_rules(tmp_path):
    weight, scale = fx.new_ref(2.0), fx.new_ref(3.0)
    times = fx.custom_vjp(lambda x: x * weight[...])
    times.defvjp(lambda x: (times(x), None), lambda _, g: (g * scale[...] * weight[...],))
    program = fx.trace_program(lambda x: times(x).sum(), fx.Spec((None,)))
    fx.save_inference_model(tmp_path / "m", program.feed_vars, program.fetch_vars, program=program)
    weight[...], scale[...] = 5.0, 7.0
    loaded, x = fx.load_inference_model(tmp_path / "m")[0], jnp.ones(1)
    assert (loaded(x), fx.grad(loaded)(x), program(x), fx.grad(program)(x)) == (2, 6, 5, 35)


def test_weights_that_a_loop_reads_from_a_ref_are_kept_once():
    weights = fx.new_ref(jnp.eye(8))
    loop = fx.jit(lambda x: lax.fori_loop(0, 50, lambda _, x: weights[...] @ x, x))
    assert sum(leaf.size for leaf in fx.tree.leaves(fx.vjp(loop, jnp.ones(8))[1])) == 64


def test_derivatives_by_refs_go_into_refs():
    def f(ref, y):
        ref[0] = jnp.sin(ref[1]) * y
        return (ref[...] ** 2).sum()

    def pure(x, y):
        x = x.at[0].set(jax.numpy.sin(x[1]) * y)
        return (x**2).sum(), x

    x, y, one = uniform(3), np.float32(1.5), np.float32(1)
    ref, sink, other = fx.new_ref(x), fx.new_ref(3 * x), fx.new_ref(y)
    value, pullback = fx.vjp(f, ref, y)
    pullback.with_refs(sink, other)(one)
    results, by_jax = jax.vjp(pure, jax.numpy.array(x), y)
    by_x, by_y = by_jax((one, 3 * x))
    assert_same((value, ref[...], sink[...], other[...]), (*results, by_x, y + by_y))
    fx.vjp(lambda r: r[1] * 3, ref)[1].with_refs(sink)(one)
    assert_same(sink[...], by_x.at[1].add(3))
    ref, tangent = fx.new_ref(x), fx.new_ref(2 * x)
    value, slope = fx.jvp(f, (ref, y), (tangent, y))
    expected = jax.jvp(pure, (jax.numpy.array(x), y), (2 * x, y))
    assert_same(((value, ref[...]), (slope, tangent[...])), expected)


def test_the_gradient_of_a_loop_that_reads_elements_never_passes_over_them_all():
    def f(lib, x):
        ref = lib.new_ref(x)

        def step(i, total):
            ref[i] = lib.numpy.sin(ref[i - 1]) + ref[i] * x[i] * x[i // 2]
            return total + ref[i] ** 2

        return lib.lax.fori_loop(1, len(x), step, 0.0)

    x = uniform(37, low=-1, high=1)
    agree(lambda lib, x: lib.jit(lib.grad(functools.partial(f, lib)))(x), x)
    plan = fx.jit(fx.grad(functools.partial(f, fx))).lower(x).compile().as_text()
    loops = [line for line in plan.splitlines() if "over 36 in order" in line]
    bodies = [line[line.index("{") : line.rindex("}")] for line in loops]
    assert len(loops) == 2 and not any("<" in body for body in bodies)  # That marks an inner loop.


@each_way
def test_gradients_add_up_in_a_ref(wrap):
    def f(w, batches):
        total = fx.new_ref(jnp.zeros_like(w))

        def step(_, x):
            loss, pullback = fx.vjp(lambda w, x: jnp.tanh(x @ w).sum(), w, x)
            return None, pullback.with_refs(total, None)(jnp.ones_like(loss))[1]

        by_batch = lax.scan(step, None, batches)[1]
        return fx.freeze(total), by_batch

    w, batches = uniform(4, 2), uniform(3, 5, 4)
    expected = jax.grad(lambda w, x: jax.numpy.tanh(x @ w).sum(), (0, 1))(w, batches)
    assert_same(wrap(f)(w, batches), expected)


def test_a_solver_reads_a_ref():
    scale = fx.new_ref(2.0)
    solve = fx.jit(lambda b: fx.scipy.sparse.linalg.cg(lambda x: scale[...] * x, b)[0].sum())
    assert (solve(jnp.ones(2)), fx.grad(solve)(jnp.ones(2))[0]) == (1, 0.5)
    scale[...] = 4
    assert (solve(jnp.ones(2)), fx.grad(solve)(jnp.ones(2))[0]) == (0.5, 0.25)


@each_way
def test_odeint_differentiates_with_what_its_refs_held(wrap):
    def decay(rate, start):
        y = odeint(lambda y, t: -rate[...] * y, start, jnp.array([0.0, 1.0]))[1]
        rate[...] = 0.0
        return y

    by_start = wrap(fx.grad(decay, 1))(fx.new_ref(2.0), 1.0)
    by_rate = wrap(fx.grad(lambda rate: decay(fx.new_ref(rate), 1.0)))(2.0)
    assert_same((by_start, by_rate), (np.float32(np.exp(-2)), np.float32(-np.exp(-2))))


def leaked():
    held = []
    fx.jit(lambda: held.append(fx.new_ref(jnp.float32(1))))()
    return held[0]


def frozen_after_a_call(ref):
    read = fx.jit(lambda: ref[...])
    read(), fx.freeze(ref), read()


def written_by_a_callback(ref):
    fx.jit(lambda: (ref.addupdate(1.0), fx.debug.callback(lambda: ref.addupdate(1.0)))[0])()


def kept_from_inside(_):
    fx.grad(fx.jit(lambda x: tapped(fx)(fx.new_ref(1.0), x)))(1.0)


def scanned_and_closed_over(ref):
    lax.scan(lambda _, row: (None, row.addupdate(ref[0])), None, ref)


MISUSES = [
    (ValueError, "at both a and b", lambda r: fx.jit(lambda a, b: a[...])(r, r)),
    (ValueError, "at both `a` and `b`", lambda r: fx.vmap(lambda a, b: a[...])(r, r)),
    (
        ValueError,
        "at both a and b",
        lambda r: fx.jit(
            lambda: (lambda f: (f.defjvps(), f)[1])(fx.custom_jvp(lambda a, b: a[...]))(r, r)
        )(),
    ),
    (ValueError, "closed over and passed as the argument a", lambda r: fx.jit(lambda a: r[...])(r)),
    (ValueError, "also reached in another way", scanned_and_closed_over),
    (ValueError, "returned a mutable array", lambda r: fx.jit(lambda a: a)(r)),
    (ValueError, "returned a mutable array", lambda r: fx.jit(fx.new_ref)(1.0)),
    (ValueError, "returned a mutable array", lambda r: lax.fori_loop(0, 2, lambda _, a: a, r)),
    (ValueError, "returned a mutable array", lambda r: lax.cond(True, lambda: r, lambda: r)),
    (ValueError, "function that made it", lambda r: fx.jit(fx.freeze)(r)),
    (ValueError, "function that made it", lambda r: fx.jit(lambda: fx.freeze(r))()),
    (ValueError, "unbatched", lambda r: fx.vmap(lambda x: r.addupdate(x))(jnp.ones(3))),
    (ValueError, "unbatched", lambda r: fx.vmap(lambda i: r.addupdate(1, i))(jnp.arange(2))),
    (ValueError, "stop_gradient", lambda r: fx.grad(fx.jit(lambda x: r.addupdate(x) or x))(1.0)),
    (ValueError, "with_refs", lambda r: fx.vjp(lambda a: a[0], r)[1](1.0)),
    (ValueError, "will be gone", kept_from_inside),
    (RuntimeError, "frozen", frozen_after_a_call),
    (
        RuntimeError,
        "frozen",
        lambda r: fx.jit(lambda x: [fx.freeze(a := fx.new_ref(x)), a[...]])(1),
    ),
    (RuntimeError, "inside a call that writes it", written_by_a_callback),
    (fx.errors.UnexpectedTracerError, "outside that trace", lambda _: leaked()[...]),
    (TypeError, r"r\[\.\.\.\]", jnp.sin),
    (TypeError, "is a ref", fx.grad(lambda a: a[0])),
    (TypeError, "cannot hold a ref", fx.new_ref),
    (TypeError, "needs a ref", lambda r: fx.ref.get(r[...])),
    (IndexError, "does not fit", lambda r: r[fx.ds(0, 3)]),
]


@pytest.mark.parametrize(("error", "pattern", "misuse"), MISUSES)
def test_misuse_is_refused_and_changes_nothing(error, pattern, misuse):
    ref = fx.new_ref(jnp.ones(2))
    with pytest.raises(error, match=pattern):
        misuse(ref)
    assert misuse is frozen_after_a_call or ref[...].tolist() == [1, 1]
