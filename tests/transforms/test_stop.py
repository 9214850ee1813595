"""After Stop or a failure, variables hold the state from before a call, or its results."""

import _thread
import asyncio
import contextlib
import inspect
import itertools
import random
import signal
import subprocess
import sys
import threading
import time

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax
from ferrax._src.base import frames
from ferrax._src.base.sites import is_ours
from stopping import stopped_midway

STOPS = 100


@pytest.fixture(autouse=True)
def alarm_stops():
    """A shell may have started the tests with SIGINT ignored."""
    numbers = (signal.SIGINT, signal.SIGALRM)
    previous = [signal.signal(number, signal.default_int_handler) for number in numbers]
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)
    for number, handler in zip(numbers, previous, strict=True):
        signal.signal(number, handler)


@fx.tree_util.register_pytree_node_class
class Pair:
    def __init__(self, first, second):
        self.first, self.second = first, second

    def tree_flatten(self):
        return (self.first, self.second), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def increment(state):
    return fx.tree.map(lambda x: x + 1, state)


def donating(function=increment, **options):
    return fx.jit(function, donate_argnums=0, **options)


def zeros():
    return Pair(jnp.zeros(5000), jnp.zeros(5000))


def count_of(*state):
    """The number of steps taken, which every element must show."""
    (count,) = np.unique(np.concatenate([np.ravel(leaf) for leaf in fx.tree.leaves(state)]))
    return count


def stop_often(step, check=count_of):
    state, moments = zeros(), random.Random(0)
    for _ in range(STOPS):
        with contextlib.suppress(KeyboardInterrupt):
            # It repeats, since Python ignores an exception in a weak reference's callback.
            signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, 3e-3), 0.5)
            while True:
                state = step(state)
        signal.setitimer(signal.ITIMER_REAL, 0)
        check(state)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def with_one_part_donated():
    step = donating(lambda first, second: (first + 1, second + 1, first.sum()))

    def wrapper(state):
        first, second, loss = step(state.first, state.second)
        repr(loss)
        return Pair(first, second)

    return wrapper


def with_a_function_for_each_part():
    one, other = donating(), donating(lambda x: x + 1)
    return lambda state: Pair(one(state.first), other(state.second))


def with_a_loop(state):
    return lax.while_loop(lambda c: c[0] < 3, increment, (0, state))[1]


def with_a_callback(state):
    fx.debug.callback(lambda _: None, state.first[0])
    return increment(state)


STEPS = {
    "plain": donating,
    "wrapper": with_one_part_donated,
    "two_functions": with_a_function_for_each_part,
    "first_call": lambda: lambda state: donating(lambda state: increment(state))(state),
    "ahead_of_time": lambda: donating().lower(zeros()).compile(),
    "device": lambda: donating(device="cpu"),
    "signature": lambda: donating(input_signature=[Pair(fx.Spec(["n"]), fx.Spec(["n"]))]),
    "scan": lambda: donating(lambda state: lax.fori_loop(0, 3, lambda _, x: increment(x), state)),
    "while": lambda: donating(with_a_loop),
    "callback": lambda: donating(with_a_callback),
}


@pytest.mark.parametrize("name", STEPS)
def test_stops_at_random_moments_leave_the_state_whole(name):
    stop_often(STEPS[name]())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("way", ["captured", "passed", "traced_again", "loop"])
@pytest.mark.parametrize("donated", [(), 0])
def test_refs_change_together(way, donated):
    refs = [fx.new_ref(jnp.zeros(3)) for _ in range(4)]

    def step(state, last=refs[-1]):
        for ref in [*refs[:-1], last]:
            ref[...] += 1
        return increment(state)

    jitted = fx.jit(step, donate_argnums=donated)
    ways = {
        "captured": jitted,
        "passed": lambda state: jitted(state, refs[-1]),
        "traced_again": lambda state: fx.jit(lambda x: step(x), donate_argnums=donated)(state),
        "loop": lambda state: lax.fori_loop(0, 2, lambda _, x: step(x), state),
    }
    is_in_step = donated == 0 and way != "loop"
    stop_often(ways[way], lambda state: count_of([ref[...] for ref in refs], [state] * is_in_step))


@pytest.mark.parametrize("send", [signal.raise_signal, _thread.interrupt_main])
def test_the_handler_runs_at_once_and_its_exception_waits_for_the_assignment(send):
    step, events, held = donating(), [], {"state": zeros()}

    def handler(*_):
        events.append("handler")
        raise TimeoutError

    def wrapper(state):
        state = step(state)
        send(signal.SIGALRM)
        events.append("return")
        return state

    signal.signal(signal.SIGALRM, handler)
    with pytest.raises(TimeoutError):
        while True:
            held["state"] = wrapper(held["state"])
    assert (events, count_of(held)) == (["handler", "return"], 1)
    assert signal.getsignal(signal.SIGALRM) is handler


