"""What a loop or a branch only hands back stays as it came: unmapped, and without a derivative."""

import ferrax as fx
import numpy as np
import pytest
from oracle import agree, staged, uniform

FLAGS, COUNTS = np.array([True, False, True]), np.array([1, 3, 0], "int32")


def through_cond(lib, n, x, k):
    return lib.lax.cond(n > 0, lambda x, k: (x * k, k), lambda x, k: (x, k), x, k)


def through_closures(lib, n, x, k):
    return lib.lax.cond(n > 0, lambda: (x * k, k), lambda: (-x, k))


def through_switch(lib, n, x, k):
    return lib.lax.switch(n, [lambda k, i=i: (x * k + i, k) for i in range(3)], k)


def through_while(lib, n, x, k):
    step = lambda c: (c[0], c[1] + 1, c[2] * c[0])  # noqa: E731
    k, _, x = lib.lax.while_loop(lambda c: c[1] < n, step, (k, 0, x))
    return x, k


def through_a_branch_in_a_scan(lib, n, x, k):
    step = lambda c, i: (through_cond(lib, n - i, *c), None)  # noqa: E731
    return lib.lax.scan(step, (x, k), lib.numpy.arange(3))[0]


def through_fori(lib, n, x, k):
    return lib.lax.fori_loop(0, n, lambda _, c: (c[0] * c[1], c[1]), (x, k))


def through_nested_loops(lib, n, x, k):
    return lib.lax.fori_loop(0, n, lambda i, c: through_while(lib, i, *c), (x, k))


LOOPS = [through_while, through_fori, through_nested_loops]
WAYS = [through_cond, through_closures, through_switch, through_a_branch_in_a_scan, *LOOPS]


@pytest.mark.parametrize("way", WAYS)
def test_a_mapped_predicate_leaves_it_unmapped(way):
    def run(lib, counts, x, k):
        mapped = lib.vmap(lambda n, x, k: way(lib, n, x, k), (0, None, None), (0, None))
        along = lambda k: mapped(counts, x, k)  # noqa: E731
        return staged(lib, lambda k: lib.jvp(along, (k,), (x,)))(k)

    agree(run, COUNTS, uniform(2), uniform(2, seed=1))


@pytest.mark.parametrize("way", LOOPS)
def test_reverse_mode_goes_round_a_while_loop(way):
    x, k = uniform(2), uniform(2, seed=1)
    slope = fx.jit(fx.grad(lambda k, n: (way(fx, n, x, k)[1] * x).sum()))(k, 2)
    assert slope.tolist() == x.tolist()


def test_values_that_trade_places_are_not_forwarded():
    def run(lib, a, b):
        def all_three(a, b):
            looped = lib.lax.fori_loop(0, 3, lambda _, c: (c[1], c[0]), (a, b))
            scanned = lib.lax.scan(lambda c, x: ((x, c[1]), (c[0], c[1], x)), (a[0], b[0]), a)
            return looped, scanned, lib.lax.cond(a[0] > 9, lambda: (a, b), lambda: (b, b))

        return staged(lib, all_three)(a, b)

    agree(run, uniform(3), uniform(3, seed=1))


def test_a_loop_with_nothing_left_to_carry_keeps_its_effects():
    seen = []
    step = lambda c, x: (fx.debug.callback(seen.append, c + x) or c, x)  # noqa: E731
    carry, ys = fx.lax.scan(step, 10, fx.numpy.arange(3), reverse=True)
    assert (carry, ys.tolist(), seen) == (10, [0, 1, 2], [12, 11, 10])


def zero_cotangents(lib, way):
    """Which of two operands of `way` are sent a symbolic zero."""
    seen = []
    watch = lib.custom_vjp(lambda *pair: pair)
    watch.defvjp(
        lambda *pair: (lib.custom_derivatives.custom_vjp_primal_tree_values(pair), None),
        lambda _, g: (
            seen.extend(isinstance(x, lib.custom_derivatives.SymbolicZero) for x in g) or g
        ),
        symbolic_zeros=True,
    )
    lib.eval_shape(lib.grad(lambda x, y: way(*watch(x, y))[0], (0, 1)), 1.0, 2.0)
    return np.array(seen)


def test_a_branch_sends_no_cotangent_to_what_the_result_does_not_need():
    def run(lib):
        both = lambda x, y: (2 * x, 3 * y)  # noqa: E731
        return zero_cotangents(lib, lambda x, y: lib.lax.cond(x > 0, both, lambda *a: a, x, y))

    assert run(fx).tolist() == [False, True]
    agree(run)


def test_cond_takes_an_operand_for_each_branch():
    def run(lib, flags):
        choose = lambda p: lib.lax.cond(p, 1.0, lambda a: a + 1, (5.0, 2.0), sum)  # noqa: E731
        return lib.vmap(choose)(flags)

    agree(run, FLAGS)


def test_branches_are_traced_in_the_order_of_jax():
    def run(lib):
        order = []
        lib.lax.cond(True, lambda: order.append(1), lambda: order.append(0))
        lib.lax.switch(0, [lambda: order.append(2), lambda: order.append(3)])
        return np.array(order)

    agree(run)


def test_results_are_as_weak_as_the_first_branch_or_the_body_makes_them():
    def run(lib, x):
        def results(x):
            weak, strong = (lambda: 2.0), (lambda: x)
            return (
                lib.lax.cond(x > 0, strong, weak),
                lib.lax.cond(x > 0, weak, strong),
                lib.lax.switch(1, [weak, strong]),
                lib.lax.while_loop(lambda c: c < 2, lambda _: 2.0, x),
                lib.lax.scan(lambda *_: (2.0, None), x, length=2)[0],
            )

        return staged(lib, results)(x)

    agree(run, uniform(), weak=True)
