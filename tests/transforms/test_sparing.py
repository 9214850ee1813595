"""A function that loops over a donating step leaves its caller a state to go on from."""

import itertools
import types

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest


def fresh():
    return {"w": jnp.zeros(5000), "m": [jnp.zeros(5000)]}


def new_step():
    return fx.jit(lambda state: fx.tree.map(lambda x: x + 1, state), donate_argnums=0)


def counts(state):
    return {int(count) for leaf in fx.tree.leaves(state) for count in np.unique(leaf)}


def addresses(state):
    return {leaf.unsafe_buffer_pointer() for leaf in fx.tree.leaves(state)}


def plain(step, state, steps):
    for _ in steps:
        state = step(state)
    return state


def repacked(step, state, steps):
    carry = (state["w"], state["m"])
    for _ in steps:
        carry = step(carry)
    return {"w": carry[0], "m": carry[1]}


def wrapped(step, state, steps):
    return plain(lambda state: step(state), state, steps)


def warmed_up(step, state, steps):
    state = step(state)
    for _ in itertools.islice(steps, 1, None):
        state = step(state)
    return state


def stopping():
    yield from range(3)
    raise KeyboardInterrupt


@pytest.mark.parametrize("train", [plain, repacked, wrapped, warmed_up])
def test_a_stop_leaves_the_state_from_before_the_loop(train):
    step, run = new_step(), types.SimpleNamespace(state=fresh())
    run.state = train(step, run.state, range(3))
    with pytest.raises(KeyboardInterrupt):
        run.state = train(step, run.state, stopping())
    assert counts(run.state) == {3}


def test_only_the_first_step_copies():
    step, state, seen = new_step(), fresh(), []

    def noting(state):
        seen.append(addresses(state := step(state)))
        return state

    result = plain(noting, state, range(4))
    assert (counts(state), counts(result)) == ({0}, {4})
    assert seen == [addresses(result)] * 4


def test_a_state_that_no_caller_holds_is_not_copied():
    def made():
        before.update(addresses(state := fresh()))
        return state

    def in_a_field(run):
        for _ in range(2):
            run["state"] = step(run["state"])

    step, before = new_step(), set()
    result = plain(step, made(), range(3))
    run = {"state": result}
    in_a_field(run)
    assert addresses(run) == before


def test_short_loops_go_back_to_donating():
    step, state = new_step(), fresh()
    for _ in range(10_000):
        old, state = state, plain(step, state, range(2))
        if old["w"].is_deleted():
            return
    pytest.fail("every call was spared")


def test_looking_keeps_no_array_alive_and_changes_no_variable():
    def train(state, rate):
        settings = locals()
        for _ in range(2):
            state = step(state)
        return state, settings["rate"]

    step, state = new_step(), fresh()
    probe = fx.devices()[0].memory_stats
    state = plain(step, state, range(2))
    before = probe()["bytes_in_use"]
    state = plain(step, state, range(2))
    assert probe()["bytes_in_use"] <= before
    assert train(state, 0.5)[1] == 0.5


def test_loops_within_loops_spare_the_outermost_caller_after_short_ones():
    def fit(state):
        for _ in stopping():
            state = plain(step, state, range(2))
        return state

    step, state = new_step(), fresh()
    for _ in range(300):
        state = plain(step, state, range(2))
    with pytest.raises(KeyboardInterrupt):
        state = fit(state)
    assert counts(state) == {600}
