"""What the steps of `jit` tell of a function."""

import ferrax as fx
import ferrax.numpy as jnp
import jax
import numpy as np
import pytest
from ferrax import lax

MATRIX, IMAGES, KERNEL = (np.ones(s, "float32") for s in [(4, 6), (2, 4, 7, 7), (6, 2, 3, 3)])


def convolved(lib, images, kernel, **options):
    return lib.lax.conv_general_dilated(images, kernel, feature_group_count=2, **options)


COUNTED = {
    "layer": (lambda lib, x: lib.numpy.tanh(x @ x.T + 1), MATRIX),
    "sum": (lambda lib, x: (x * x).sum(1), MATRIX),
    "unused": (lambda lib, x: (x @ x.T, x + 1)[1], MATRIX),
    "padded": (
        lambda *args: convolved(*args, window_strides=(2, 1), padding="SAME"),
        *(IMAGES, KERNEL),
    ),
    "dilated": (
        lambda *args: convolved(
            *args, window_strides=(1, 1), padding=[(2, 1)] * 2, lhs_dilation=(2, 1)
        ),
        *(IMAGES, KERNEL),
    ),
    "pool": (
        lambda lib, x: lib.lax.reduce_window(x, 0.0, lib.lax.add, (2, 2), (2, 2), "VALID"),
        MATRIX,
    ),
}


@pytest.mark.parametrize("name", COUNTED)
def test_operations_are_counted_as_in_jax(name):
    function, *args = COUNTED[name]

    def counts(lib):
        cost = lib.jit(lambda *args: function(lib, *args)).lower(*args).cost_analysis()
        return cost["flops"], cost.get("transcendentals", 0)

    assert counts(fx) == counts(jax)


def test_a_scan_counts_for_its_length_and_a_cond_for_its_dearest_branch():
    def step(x, flag):
        return lax.cond(flag, lambda: x * x + x, lambda: -x), None

    cost = fx.jit(lambda x, flags: lax.scan(step, x, flags)).lower(MATRIX, np.ones(5, bool))
    assert cost.compile().cost_analysis()["flops"] == 5 * (1 + 2 * MATRIX.size)
    assert fx.jit(jnp.negative).lower(MATRIX).cost_analysis()["bytes accessed"] == 2 * MATRIX.nbytes
    assert fx.jit(jnp.negative).lower(fx.Spec(("rows", 2))).cost_analysis() is None


def test_arguments_and_results_are_described_as_in_jax():
    def describe(lib):
        f = lib.jit(lambda x, n, y: {"sum": x + y * n}, static_argnums=1, donate_argnames="y")
        lowered = f.trace(MATRIX[0], 2, y=MATRIX).lower(lowering_platforms=None)
        compiled = lowered.compile()
        shardings = compiled.input_shardings, compiled.output_shardings
        return (
            lib.tree.map(lambda x: (x.shape, x.dtype, x.donated), lowered.args_info),
            lowered.donate_argnums,
            lib.tree.map(lambda x: x.device_set == {lib.devices()[0]}, shardings),
        )

    assert describe(fx) == describe(jax)


def test_the_program_stands_for_each_of_jaxs_dialects():
    traced = fx.jit(jnp.sin).trace(MATRIX)
    assert (traced.fun_name, traced.out_avals) == ("sin", [fx.typeof(MATRIX)])
    lowered = traced.lower()
    assert "sin(" in lowered.as_text() == lowered.as_text("hlo") == str(lowered.compiler_ir())
    assert lowered.compiler_ir("hlo").as_hlo_text() == lowered.as_text("stablehlo")
    with pytest.raises(ValueError, match="'ptx'"):
        lowered.as_text("ptx")
