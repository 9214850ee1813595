"""Loops, branches, refs and callbacks."""

import itertools

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from oracle import agree, staged, uniform

XS = uniform(7, 3)
CHOICES = np.array([[0, 1, 2, 3, 1], [2, 2, 0, 1, 0]], "int32")

LOOPS = {
    "weak carry": lambda lax, xs: lax.scan(lambda c, x: (c + x[0], None), 0, xs),
    "swapped carries": lambda lax, xs: lax.scan(
        lambda c, x: ((c[1], c[0] * x), c), (xs[0], xs[1]), xs
    ),
    "forwarded slices": lambda lax, xs: lax.scan(
        lambda c, x: (x, (x, c, xs[0])), xs[0], xs, reverse=True
    ),
    "no steps": lambda lax, xs: lax.scan(lambda c, x: (c + x, c), xs[0], xs[:0]),
    "length": lambda lax, xs: lax.scan(lambda c, _: (c * xs[1], c.sum()), xs[0], length=4),
    "fori": lambda lax, xs: lax.fori_loop(1, 5, lambda i, a: a.at[i].add(a[i - 1] ** 2), xs),
    "empty fori": lambda lax, xs: lax.fori_loop(5, 1, lambda i, a: a * 2, xs),
    "map": lambda lax, xs: (lax.map(lambda x: x * x[0], xs), lax.map(abs, xs, batch_size=3)),
    "switch clamps": lambda lax, xs: [lax.switch(i, [abs, lambda x: x * x], xs) for i in (-1, 7)],
    "cond on a number": lambda lax, xs: lax.cond(xs[0, 0], lambda: xs[1], lambda: xs[2] ** 2),
    "associative": lambda lax, xs: lax.associative_scan(
        lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), (xs, xs), reverse=True
    ),
    "associative other container": lambda lax, xs: lax.associative_scan(
        lambda a, b: (a[0] + b[0], a[1] * b[1]), [xs, xs]
    ),
    "associative axis": lambda lax, xs: lax.associative_scan(lax.add, xs, axis=1),
}


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_value_gradient_and_batch(loop):
    def run(lib, xs):
        def total(xs):
            return sum(lib.numpy.sin(y).sum() for y in lib.tree.leaves(loop(lib.lax, xs)))

        return loop(lib.lax, xs), lib.vmap(lib.grad(total))(lib.numpy.stack([xs, xs / 2]))

    agree(run, XS / 2, tolerance=1e-4)


@pytest.mark.parametrize("name", ["weak carry", "forwarded slices", "fori", "switch clamps"])
def test_disable_jit_runs_python_loops(name):
    def run(lib, xs):
        with lib.disable_jit():
            return LOOPS[name](lib.lax, xs)

    agree(run, XS)


def test_a_weak_carry_stays_weak_inside_the_body():
    def run(lib, xs):
        return lib.lax.scan(lambda c, x: (c + x, (c, c * x.astype("float16"))), 0.0, xs[:, 0])

    agree(run, XS, weak=True)


