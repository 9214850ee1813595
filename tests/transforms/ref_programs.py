"""Random programs over refs and transformations, as data that three libraries can run.

A statement takes a scalar `x` and some refs, reads and writes those, and returns a new scalar.
"""

import functools
import random
import types

import ferrax as fx
import numpy as np

SHAPE = (3, 2, 4)


def random_index(rng, shape):
    """Makes an index from the library's NumPy and a position that may be traced."""

    def entry(size):
        kind = rng.choice(["int", "slice", "step", "traced", "array", "all"])
        start = rng.randrange(size)
        order = rng.sample(range(size), size)[:2]
        return {
            "int": lambda *_: start - size * (start % 2),
            "slice": lambda *_: slice(start, None),
            "step": lambda *_: slice(start % 2, None, 2),
            "traced": lambda _, position: position % size,
            "array": lambda jnp, _: jnp.array(order),
            "all": lambda *_: slice(None),
        }[kind]

    entries = [entry(size) for size in shape[: rng.randint(0, len(shape))]]
    return lambda jnp, position: tuple(each(jnp, position) for each in entries) or ...


class Writer:
    """`kinds` are the statements with bodies that it may use."""

    def __init__(self, seed, kinds):
        self.rng, self.kinds = random.Random(seed), kinds

    def block(self, shapes, writable, depth):
        """Only the refs at the positions `writable` may be written."""
        count = self.rng.randint(1, 3)
        steps = [self.statement(shapes, writable, depth) for _ in range(count)]
        return lambda lib, x, refs: functools.reduce(lambda x, f: f(lib, x, refs), steps, x)

    def statement(self, shapes, writable, depth):
        if depth and self.rng.random() < 0.7:
            return getattr(self, self.rng.choice(self.kinds))(shapes, writable, depth - 1)
        kind = self.rng.choice(["get", "set", "add", "swap"] if writable else ["get"])
        at = self.rng.choice(range(len(shapes)) if kind == "get" else writable)
        make_index = random_index(self.rng, shapes[at])

        def run(lib, x, refs):
            jnp, ref = lib.numpy, refs[at]
            index = make_index(jnp, (x > 0.3).astype("int32"))
            old = ref[index]
            new = jnp.cos(old) * x + np.arange(old.size, dtype="float32").reshape(old.shape) / 9
            if kind == "set":
                ref[index] = new
            elif kind == "add":
                lib.ref.addupdate(ref, index, new)
            elif kind == "swap":
                old = lib.ref.swap(ref, index, new)
            return jnp.sin(x + old.mean())

        return run

    def jit(self, *context):
        body = self.block(*context)
        return lambda lib, x, refs: lib.jit(lambda x: body(lib, x, refs))(x)

    def passed(self, *context):
        body = self.block(*context)
        return lambda lib, x, refs: lib.jit(lambda x, refs: body(lib, x, refs))(x, refs)

    def checkpoint(self, *context):
        body = self.block(*context)
        return lambda lib, x, refs: lib.checkpoint(lambda x, refs: body(lib, x, refs))(x, refs)

    def fori(self, *context):
        body = self.block(*context)
        return lambda lib, x, refs: lib.lax.fori_loop(0, 2, lambda _, x: body(lib, x, refs), x)

    def loop(self, *context):
        body, is_fixed = self.block(*context), self.rng.random() < 0.5

        def run(lib, x, refs):
            count = 2 if is_fixed else 1 + (x > 0)
            step = lambda state: (state[0] + 1, body(lib, state[1], refs))  # noqa: E731
            return lib.lax.while_loop(lambda state: state[0] < count, step, (0, x))[1]

        return run

    def cond(self, *context):
        one, other = self.block(*context), self.block(*context)
        return lambda lib, x, refs: lib.lax.cond(
            x > 0.1, lambda x: one(lib, x, refs), lambda x: other(lib, x, refs), x
        )

    def local(self, shapes, writable, depth):
        body = self.block([*shapes, SHAPE], [*writable, len(shapes)], depth)

        def run(lib, x, refs):
            ref = lib.new_ref(x * np.linspace(0, 1, 24, dtype="float32").reshape(SHAPE))
            return body(lib, x, [*refs, ref]) + lib.freeze(ref).mean()

        return run

    def _sliced(self, shapes, at, axis):
        return [*shapes[:at], shapes[at][:axis] + shapes[at][axis + 1 :], *shapes[at + 1 :]]

    def rows(self, shapes, writable, depth):
        at, reverse = self.rng.randrange(len(shapes)), self.rng.random() < 0.5
        if not shapes[at]:
            return self.jit(shapes, writable, depth)
        body = self.block(self._sliced(shapes, at, 0), writable, depth)

        def run(lib, x, refs):
            def step(x, row):
                y = body(lib, x, [*refs[:at], row, *refs[at + 1 :]])
                return y, y

            last, ys = lib.lax.scan(step, x, refs[at], reverse=reverse)
            return last + ys[0] / 2

        return run

    def mapped(self, shapes, writable, depth):
        at = self.rng.randrange(len(shapes))
        if not shapes[at]:
            return self.jit(shapes, writable, depth)
        axis = self.rng.randrange(len(shapes[at]))
        body = self.block(self._sliced(shapes, at, axis), [at] * (at in writable), depth)

        def run(lib, x, refs):
            xs = x + np.linspace(-1, 1, shapes[at][axis], dtype="float32")
            one = lambda x, part: body(lib, x, [*refs[:at], part, *refs[at + 1 :]])  # noqa: E731
            return lib.vmap(one, (0, axis))(xs, refs[at]).mean()

        return run

    def slope(self, shapes, writable, depth):
        inner = Writer(self.rng.random(), [kind for kind in self.kinds if kind != "loop"])
        body = inner.local(shapes, [], depth)
        return lambda lib, x, refs: lib.numpy.sin(lib.grad(lambda x: body(lib, x, refs))(x))


