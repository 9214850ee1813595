"""`shard_map` with specs, control flow, derivatives and effects, beside JAX."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax.experimental import checkify, io_callback
from oracle import agree, assert_same, on_both, staged, uniform

X, W = uniform(16, 8), uniform(8, 8)
P = fx.P


def grid(m):
    return m.sharding.Mesh(np.reshape(m.devices(), (4, 2)), ("i", "j"))


def row(m):
    return m.sharding.Mesh(m.devices(), ("i",))


def by_rows(m, body, out_specs=None, **options):
    """`body(block, w)`, where all devices share `w`."""
    out_specs = m.P("i") if out_specs is None else out_specs
    return m.shard_map(
        body, mesh=row(m), in_specs=(m.P("i"), m.P()), out_specs=out_specs, **options
    )


def eager_and_jitted(m, function, *arguments):
    results = staged(m, function)(*arguments)
    if m is fx:
        assert_same(fx.jit(function)(*arguments), results, tolerance=1e-4)
    return results


SPECS = [("i", "j"), ("j", "i"), (("j", "i"),), (None, ("i", "j")), ("j",), ()]


@pytest.mark.parametrize("given", SPECS, ids=str)
def test_blocks_are_divided_and_joined(given):
    def run(m, x):
        named = {name for part in given if part for name in np.ravel(part)}
        outs = [s for s in SPECS if named <= {name for p in s if p for name in np.ravel(p)}]
        f = m.shard_map(
            lambda block: [block.cumsum().reshape(block.shape)] * len(outs),
            mesh=grid(m),
            in_specs=m.P(*given),
            out_specs=[m.P(*spec) for spec in outs],
        )
        return eager_and_jitted(m, f, x)

    agree(run, X)


def carried(m, x, w):
    start = m.lax.pcast(m.numpy.zeros_like(w[0]), "i", to="varying") if m is not fx else 0 * w[0]
    return m.lax.scan(lambda h, r: (m.numpy.tanh(h @ w + r), h), start, x)[1]


def branched(m, x, w):
    # Without this, JAX sums w's cotangents inside branches that only some devices take.
    w = w if m is fx else m.lax.pcast(w, "i", to="varying")
    return m.lax.cond(x.sum() > 0, lambda: x @ w, lambda: m.numpy.sin(x) * w[0])


def with_own_rule(m, x, w):
    @m.custom_vjp
    def clipped(y):
        return y

    clipped.defvjp(lambda y: (y, None), lambda _, g: (m.numpy.clip(g, -0.3, 0.3),))
    return clipped(x @ w)


def summed_in_a_loop(m, x, w):
    return m.lax.fori_loop(0, 3, lambda _, h: m.numpy.sin(h + m.lax.pmean(h, "i") @ w), x)


BODIES = {
    "product": lambda m, x, w: m.numpy.tanh(x @ w),
    "jit": lambda m, x, w: m.jit(lambda x: x * m.lax.psum(x @ w, "i"))(x),
    "checkpoint": lambda m, x, w: m.checkpoint(lambda x: m.numpy.sin(m.lax.pmean(x, "i") @ w))(x),
    "relu": lambda m, x, w: m.nn.relu(x @ w) + m.nn.softmax(w)[:2],
    "scan": carried,
    "cond": branched,
    "custom_vjp": with_own_rule,
    "psum_in_loop": summed_in_a_loop,
}


@pytest.mark.parametrize("check_vma", [True, False])
@pytest.mark.parametrize("name", BODIES)
def test_gradients_of_shared_and_own_arguments(name, check_vma):
    def run(m, x, w):
        def loss(x, w):
            return m.lax.pmean((BODIES[name](m, x, w) ** 2).mean(), "i")

        def everything(x, w):
            whole = by_rows(m, loss, m.P(), check_vma=check_vma)
            specs = m.P("i"), m.P() if check_vma else m.P("i")
            inside = by_rows(m, m.grad(loss, (0, 1)), specs, check_vma=check_vma)
            return m.value_and_grad(whole, (0, 1))(x, w), inside(x, w)

        return eager_and_jitted(m, everything, x, w)

    agree(run, X, W / 4, tolerance=2e-4)


def test_second_derivatives_and_a_closed_over_array():
    def run(m, x, w):
        def loss(v):
            f = by_rows(m, lambda x, w: m.lax.psum(m.numpy.sin(x @ w @ v).sum(), "i"), m.P())
            return f(x, w)

        return eager_and_jitted(m, m.hessian(loss), w[0])

    agree(run, X, W / 4, tolerance=2e-4)


def test_an_array_that_is_made_like_a_block_has_its_own_gradient():
    def run(m, x):
        def body(x, _):
            slope = m.grad(lambda nudge: m.numpy.sin(x + nudge).sum())
            return sum(
                map(slope, (m.numpy.zeros_like(x), m.numpy.ones_like(x), m.lax.full_like(x, 2)))
            )

        return eager_and_jitted(m, by_rows(m, body), x, 0)

    agree(run, X)


def test_types_say_what_varies():
    def run(m, x):
        seen = []

        def body(x):
            total = m.lax.psum(x, "j")
            for y in (x, total, m.lax.axis_index("j"), total + 1, m.lax.psum(total, "i")):
                seen.append(m.typeof(y).manual_axis_type.varying)
            seen.append(m.sharding.get_abstract_mesh().manual_axes)
            return x

        f = m.shard_map(body, mesh=grid(m), in_specs=m.P("i", "j"), out_specs=m.P("i", "j"))
        f(x), m.jit(f)(x)
        return seen

    ours, theirs = on_both(run, X)
    assert ours == theirs


def test_one_axis_at_a_time():
    def run(m, x):
        @m.smap(in_axes=1, out_axes=None, axis_name="j")
        def inner(x):
            return m.lax.psum(x.cumsum(1), "j")

        outer = m.shard_map(
            lambda x: inner(x).cumsum(0), in_specs=m.P("i"), out_specs=m.P("i"), axis_names={"i"}
        )
        with m.set_mesh(grid(m)):
            return eager_and_jitted(m, m.value_and_grad(lambda x: (outer(x) ** 2).sum()), x)

    agree(run, X)


def test_each_device_loops_for_its_own_time():
    def collatz(n):
        step = lambda s: (jnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1)  # noqa: E731
        return fx.lax.while_loop(lambda s: s[0] > 1, step, (n, 0))[1]

    starts = jnp.array([1, 2, 3, 6, 7, 9, 27, 97])
    f = by_rows(fx, lambda n, _: collatz(n[0])[None])
    for run in (f, fx.jit(f)):
        assert run(starts, 0).tolist() == [0, 1, 7, 8, 16, 19, 111, 118]


def test_a_loop_with_a_collective_keeps_the_devices_in_step():
    def body(x, _):
        return fx.lax.while_loop(lambda x: fx.lax.psum(x.sum(), "i") < 100, lambda x: 2 * x, x)

    for run in (by_rows(fx, body), fx.jit(by_rows(fx, body))):
        assert_same(run(jnp.arange(8.0), 0), 4 * np.arange(8, dtype="float32"))


def test_eager_values_can_be_printed_and_branched_on():
    seen = []

    def body(x, _):
        seen.append(str(x))
        return -x if fx.lax.psum(x.sum(), "i") > 0 else x

    assert by_rows(fx, body)(jnp.arange(8), 0).tolist() == [0, -1, -2, -3, -4, -5, -6, -7]
    assert seen == ["\n".join(f"At i={i}:\n[{i}]" for i in range(8))]


@pytest.mark.parametrize("wrap", [fx.jit, lambda f: f], ids=["jit", "eager"])
def test_callbacks_run_once_on_each_device(wrap):
    seen = []

    def body(x, w):
        fx.debug.callback(lambda x: seen.append(x.tolist()), x)
        fx.lax.cond(x[0] == 3, lambda: io_callback(lambda: seen.append("3"), None), lambda: None)
        return fx.pure_callback(lambda x: x * len(x) + 1, x, x)

    assert wrap(by_rows(fx, body))(jnp.arange(8), 0).tolist() == [*range(1, 9)]
    assert sorted(seen, key=str) == ["3", *([i] for i in range(8))]


def test_checks_and_refs():
    def checked(x, _):
        checkify.check(x[0] != 5, "got {x}", x=x[0])
        return x

    error, _ = checkify.checkify(by_rows(fx, checked))(jnp.arange(8), 0)
    assert "got 5" in error.get()

    def add(own, shared):
        own[...] += fx.lax.axis_index("i")
        shared[...] += fx.lax.psum(own[0], "i")

    for wrap in (fx.jit, lambda f: f):
        own, shared = fx.new_ref(jnp.ones(8, int)), fx.new_ref(jnp.int32(1))
        wrap(by_rows(fx, add))(own, shared)
        assert (own[...].tolist(), shared[...]) == ([*range(1, 9)], 37)


def test_it_stays_one_operation_until_it_is_compiled_or_saved(tmp_path):
    f = by_rows(fx, lambda x, w: fx.lax.psum(fx.nn.relu(x @ w), "i"), P())
    assert "shard_map" in str(fx.make_jaxpr(fx.grad(lambda x: f(x, W).sum()))(X))
    program = fx.trace_program(lambda x: f(x, W), X)
    fx.save_inference_model(tmp_path / "m", program.feed_vars, program.fetch_vars, program=program)
    assert_same(fx.load_inference_model(tmp_path / "m")[0](X), f(X, W))


def test_specs_are_inferred_from_explicit_types():
    def add(x, own):
        own[...] += fx.lax.psum(x, "i")
        return x.sum(keepdims=True)

    with fx.set_mesh(fx.make_mesh((8,), ("i",))):
        x = fx.reshard(jnp.arange(16), P("i"))
        own = fx.new_ref(x)
        sums = fx.jit(fx.shard_map(add, out_specs=P("i")))(x, own)
    assert sums.sharding.spec == P("i") and sums.tolist() == [*range(1, 32, 4)]
    assert own[...].tolist() == (np.arange(16) + np.tile([56, 64], 8)).tolist()


def test_a_leak_is_found():
    kept = []
    with fx.checking_leaks():
        assert_same(by_rows(fx, lambda x, w: x + w[0])(X, W), X + W[0])
        with pytest.raises(fx.errors.UnexpectedTracerError, match="kept"):
            by_rows(fx, lambda x, w: kept.append(x) or x)(X, W)


def test_an_interpreter_can_bind_it_again():
    f = by_rows(fx, lambda x, w: fx.lax.psum(x @ w, "i"), P())
    jaxpr = fx.make_jaxpr(f)(X, W).jaxpr
    values = dict(zip(jaxpr.invars, (X, W), strict=True))
    for eqn in jaxpr.eqns:
        results = eqn.primitive.bind(*map(values.get, eqn.invars), **eqn.params)
        results = results if eqn.primitive.multiple_results else [results]
        values.update(zip(eqn.outvars, results, strict=True))
    assert_same(values[jaxpr.outvars[0]], f(X, W))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: by_rows(fx, lambda x, w: x, P())(X, W), "may differ there"),
        (lambda: by_rows(fx, lambda x, w: x)(X[:12], W), "cannot divide axis 0 of `x`"),
        (lambda: by_rows(fx, lambda x, w: x.sum())(X, W), "with fewer axes"),
        (lambda: by_rows(fx, lambda x, w: x, (P("i"), P()))(X, W), "tree prefix"),
        (lambda: by_rows(fx, lambda x, w: x, P("k"))(X, W), "only the axes"),
        (lambda: by_rows(fx, lambda x, w: fx.vjp(jnp.sin, w[:2])[1](x)[0])(X, W), "pcast"),
        (lambda: fx.shard_map(abs, in_specs=P(), out_specs=P())(X), "needs a mesh"),
    ],
)
def test_mistakes(mistake, words):
    for run in (mistake, fx.jit(mistake)):
        with pytest.raises(ValueError, match=words):
            run()


def test_an_index_does_not_make_other_devices_call_back():
    seen = []

    def body(x):
        def note(n):
            place = fx.lax.axis_index("i"), fx.lax.axis_index("j")
            io_callback(lambda *a: seen.append([*map(int, a)]), None, n, *place)
            return n + 1

        def first(_, n):
            return fx.lax.cond(fx.lax.axis_index(("i", "j")) == 3, note, lambda n: n, n)

        n = fx.lax.while_loop(lambda n: n < 1, fx.jit(note), fx.lax.fori_loop(0, 2, first, x[0]))
        return fx.lax.psum(n, ("i", "j"))

    f = fx.shard_map(body, mesh=grid(fx), in_specs=P(("i", "j")), out_specs=P())
    for run in (f, fx.jit(f)):
        seen.clear()
        assert run(jnp.array([1, 1, 1, 5, 1, 1, -1, 1])) == 14
        assert sorted(seen) == [[-1, 3, 0], [0, 3, 0], [5, 1, 1], [6, 1, 1]]


def test_vmap_keeps_the_sharding_of_its_axis():
    def run(m, x):
        with m.set_mesh(m.make_mesh((4, 2), ("i", "j"))):
            f = m.vmap(m.shard_map(lambda x: 2 * x, in_specs=m.P("j"), out_specs=m.P("j")))
            x = m.reshard(x, m.P("i", "j"))
            return [tuple(y.sharding.spec) for y in (f(x), m.jit(f)(x))]

    assert list(on_both(run, X)) == [[("i", "j")] * 2] * 2