def test_a_wrapper_that_calls_again_is_waited_for():
    step, state = donating(), zeros()

    def epoch(state, stops):
        state = step(step(state))
        if stops:
            signal.raise_signal(signal.SIGINT)
            time.sleep(0.05)
        return step(step(state))

    with pytest.raises(KeyboardInterrupt):
        for index in itertools.count():
            state = epoch(state, stops=index == 1)
    assert count_of(state) == 8


def test_a_wrapper_that_is_slow_for_once_is_waited_for():
    step, held = donating(), {"state": zeros()}

    def evaluated(state):
        state = step(state)
        time.sleep(0.6)
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.05)
        return state

    with pytest.raises(KeyboardInterrupt):
        while True:
            held["state"] = evaluated(held["state"])
    assert count_of(held) == 1


def test_a_timeout_stays_within_its_block():
    def handler(*_):
        raise TimeoutError

    step, kept = donating(), zeros()
    signal.signal(signal.SIGALRM, handler)
    with pytest.raises(TimeoutError):
        step(kept)
        time.sleep(0.05)
        signal.raise_signal(signal.SIGALRM)

    step(kept := zeros())
    with contextlib.suppress(TimeoutError):
        signal.raise_signal(signal.SIGALRM)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
    time.sleep(0.1)
    assert kept.first.is_deleted()


@pytest.mark.parametrize("shape", [(600_001,), (3, 300_000), (1000, 7, 100)])
def test_a_long_list_is_whole(shape):
    data = np.arange(np.prod(shape), dtype="i4").reshape(shape)
    assert jnp.asarray(data).tolist() == data.tolist()


def test_a_try_around_the_call_alone_catches_it():
    step, state = donating(), zeros()

    def wrapper(state, stops):
        state = step(state)
        if stops:
            signal.raise_signal(signal.SIGINT)
        return state

    for index in range(9):
        try:
            state = wrapper(state, stops=index == 2)
        except KeyboardInterrupt:
            break
    assert count_of(state) == 3


@pytest.mark.parametrize("blocker", ["sleep", "compiled_loop"])
def test_stop_still_comes_if_the_deleted_array_is_kept(blocker):
    kept = jnp.zeros(3)
    with pytest.raises(KeyboardInterrupt):
        result = donating()(kept)
        signal.raise_signal(signal.SIGINT)
        time.sleep(99) if blocker == "sleep" else lax.while_loop(lambda x: x < 2, jnp.sin, 1.0)
    assert kept.is_deleted() and count_of(result) == 1


def test_a_stop_is_not_lost_while_the_users_line_is_looked_up():
    def stop_there(frame, *_):
        if frame.f_code is is_ours.__code__:
            sys.setprofile(None)
            raise KeyboardInterrupt

    function = fx.jit(lambda x: x + 1)
    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(stop_there)
        try:
            function(1.0)
        finally:
            sys.setprofile(None)


