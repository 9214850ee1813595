"""Random nests of loops and branches over integer arrays, which run on ferrax or in plain Python.

Steps swap, repeat and update arrays, so that a compiler which shares or overwrites the wrong one
gets another answer. The lengths lie on both sides of each limit of loop inlining.
"""

import random
import types

import ferrax as fx
import numpy as np
from ferrax import lax

LENGTHS = (1, 3, 8, 10, 17, 40, 300, 3000)


def _repeat(test, body, state):
    while test(state):
        state = body(state)
    return state


def _scan(body, state, rows, reverse):
    stacked = []
    for row in rows[:: -1 if reverse else 1]:
        state, value = body(state, row)
        stacked.append(value)
    return state, np.stack(stacked[:: -1 if reverse else 1])


def _set(array, index, value):
    array = array.copy()
    array[index] = value
    return array


PLAIN = types.SimpleNamespace(
    np=np,
    while_loop=_repeat,
    scan=_scan,
    switch=lambda index, branches, state: branches[np.clip(index, 0, len(branches) - 1)](state),
    set=_set,
    on_host=lambda function, x: function(x),
)
FERRAX = types.SimpleNamespace(
    np=fx.numpy,
    while_loop=lax.while_loop,
    scan=lax.scan,
    switch=lax.switch,
    set=lambda array, index, value: array.at[index].set(value),
    on_host=lambda function, x: fx.pure_callback(function, x, x),
)


class Writer:
    """A state is six arrays, three of each length. A step takes a library and a state."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lengths = self.random.sample(LENGTHS, 2) * 3

    def start(self):
        rng = np.random.default_rng(self.random.getrandbits(32))
        return [rng.integers(100, size=length, dtype="int32") for length in self.lengths]

    def block(self, depth):
        kinds = [self.mix, self.swap, self.alias, self.update, self.update, self.routine]
        nested = [self.switch, self.switch, self.loop, self.scan] * 2 if depth else []
        chosen = self.random.choices(kinds + nested, k=self.random.randint(1, 3))
        steps = [kind(depth - 1) if kind in nested else kind() for kind in chosen]

        def run(lib, state):
            for step in steps:
                state = step(lib, list(state))
            return list(state)

        return run

    def _places(self):
        """Two arrays of one length, and a third of any."""
        first = self.random.randrange(6)
        return first, (first + self.random.choice((2, 4))) % 6, self.random.randrange(6)

    def _assign(self, compute):
        a, b, c = self._places()

        def step(lib, state):
            state[a] = compute(lib, state[a], state[b], state[c]) % 101
            return state

        return step

    def mix(self):
        return self._assign(
            self.random.choice(
                [
                    lambda lib, x, y, z: 3 * x + y + z[0],
                    lambda lib, x, y, z: y[::-1] + z.max(),
                    lambda lib, x, y, z: lib.np.roll(x, 1) + 7,
                    lambda lib, x, y, z: x + y[z[-1] % len(y)],
                ]
            )
        )

    def routine(self):
        def product(lib, x, y, _):
            return x + (lib.np.resize(x, (9, 11)) @ lib.np.resize(y, (11, 13)))[2:].max()

        return self._assign(
            self.random.choice(
                [
                    lambda lib, x, y, z: lib.np.sort(y[::-1]) + x,
                    lambda lib, x, y, z: lib.np.cumsum(y, dtype="int32"),
                    lambda lib, x, y, z: lib.on_host(lambda v: np.asarray(v) + 5, y[::-1]),
                    product,
                ]
            )
        )

    def swap(self):
        a, b, _ = self._places()

        def step(lib, state):
            state[a], state[b] = state[b], state[a]
            return state

        return step

    def alias(self):
        a, b, _ = self._places()

        def step(lib, state):
            state[a] = state[b]
            return state

        return step

    def update(self):
        a, b, c = self._places()
        b = self.random.choice((a, a, b))

        def step(lib, state):
            index = (state[c][0] + state[a][-1]) % len(state[a])
            state[a] = lib.set(state[b], index, (state[a][0] + state[c][-1] + 1) % 101)
            return state

        return step

    def _some(self):
        """The arrays that a loop carries. It only reads the others."""
        return self.random.sample(range(6), self.random.randint(1, 6))

    def switch(self, depth):
        count, c = self.random.choice((2, 2, 3, 5)), self.random.randrange(6)
        blocks = [self.block(depth) if self.random.random() < 0.7 else None for _ in range(count)]

        def step(lib, state):
            branches = [lambda s, run=run: run(lib, s) if run else s for run in blocks]
            return lib.switch(state[c].sum() % (count + 2) - 1, branches, state)

        return step

    def loop(self, depth):
        body, carried, c = self.block(depth), self._some(), self.random.randrange(6)

        def step(lib, state):
            def iterate(pair):
                new = body(lib, _merged(state, carried, pair[1]))
                return pair[0] + 1, [new[at] for at in carried]

            def goes_on(pair):
                return pair[0] < 1 + _merged(state, carried, pair[1])[c][0] % 4

            first = state[c][-1] % 3, [state[at] for at in carried]
            return _merged(state, carried, lib.while_loop(goes_on, iterate, first)[1])

        return step

    def scan(self, depth):
        body, carried = self.block(depth), self._some()[: self.random.choice((0, 6, 6))]
        (a, b, c), reverse = self._places(), self.random.random() < 0.5

        def step(lib, state):
            def iterate(values, row):
                given = _merged(state, carried, values)
                given[a] = row
                new = body(lib, given)
                return [new[at] for at in carried], new[c]

            rows = lib.np.stack([state[a], state[b], state[a][::-1]], axis=1).T
            values, stacked = lib.scan(
                iterate, [state[at] for at in carried], rows, reverse=reverse
            )
            result = _merged(state, carried, values)
            result[c] = (stacked[0] + 2 * stacked[1] + 3 * stacked[2] + result[c]) % 101
            return result

        return step


def _merged(state, places, values):
    replaced = dict(zip(places, values, strict=True))
    return [replaced.get(at, array) for at, array in enumerate(state)]
