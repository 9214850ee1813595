"""A branch updates its operand in place, whatever the other branches were given."""

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax


def own_operands(i, rows):
    return lax.cond(i >= 0, rows, lambda x: x.at[i].set(7), rows, lambda x: x)


def operand_and_closure(i, rows):
    return lax.cond(i >= 0, lambda x: x.at[i].set(7), lambda _: rows, rows)


def array_and_view(i, rows):
    return lax.cond(i >= 0, lambda x, _: x.at[i].set(7), lambda x, row: x + row, rows, rows[0])


@pytest.mark.parametrize("update", [own_operands, operand_and_closure, array_and_view])
def test_an_operand_that_the_branch_ignores_forces_no_copy(update):
    step, rows = fx.jit(update, donate_argnums=1), jnp.asarray(np.zeros((512, 512), "float32"))
    address = rows.unsafe_buffer_pointer()
    rows = step(3, rows)
    assert rows.unsafe_buffer_pointer() == address
    assert step(-1, rows).sum(1).tolist() == [7 * 512 * (i == 3) for i in range(512)]


def test_an_array_that_is_still_needed_is_left_alone():
    before, after = fx.jit(lambda i, x: (x, own_operands(i, x)))(3, jnp.zeros((512, 512)))
    assert (before.sum(), after.sum()) == (0, 7 * 512)