def test_a_handler_may_outlast_its_stand_in():
    def handler(*_):
        kept.clear()
        # Meanwhile the handlers are put back, and freed memory is used again.
        filler = [bytes(size) for size in range(64) for _ in range(100)]
        raise KeyboardInterrupt(len(filler))

    previous, kept = signal.signal(signal.SIGUSR1, handler), [zeros()]
    try:
        donating()(kept[0])
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_stand_ins_are_out_of_sight():
    kept = zeros()
    donating()(kept)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert signal.signal(signal.SIGALRM, signal.SIG_IGN) is signal.default_int_handler

    async def main(state):
        donating()(state)
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(asyncio.CancelledError):
            await asyncio.sleep(9)

    donating()(kept := zeros())
    asyncio.run(main(zeros()))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize(
    ("handler", "status", "shown"),
    [
        ("signal.default_int_handler", 130, "KeyboardInterrupt"),
        ("lambda *_: sys.exit(7)", 7, ""),
        ("lambda *_: 1 / 0", 1, "ZeroDivisionError"),
    ],
)
def test_a_script_that_ends_before_the_wait_does_still_fails(handler, status, shown):
    script = f"""
import atexit, signal, sys, ferrax as fx, ferrax.numpy as jnp
atexit.register(lambda: print(new))
signal.signal(signal.SIGINT, {handler})
old = jnp.zeros(2)
new = fx.jit(lambda x: x + 1, donate_argnums=0)(old)
signal.raise_signal(signal.SIGINT)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, "[1. 1.]\n")
    assert shown in done.stderr and "ignored" not in done.stderr


def test_a_hook_that_raises_leaves_the_state_from_before():
    state = zeros()
    with fx.post_hook(lambda *_: 1 // 0), pytest.raises(ZeroDivisionError):
        state = donating()(state)
    assert count_of(state) == 0


def test_results_that_their_container_refuses_come_with_the_error():
    @fx.tree_util.register_pytree_node_class
    class Checked(Pair):
        @classmethod
        def tree_unflatten(cls, _, children):
            raise ValueError("refused")

    with pytest.raises(ValueError, match="leaves") as caught:
        donating(lambda x: Checked(x.first + 1, x.second + 1))(zeros())
    assert count_of(caught.value.leaves) == 1


def test_a_compiled_function_donates():
    step = fx.jit(lambda n, x, y: (x + n, y + n), static_argnums=0, donate_argnames="y")
    x, y = jnp.zeros(5000), jnp.zeros(5000)
    address = y.unsafe_buffer_pointer()
    results = step.lower(2, x, y=y).compile()(x, y=y)
    assert y.is_deleted() and not x.is_deleted() and count_of(results) == 2
    assert address in [result.unsafe_buffer_pointer() for result in results]


def test_other_threads_may_donate():
    results = []
    thread = threading.Thread(target=lambda: results.append(donating()(zeros())))
    thread.start()
    thread.join()
    assert count_of(results) == 1


def endless(x):
    return lax.while_loop(lambda x: x[0] >= 0, lambda x: x.at[1].add(1), x)


LONG = {
    "while": endless,
    "scan": lambda x: lax.fori_loop(0, 10**9, lambda _, x: jnp.sin(x) + 1, x),
    "update_first": lambda x: (y := x.at[0].add(1), endless(y[:2])),
    "branch": lambda x: lax.cond(x[0] == 0, endless, increment, x),
    "one_kernel": lambda x: x + jnp.sin(jnp.arange(10**7) * x[:, None]).sum(1),
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_call_ends_with_the_state_from_before(name):
    step, x = donating(LONG[name]), jnp.zeros(5000)
    for call in (step, lambda x: step(x)):
        with stopped_midway():
            x = call(x)
        assert count_of(x) == 0


def test_the_full_vectors_of_a_tall_matrix_are_too_long_to_commit_to():
    def step(x, full):
        x = x.at[0].add(1)
        return x, jnp.linalg.svd(x[:2000, None] + 1, full_matrices=full)[0]

    for full in (False, True):
        x = jnp.zeros(5000)
        address = x.unsafe_buffer_pointer()
        result, _ = donating(lambda x, full=full: step(x, full))(x)
        assert (result.unsafe_buffer_pointer() != address) == full


def test_a_failure_after_an_update_leaves_the_state_from_before():
    def raises(x):
        x = x.at[0].add(1)
        return x, fx.pure_callback(lambda _: 1 // 0, x[0], x[0])

    def too_large(x):
        x = x.at[0].add(1)
        return x, jnp.full(1 << 45, x[0])

    x = jnp.zeros(5000)
    for function, error in [(raises, ZeroDivisionError), (too_large, MemoryError)]:
        with pytest.raises(error):
            donating(function)(x)
        assert count_of(x) == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.at[3].add(1),
        lambda x: lax.fori_loop(0, 99, lambda i, x: x.at[i].add(1), x),
        lambda x: lax.cond(x[0] == 0, lambda x: x.at[3].add(1), lambda x: x, x),
        lambda x: (y := x.at[3].add(1)).at[:2].add(jnp.linalg.solve(jnp.diag(y[:2] + 1), y[2:4])),
        lambda x: (y := x.at[3].add(1)).at[:8].add(jnp.fft.fft(y[:8]).real),
        lambda x: x + endless(-jnp.ones(2))[0],
        lambda x: (fx.debug.callback(lambda _: None, x[0]), x + 1)[1],
    ],
)
def test_an_ordinary_step_still_updates_in_place(function):
    x = jnp.zeros(1 << 20)
    address, expected = x.unsafe_buffer_pointer(), function(x + 0)
    result = donating(function)(x)
    assert result.unsafe_buffer_pointer() == address and x.is_deleted()
    np.testing.assert_array_equal(result, expected)


def test_a_long_compilation_can_be_stopped():
    step = fx.jit(lambda x: jnp.sin(x) * x[::-1].sum())
    for _ in range(16):
        step = fx.jit(lambda x, inner=step: inner(inner(x)))
    x, compiles = jnp.zeros(64), fx.stats().compiles
    step.trace(x)
    with stopped_midway():
        donating(step)(x)
    assert fx.stats().compiles <= compiles + 1 and count_of(x) == 0


def test_the_search_for_a_callers_arrays_is_bounded():
    """Stop waits only so long for results, and this search runs meanwhile."""
    near = jnp.zeros(1)
    far = [jnp.ones(1)]
    for _ in range(300_000):
        far = [far]
    found = frames.arrays_in(inspect.currentframe(), ["near", "far"], 10)
    assert len(found) == 1 and found[0] is near
