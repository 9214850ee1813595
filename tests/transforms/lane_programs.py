"""Random loops over lanes. Most keep their lanes apart, and some let them meet."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
from ferrax import lax

WIDTH = 3
ROWS = 40


def wrapped(x):
    """Whole numbers stay small, so that every order of adding them gives the same."""
    return x % 17


def one_lane(rng, depth):
    """A function of one lane's state: a vector, a buffer and a count."""

    def slot(x):
        return (x[0] * 3 + x[1]).astype(int) - 5

    def looped(x, rows, n):
        inner, most = one_lane(np.random.default_rng(seed), depth - 1), n % 3
        step = lambda s: (s[0] + 1, inner(*s[1]))  # noqa: E731
        return lax.while_loop(lambda s: s[0] < most, step, (0, (x, rows, n)))[1]

    def scanned(*state):
        inner = one_lane(np.random.default_rng(seed), depth - 1)
        (x, rows, n), seen = lax.scan(lambda s, _: (inner(*s), s[0]), state, length=2)
        return wrapped(x + seen.sum(0)), rows, n

    def branched(x, rows, n):
        count = 2 + seed % 2
        branches = [one_lane(np.random.default_rng(seed + k), depth - 1) for k in range(count)]
        return lax.switch(n % 4 - 1, branches, x, rows, n)

    matrix, seed = rng.integers(0, 3, (WIDTH, WIDTH)).astype("float32"), int(rng.integers(1 << 30))
    steps = [
        lambda x, rows, n: (wrapped(x * x + n), rows, n + 1),
        lambda x, rows, n: (wrapped(matrix @ x + 1), rows, n),
        lambda x, rows, n: (wrapped(x[:2] @ (rows[:2] + matrix[:2])), rows, n),
        lambda x, rows, n: (wrapped(jnp.stack([x[1], x[2] + x.max(), x[0]])), rows, n + x.argmax()),
        lambda x, rows, n: (wrapped(jnp.sort(x) + jnp.cumsum(x) + jnp.pad(x[1:], (0, 1))), rows, n),
        lambda x, rows, n: (wrapped(jnp.outer(x, x).T.ravel()[2:5]), rows, n),
        lambda x, rows, n: (x, rows.at[slot(x)].set(x), n),
        lambda x, rows, n: (x, rows.at[n % ROWS, 1].add(x[0]), n + 1),
        lambda x, rows, n: (x, rows.at[x.astype(int)].max(x), n),
        lambda x, rows, n: (x, lax.dynamic_update_slice(rows, jnp.stack([x, x + 1]), (n, 0)), n),
        lambda x, rows, n: (wrapped(x + rows[n % ROWS]), rows, n),
        *[looped, scanned, branched] * (2 if depth else 0),
    ]
    chosen = [steps[at] for at in rng.integers(len(steps), size=3)]

    def run(*state):
        for step in chosen:
            state = step(*state)
        return state

    return run


MEETINGS = [
    lambda x: x,
    lambda x: jnp.roll(x, 1, 0),
    lambda x: x[::-1],
    lambda x: x + x[0],
    lambda x: x + x.sum(0),
    lambda x: x + (x > 15).any(),
    lambda x: x + jnp.arange(len(x))[:, None],
    lambda x: x.T.reshape(x.shape),
    lambda x: x[x[:, 0].astype(int) % len(x), x[:, 1].astype(int) % WIDTH][:, None] + x,
    lambda x: x.at[x[:, 0].astype(int) % len(x), x[:, 1].astype(int) % WIDTH].add(1),
    lambda x: lax.cond((x[:, 0] == 16).any(), lambda: x + 1, lambda: x),
    lambda x: lax.while_loop(lambda x: (x[:, 0] < 9).any(), lambda x: x + 4, x),
    lambda x: lax.while_loop(lambda x: (x < 9).any(), lambda x: jnp.where(x < 9, x + 4, x), x),
]


def case(seed):
    """A jitted loop, the same as a plain loop over single lanes, and a state to start from."""
    rng = np.random.default_rng(seed)
    lanes, step = int(rng.choice([3, 9, 37, 150])), one_lane(rng, 2)
    meet = MEETINGS[seed // 2 % len(MEETINGS)] if seed % 2 else MEETINGS[0]
    start = (
        rng.integers(0, 17, (lanes, WIDTH)).astype("float32"),
        np.zeros((lanes, ROWS, WIDTH), "float32"),
        rng.integers(0, 9, lanes, dtype="int32"),
    )

    def mapped(state):
        def advance(_, state):
            x, *rest = fx.vmap(step)(*state)
            return wrapped(meet(x)), *rest

        return lax.fori_loop(0, 24, advance, state)

    def plain(state):
        each = fx.jit(lambda state: lax.map(lambda one: step(*one), state))
        for _ in range(24):
            x, *rest = each(state)
            with fx.disable_jit():
                state = wrapped(meet(x)), *rest
        return state

    return fx.jit(mapped), plain, start
