"""Work and memory that must grow no faster than the job. Plans are read, and nothing is timed."""

import re

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from oracle import assert_same, uniform

ROWS = 1009
STEPS = 37


def nested_lines(text):
    """Each line, after the lines that it is indented under."""
    path = []
    for line in filter(None, text.splitlines()):
        depth = (len(line) - len(line.lstrip())) // 2
        path[depth:] = [line.strip()]
        yield path[:-1], line.strip()


def passes_in_loops(function, *arguments):
    """The lines of the plan that go over a whole array of `ROWS` rows in each step of a loop."""
    plan, _, kernels = fx.jit(function).lower(*arguments).compile().as_text().partition("\n\n")
    is_whole = lambda size: int(size) >= ROWS and int(size) % ROWS == 0  # noqa: E731
    carrying, found = set(), []
    for outer, line in nested_lines(plan):
        # A scan over blocks of lanes has a slice of `i64` starts, and nothing to carry.
        is_inside = (
            any(re.search(r"= while |^repeat |in order", x) for x in outer) or len(outer) > 1
        )
        if launch := re.search(r"(?:kernel|repeat) (\d+) over (\d+)( in order)?", line):
            carrying |= {launch[1]} if launch[3] or is_inside else set()
            found += [line] * (is_inside and is_whole(launch[2]))
    for outer, line in nested_lines(kernels):
        if (loop := re.search(r" in 0\.\.(\d+):", line)) and is_whole(loop[1]):
            bounds = [x.rpartition(" ")[2] for x in outer if x.startswith("for ")]
            is_serial = re.match(r"kernel (\d+)", outer[0])[1] in carrying
            steps = [x for x in bounds if x == f"0..{STEPS}:" or re.match(r"0\.\.\d{9}", x)]
            found += [line] * bool(steps or (is_serial and bounds))
    return found


def own_write(i, rows):
    rows = rows.at[i].set(2.0)
    return rows.at[i - 1].set(rows[i] + rows[i + 1])


def inner_loop(i, rows):
    return lax.fori_loop(0, i % 3, lambda j, rows: rows.at[i, j].set(1.0), rows)


def grow(i, rows):
    return rows.at[i].set(jnp.sin(rows[i - 1]))


UPDATES = {
    "set": grow,
    "combine": lambda i, r: r.at[i, 1].add(1.0).at[i // 2].multiply(0.5),
    "window": lambda i, r: lax.dynamic_update_slice(r, jnp.ones((2, 2)), (i, 0)),
    "own write": own_write,
    "cond": lambda i, r: lax.cond(i % 3 == 0, lambda: grow(i, r), lambda: r),
    "both branches": lambda i, r: lax.cond(i % 3 == 0, grow, lambda i, r: r.at[i].add(r[1]), i, r),
    "switch": lambda i, r: lax.switch(i % 3, [grow, lambda _, r: r, own_write], i, r),
    "inner scan": lambda i, r: lax.fori_loop(0, 2, lambda j, r: r.at[i, j].set(1.0), r),
    "inner while": inner_loop,
    "loop in cond": lambda i, r: lax.cond(i % 2 == 0, inner_loop, lambda _, r: r, i, r),
}


def by_while(update, first, rows):
    def step(state):
        return {"i": state["i"] + 1, "rows": update(state["i"], state["rows"])}

    return lax.while_loop(lambda state: state["i"] < STEPS, step, {"i": first, "rows": rows})[
        "rows"
    ]


def by_scan(update, first, rows):
    return lax.fori_loop(0, STEPS, lambda i, rows: update(first + i, rows), rows)


def test_a_pass_in_a_loop_is_found():
    for loop in by_while, by_scan:
        scaled = fx.vmap(lambda *x, loop=loop: loop(lambda i, r: grow(i, r) * 2, *x))
        assert passes_in_loops(scaled, np.arange(4), uniform(4, ROWS, 3))


@pytest.mark.parametrize("loop", [by_while, by_scan])
@pytest.mark.parametrize("name", UPDATES)
def test_an_update_is_in_place_alone_and_mapped(name, loop):
    fill, firsts, rows = lambda *x: loop(UPDATES[name], *x), np.arange(4), uniform(4, ROWS, 3)
    assert not passes_in_loops(fill, firsts[1], rows[1])
    assert not passes_in_loops(fx.vmap(fill), firsts, rows)
    each = np.stack([fx.jit(fill)(*one) for one in zip(firsts, rows, strict=True)])
    assert_same(fx.jit(fx.vmap(fill))(firsts, rows), each)


def reading(read):
    return lambda first, rows: lax.fori_loop(0, STEPS, lambda i, t: read(first + i, t, rows), 0.0)


def filling(update):
    return lambda first, rows: (by_scan(update, first, rows) ** 2).sum()


def add_row(i, total, rows):
    return total + jnp.sin(rows[i]).sum()


LOSSES = {
    "fill": filling(grow),
    "fill in cond": filling(UPDATES["cond"]),
    "fill after own write": filling(own_write),
    "read": reading(add_row),
    "read in cond": reading(lambda i, t, r: lax.cond(i % 2, add_row, lambda *x: x[1], i, t, r)),
    "read in scan": reading(lambda i, t, r: lax.fori_loop(0, 2, lambda j, t: t + r[i, j] ** 2, t)),
}


@pytest.mark.parametrize("name", LOSSES)
def test_the_gradient_of_a_loop_touches_only_its_rows(name):
    slope, rows = fx.grad(LOSSES[name], 1), uniform(ROWS, 3)
    assert not passes_in_loops(slope, 1, rows)
    with fx.disable_jit():
        expected = slope(1, rows)
    assert_same(fx.jit(slope)(1, rows), expected)


@pytest.mark.parametrize("name", ["fill", "fill after own write", "read", "read in scan"])
def test_so_does_a_mapped_gradient(name):
    assert not passes_in_loops(fx.vmap(fx.grad(LOSSES[name], 1)), np.arange(4), uniform(4, ROWS, 3))


def test_traces_share_one_copy_of_a_numpy_array_while_it_is_unchanged():
    weights = np.ones(1 << 18, "float32")
    total = fx.jit(lambda x: (weights * x.sum()).sum())
    held = lambda: fx.devices()[0].memory_stats()["bytes_in_use"]  # noqa: E731
    before = held()
    assert [total(np.ones(n, "float32")) for n in range(1, 9)] == [n << 18 for n in range(1, 9)]
    assert held() - before < 2 * weights.nbytes
    weights[12_345] = 2
    assert total(np.ones(9, "float32")) == 9 * (2**18 + 1)


def test_many_branches_take_only_what_their_group_captured():
    def choose(count, index, x):
        return lax.switch(index, [lambda x, k=k: x * (k + 0.5) for k in range(count)], x)

    sizes = [len(fx.jit(choose, static_argnums=0).lower(n, 3, 1.0).as_text()) for n in (100, 800)]
    assert sizes[1] < 24 * sizes[0]
    indices = np.array([-5, 0, 12, 13, 50, 99, 100, 2**31 - 1], "int32")
    expected = (indices.clip(0, 99) + 0.5).astype("float32")
    assert_same(lax.map(lambda i: choose(100, i, 1.0), indices), expected)
    assert_same(fx.vmap(lambda i: fx.grad(choose, 2)(100, i, 1.0))(indices), expected)