def test_examples_leave_a_while_loop_at_different_times():
    def run(lib, starts):
        def step(state):
            n, count = state
            return lib.numpy.where(n % 2, 3 * n + 1, n // 2), count + 1

        return lib.vmap(lambda n: lib.lax.while_loop(lambda s: s[0] > 1, step, (n, 0)))(starts)

    agree(run, np.arange(1, 30, dtype="i4"))


def test_linearize_through_a_while_loop():
    y, push = fx.linearize(lambda x: lax.while_loop(lambda v: v < 50, lambda v: v * x, x), 3.0)
    assert (y, push(1.0)) == (81, 108)


def test_the_branch_not_taken_keeps_its_nans_out_of_the_gradient():
    f = fx.vmap(lambda x: lax.cond(x > 0, jnp.sqrt, jnp.zeros_like, x))
    assert fx.grad(lambda x: f(x).sum())(jnp.array([-4.0, 4.0])).tolist() == [0, 0.25]


def test_a_loop_leaves_its_initial_value_alone():
    start = jnp.zeros(100_000)
    filled = lax.fori_loop(0, 100_000, lambda i, a: a.at[i].set(1.0), start)
    assert (start.sum(), filled.sum()) == (0, 100_000)


def test_an_eager_loop_compiles_once():
    def run(rate):
        return lax.scan(lambda c, x: (c * rate + x, c), 0.0, XS[:, 0])

    run(0.1)
    before = fx.stats()["compiles"]
    run(0.2)
    assert fx.stats()["compiles"] == before


def test_a_refs_contents_change_without_a_new_trace():
    v, k = fx.new_ref(1), 10
    f = fx.jit(lambda: v[...] + k)
    assert f() == 11
    traces = fx.stats()["traces"]
    v[...] = 2
    assert (f(), fx.stats()["traces"]) == (12, traces)
    k = 20
    assert (f(), fx.stats()["traces"]) == (22, traces + 1)


def test_ref_accesses_keep_their_order():
    def run(lib, xs):
        total, log = lib.new_ref(0.0), lib.new_ref(lib.numpy.zeros(7))

        def step(i, x):
            total[...] += x.sum()
            lib.lax.cond(x[0] > 0, lambda: log.__setitem__(i, total[...]), lambda: None)
            return i + 1, total[...]

        @lib.jit
        def f(ref):
            before = total[...]
            ref[0] = ref[1] + 1
            return before, lib.lax.scan(step, 0, xs)

        passed = lib.new_ref(xs[0])
        return f(passed), f(passed), total[...], log[...], passed[...]

    agree(run, XS)


def test_refs_inside_grad_and_vmap():
    def f(x):
        r = fx.new_ref(jnp.zeros(2))
        r[0] = x
        lax.fori_loop(0, 3, lambda i, _: r.__setitem__(1, r[1] + r[0] ** 2), None)
        return fx.freeze(r)[1]

    assert fx.vmap(fx.grad(f))(jnp.arange(3.0)).tolist() == [0, 6, 12]


def test_bad_writes_leave_a_ref_intact():
    r = fx.new_ref(jnp.ones(2))
    for value in (jnp.ones(3), jnp.ones(2, int), 1j):
        with pytest.raises(ValueError):
            r[...] = value
    with pytest.raises(ValueError, match="outside"):
        fx.vmap(lambda x: r.__setitem__(0, x))(jnp.ones(3))
    assert repr(r) == "Ref([1., 1.], dtype=float32)"


def test_prints_keep_their_order_under_every_transformation(capsys):
    def f(x):
        fx.debug.print("in {}", x)
        y = lax.fori_loop(
            0, 2, lambda i, v: (fx.debug.print("{i}: {v:.0f}", i=i, v=v), v * x)[1], x
        )
        fx.debug.print("out")
        return y

    fx.jit(fx.grad(f))(2.0)
    assert capsys.readouterr().out == "in 2.0\n0: 2\n1: 4\nout\n"
    fx.vmap(lambda x: fx.debug.print("{}", x))(jnp.arange(2))
    assert capsys.readouterr().out == "0\n1\n"
    with pytest.raises(ValueError, match="f-string"):
        fx.debug.print("nothing", 1)


@pytest.mark.parametrize("method", ["sequential", "expand_dims", "broadcast_all"])
def test_pure_callback_under_vmap(method):
    def run(lib, xs):
        def f(x):
            return lib.pure_callback(np.add, x, x, xs[0], vmap_method=method)

        return lib.jit(lib.vmap(f))(xs)

    agree(run, XS)


def test_callbacks_report_their_errors():
    with pytest.raises(ZeroDivisionError):
        fx.jit(lambda x: fx.debug.callback(lambda _: 1 / 0, x))(1.0)
    with pytest.raises(ValueError, match=r"float32\[\].*float32\[2\]"):
        fx.pure_callback(lambda: np.ones(2), np.float32(0))


def test_unused_pure_callbacks_are_skipped_and_effects_are_not():
    calls = []

    def note(x):
        calls.append(float(x))
        return x

    @fx.jit
    def f(x):
        fx.pure_callback(note, x, x)
        fx.experimental.io_callback(note, x, 2 * x)

    f(1.0)
    assert calls == [2]


@pytest.mark.parametrize("wrap", [lambda f: f, fx.checkpoint])
def test_an_effect_deep_in_a_differentiated_loop_happens_once_a_step(wrap):
    seen = []

    @fx.jit
    def noted(x):
        fx.debug.callback(seen.append, x)
        return jnp.sin(x)

    def step(carry, x):
        return lax.cond(x > 0, noted, jnp.cos, carry * x), None

    slope = fx.grad(lambda start: lax.scan(wrap(step), start, jnp.array([1.0, -1, 2]))[0])(0.0)
    assert (seen, slope) == ([0, 2], 0)


def test_a_ref_can_be_iterated_and_survives_donation():
    r = fx.new_ref(jnp.arange(2))
    assert fx.jit(lambda r: r[...] + 1, donate_argnums=0)(r).tolist() == [1, 2]
    assert list(itertools.islice(r, 5)) == [0, 1]


def test_options_for_several_devices_do_not_reach_a_callback(capsys):
    def f(x):
        fx.debug.print("{}", x, 0, partitioned=True, skip_format_check=True)
        fx.debug.callback(print, x, partitioned=True)
        y = fx.experimental.io_callback(np.negative, x, x, sharding=None)
        return fx.pure_callback(np.negative, x, y, sharding=None, vmap_method="sequential")

    assert fx.vmap(f, spmd_axis_name="i")(fx.device_put(np.int32([3]), src=None)) == 3
    assert capsys.readouterr().out == "3\n3\n"


def test_input_and_output_never_run_for_an_example_that_does_not_reach_them():
    seen = []

    def noted(x):
        fx.experimental.io_callback(seen.append, None, x)
        return x - 1

    def branch(x, test):
        return lax.cond(test > 0, fx.jit(noted), abs, x)

    xs = jnp.array([-1.0, 1.0])
    for f in (lambda x: branch(x, x), lambda x: lax.while_loop(lambda v: v > 0, noted, x)):
        with pytest.raises(NotImplementedError, match=r"io_callback(.|\n)*lax\.map"):
            fx.vmap(f)(xs)
        lax.map(f, xs)
    fx.vmap(branch, (0, None))(xs, 1.0)
    assert seen == [1, 1, -1, 1]


def test_a_checkpoint_does_not_read_its_input_again():
    readings = iter(np.float32([2, 3]))

    def f(x):
        return x * fx.experimental.io_callback(lambda: next(readings), x)

    assert fx.value_and_grad(fx.checkpoint(f))(1.0) == (2, 2)


def switched(lib, x, w, choices):
    sin, tanh = lib.numpy.sin, lib.numpy.tanh
    branches = [
        lambda x: sin(x) * w,
        lambda x: sin(x[:2]).sum() * tanh(x),
        lambda x: lib.numpy.where(x > 0, tanh(x), sin(x[1:]).sum()),
        lambda x: x,
    ]
    return lib.lax.scan(lambda x, k: (lib.lax.switch(k, branches, x), None), x, choices)[0].sum()


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_derivatives_of_branches_that_keep_unlike_residuals(is_checkpointed):
    def run(lib, x, w, choices):
        def loss(x, w, choices):
            return switched(lib, x, w, choices)

        if is_checkpointed:
            loss = lib.checkpoint(loss, policy=lambda p, *_, **__: p.name in ("cos", "tanh"))
        slopes = lib.grad(loss, (0, 1))
        mapped = lib.vmap(slopes, (None, None, 0))(x, w, choices)
        return mapped, lib.jacrev(slopes)(x, w, choices[0])

    agree(lambda lib, *xs: staged(lib, lambda *xs: run(lib, *xs))(*xs), XS[0], XS[1], CHOICES)


def test_more_branches_keep_no_more_residuals():
    def kept(count):
        branches = [lambda x, n=n: jnp.sin(x + n) for n in range(count)]
        pullback = fx.vjp(lambda x: lax.switch(1, branches, x), XS)[1]
        return sum(x.size for x in fx.tree.leaves(pullback))

    assert kept(6) == kept(2) < 2 * XS.size


def test_a_scan_stacks_no_residual_that_others_give_cheaply():
    def f(lib, x):
        def step(x, _):
            gate = lib.numpy.exp(x)
            return lib.numpy.sin(gate * gate * (1 - gate)), None

        return lib.lax.scan(step, x, length=11)[0].sum()

    x = uniform(5)
    pullback = fx.vjp(lambda x: f(fx, x), x)[1]
    assert [leaf.shape for leaf in fx.tree.leaves(pullback) if leaf.ndim == 2] == [(11, 5)] * 2
    agree(lambda lib, x: lib.hessian(lambda x: f(lib, x))(x), x)
