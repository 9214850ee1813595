"""Refs are updated in place, and yet nothing that was read from them changes, or is lost."""

import contextlib
import random
import re
import signal
import threading

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax

ROWS, COLUMNS = 2048, 512


def loop(step):
    return lambda ref, i: lax.fori_loop(0, 3, lambda j, _: step(ref, i + j), None)


def counted(step):
    def run(ref, i):
        lax.while_loop(lambda j: j < 2 * i, lambda j: (step(ref, j), j + 1)[1], 0)
        lax.fori_loop(0, jnp.int32(1) * i, lambda j, _: step(ref, j), None)

    return run


def branch(step):
    return lambda ref, i: lax.cond(i >= 0, lambda: step(ref, i), lambda: None)


def element(ref, i):
    ref[i, 1] = 7.0


def row(ref, i):
    ref[i] += 1


def exchange(ref, i):
    ref[i], ref[i + 1] = ref[i + 1], ref[i]


def read_then_write(ref, i):
    old = ref[i]
    ref[i] = 0.0
    return old * 2


def write_then_read(ref, i):
    ref[i] = 5.0
    return ref[0], ref[...].sum()


def under_grad(ref, i):
    return fx.grad(fx.jit(lambda x: (row(ref, i), x * ref[i, 0])[1]))(1.0)


UPDATES = {
    "element": element,
    "row": row,
    "column": lambda ref, i: ref.__setitem__(np.s_[:, i], 1.0),
    "steps": lambda ref, i: ref.addupdate(1.0, np.s_[::64, 3:9]),
    "arrays": lambda ref, i: ref.addupdate(1.0, jnp.array([1, 1, 5]) + i),
    "moving": lambda ref, i: ref.addupdate(1.0, fx.ds(i, 2)),
    "all": lambda ref, i: ref.addupdate(1.0),
    "part": lambda ref, i: ref.at[i].addupdate(1.0, 2),
    "swap": lambda ref, i: fx.ref.swap(ref, i, 3.0),
    "exchange": exchange,
    "read_then_write": read_then_write,
    "write_then_read": write_then_read,
    "loop": loop(row),
    "loop_of_exchanges": loop(exchange),
    "while": counted(row),
    "while_of_loops": counted(branch(loop(element))),
    "branch": branch(element),
    "nested": loop(branch(loop(fx.jit(row)))),
    "checkpoint": fx.checkpoint(row),
    "under_grad": under_grad,
    "scanned": lambda ref, i: lax.scan(lambda _, part: (None, part.addupdate(1.0, i)), None, ref),
    "mapped": fx.vmap(lambda part, i: part.addupdate(1.0, i), (0, None)),
    "mapped_columns": fx.vmap(lambda part, i: part.addupdate(1.0, i), (1, None)),
}


@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
@pytest.mark.parametrize("way", ["eager", "passed", "captured", "donating"])
def test_an_update_keeps_the_buffer_unless_that_was_read(update, way):
    start = uniform_rows()
    ref = fx.new_ref(start)
    donating = fx.jit(lambda i, x: (update(ref, i), x + 1), donate_argnums=1)
    call = {
        "eager": lambda i: update(ref, i),
        "passed": lambda i, jitted=fx.jit(update): jitted(ref, i),  # noqa: B008
        "captured": fx.jit(lambda i: update(ref, i)),
        "donating": lambda i: donating(i, jnp.zeros(3)),
    }[way]
    results = [call(1)]
    assert np.array_equal(start, uniform_rows())
    address = ref.unsafe_buffer_pointer()
    for i in (2, 3):
        results.append(call(i))
        assert ref.unsafe_buffer_pointer() == address
    read = ref[...], ref[: ROWS // 2]
    copies = [np.array(array) for array in read]
    call(4)
    assert all(map(np.array_equal, read, copies)) and not np.array_equal(ref[...], copies[0])


@pytest.mark.parametrize("way", ["scanned", "part"])
def test_writing_within_a_row_never_passes_over_the_row(way):
    ref = fx.new_ref(jnp.zeros((3, 777, 4)))
    plan = fx.jit(UPDATES[way]).lower(ref, 1).compile().as_text()
    assert not re.search(r"(over |0\.\.|f32\[)(777|3108)\b", plan)


def uniform_rows():
    return jnp.arange(ROWS * COLUMNS, dtype="float32").reshape(ROWS, COLUMNS) % 1000


@pytest.mark.parametrize("steps", [0, 1, 64, 65, 256, 257, 300])
def test_a_while_loop_takes_its_steps_whether_or_not_it_is_bounded(steps):
    @fx.jit
    def f(n):
        last = lax.while_loop(lambda i: i < n, lambda i: (row(ref, i), i + 1)[1], 0)
        return lax.while_loop(
            lambda i: i > n - 2, lambda i: (ref.addupdate(5, (-1, 0)), i - 1)[1], last
        )

    ref = fx.new_ref(jnp.zeros((ROWS, COLUMNS)))
    assert f(steps) == steps - 2
    assert ref[:, 0].tolist() == [1] * steps + [0] * (ROWS - steps - 1) + [10]


@pytest.mark.parametrize("way", ["element", "all", "loop", "endless"])
def test_stop_leaves_large_refs_whole_and_in_step(way):
    big, count = fx.new_ref(jnp.zeros((ROWS, COLUMNS))), fx.new_ref(0.0)

    @fx.jit
    def step(n):
        if way == "element":
            big[5, 5] += 1
        elif way == "all":
            big[...] += 1
        else:
            lax.while_loop(lambda i: i != n, lambda i: (big.addupdate(0.25, 5), (i + 1) % 8)[1], 0)
        count[...] += 1

    step(4)
    moments = random.Random(0)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(3 if way == "endless" else 20):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, 3e-3), 0.5)
                while True:
                    step(9 if way == "endless" else 4)
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert big[5, 5] == count[...] and big[-1, -1] == count[...] * (way == "all")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_a_failing_call_leaves_every_ref_as_it_was():
    def fail():
        raise KeyError(float(big[0, 0]))

    @fx.jit
    def f():
        big[0] = -1.0
        count[...] += 1
        fx.debug.callback(fail)
        big[1] = -1.0

    big, count = fx.new_ref(uniform_rows()), fx.new_ref(0)
    with pytest.raises(KeyError, match=r"0\.0"):
        f()
    assert np.array_equal(big[...], uniform_rows()) and count[...] == 0


def test_threads_take_turns_to_write_and_never_read_half_a_write():
    ref, seen = fx.new_ref(jnp.zeros(1 << 20)), []
    bump = fx.jit(lambda: ref.addupdate(1.0))
    spread = fx.jit(lambda: ref[...].max() - ref[...].min())
    bump(), spread()

    def read():
        for _ in range(30):
            seen.extend([float(spread()), float(np.ptp(np.asarray(ref[...])))])

    writers = [threading.Thread(target=lambda: [bump() for _ in range(30)]) for _ in range(2)]
    with contextlib.ExitStack() as stack:
        for thread in [*writers, threading.Thread(target=read)]:
            thread.start()
            stack.callback(thread.join)
    assert set(seen) == {0} and len(seen) == 60 and set(np.unique(ref[...])) == {61}
