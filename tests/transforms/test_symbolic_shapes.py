"""Inferring shapes with the variables of `export.symbolic_shape`."""

import copy

import ferrax as fx
import pytest
from ferrax import export
from oracle import LIBRARIES


def at_two_sizes(shape):
    """The libraries spell sizes differently."""
    names = {"floordiv": lambda a, b: a // b, "mod": lambda a, b: a % b, "max": max, "min": min}
    return [eval(str(shape).replace("^", "**"), names | {"b": b, "n": b + 3}) for b in (6, 11)]


@pytest.mark.parametrize(
    ("spec", "like"),
    [
        ("(b)", None),
        ("", None),
        ("b, 2*n + 1, b^2 - n, floordiv(b, 2), mod(n, 3), max(b, 1), 4,", None),
        ("b, _, ...", (None, 5, 6, 7)),
        (None, (2, 3)),
    ],
)
def test_shapes_are_read(spec, like):
    ours, theirs = (lib.export.symbolic_shape(spec, like=like) for lib in LIBRARIES)
    assert at_two_sizes(ours) == at_two_sizes(theirs)


@pytest.mark.parametrize(
    ("spec", "like"),
    [("b +", None), ("b.c", None), ("_", None), ("...", None), ("b", (1, 2)), ("3", (4,)), (3, ())],
)
def test_bad_shapes_are_refused(spec, like):
    with pytest.raises(ValueError):
        export.symbolic_shape(spec, like=like)


def test_variables_compare_as_in_jax():
    def answers(lib):
        b, n = lib.export.symbolic_shape("b, n", constraints=["b >= 2"])
        return [
            *(b == 1, b == 5, b != n, b + b == 2 * b, b >= 2, b > 1, n >= 1, b % 2 == 0),
            *(b in {b, 3}, bool(b - n), (b, 3) == (n, 3)),
            *map(lib.export.is_symbolic_dim, (b, b - b, 3, None)),
        ]

    ours, theirs = map(answers, LIBRARIES)
    assert ours == theirs
    (b,) = export.symbolic_shape("b", constraints=["2 <= b"])
    assert copy.deepcopy(b) == b
    with pytest.raises(fx.errors.InconclusiveDimensionOperation):
        _ = b > 2
    with pytest.raises(NotImplementedError, match="lower bounds"):
        export.symbolic_shape("b", constraints=["b <= 8"])


def test_shapes_are_inferred():
    def shapes(lib):
        def f(x, y):
            joined = lib.numpy.concatenate([x, x], 1)
            return (joined @ y["w"]).reshape(-1), lib.numpy.arange(x.shape[0])[1:]

        arguments = (lib.numpy.ones((1, 1, 3)), {"w": lib.numpy.ones((3, 4))})
        specs = lib.export.symbolic_args_specs(arguments, ["b, n, _", None], ["b >= 2"])
        return at_two_sizes([x.shape for x in lib.eval_shape(f, *specs)])

    ours, theirs = map(shapes, LIBRARIES)
    assert ours == theirs


def test_a_variable_cannot_be_saved(tmp_path):
    x = fx.ShapeDtypeStruct(export.symbolic_shape("b"), "float32")
    program = fx.trace_program(lambda x: x + 1, x)
    with pytest.raises(ValueError, match="has no value"):
        fx.save_inference_model(
            tmp_path / "model", program.feed_vars, program.fetch_vars, program=program
        )