class Box:
    """A ref as a variable that holds an array."""

    def __init__(self, array):
        self.array = array

    def __getitem__(self, index):
        return self.array[index]

    def __setitem__(self, index, value):
        self.array = self.array.at[index].set(value)


def _swap(ref, index, value):
    old, ref[index] = ref[index], value
    return old


def _addupdate(ref, index, value):
    ref[index] += value


def _on_row(function, x, ref, index):
    row = Box(ref[index])
    result = function(x, row)
    ref[index] = row.array
    return result


def _scan(step, x, ref, reverse):
    ys = [None] * len(ref.array)
    for position in range(len(ys))[:: -1 if reverse else 1]:
        x, ys[position] = _on_row(step, x, ref, position)
    return x, ys


def _vmap(function, axes):
    def run(xs, ref):
        before = (slice(None),) * axes[1]
        return fx.numpy.stack([_on_row(function, x, ref, (*before, i)) for i, x in enumerate(xs)])

    return run


def _while_loop(test, step, state):
    while test(state):
        state = step(state)
    return state


PLAIN = types.SimpleNamespace(
    numpy=fx.numpy,
    grad=fx.grad,
    new_ref=lambda x: Box(fx.numpy.asarray(x)),
    freeze=lambda box: box.array,
    jit=lambda f: f,
    checkpoint=lambda f: f,
    vmap=_vmap,
    ref=types.SimpleNamespace(swap=_swap, addupdate=_addupdate),
    lax=types.SimpleNamespace(
        scan=_scan,
        while_loop=_while_loop,
        fori_loop=lambda a, b, f, x: functools.reduce(lambda x, i: f(i, x), range(a, b), x),
        cond=lambda flag, one, other, x: one(x) if flag else other(x),
    ),
)
"""What the programs mean: Python's own control flow, and no refs."""
