"""The small methods and functions that authors of libraries use, against JAX."""

import importlib
import logging

import coverage_page
import ferrax as fx
import numpy as np
import pytest
from oracle import LIBRARIES


def same(function):
    cores = [importlib.import_module(f"{lib.__name__}.extend.core") for lib in LIBRARIES]
    ours, theirs = map(function, LIBRARIES, cores)
    assert ours == theirs


def test_a_tracer_has_a_value_only_under_derivatives():
    def run(lib, core):
        seen = []

        def f(x):
            value = x.to_concrete_value()
            seen.append(value and float(value))
            try:
                seen.append(core.concrete_or_error(float, x, "the scale"))
            except lib.errors.ConcretizationTypeError as error:
                seen.append("the scale" in str(error))
            return x

        lib.grad(f)(2.0), lib.jit(f)(2.0), lib.vmap(f)(np.ones(2))
        return seen

    same(run)


def test_types():
    def run(lib, core):
        weak = lib.typeof(np.ones(2, "float32")).update_weak_type(True)
        types = weak, weak.normalize(), weak.at_least_vspace()
        tangents = [core.primal_dtype_to_tangent_dtype(np.dtype(x)) for x in ("bool", "float16")]
        return [(ty.shape, ty.dtype, ty.weak_type) for ty in types], tangents

    same(run)


def test_sizes():
    def run(lib, _):
        [b] = lib.export.symbolic_shape("b")
        return lib.core.max_dim(2, 3), str(lib.core.max_dim(b, 1)), str(lib.core.min_dim(b, 2 * b))

    same(run)


def test_debug_info():
    def run(lib, core):
        found = lib.api_util.debug_info("jit", same, (1,), {})
        info = core.DebugInfo("jit", "f at a:b.py:3", ("x", "y"), None).replace_func_name("g")
        names = info.filter_arg_names([False, True]), info.filter_result_paths([True])
        unknown = info.with_unknown_names().safe_arg_names(2), info.safe_result_paths(1)
        return (
            [(x.func_name, x.func_filename, x.func_lineno) for x in (found, info)],
            names,
            unknown,
        )

    same(run)


def test_a_primitive_is_bound_in_a_trace_that_was_taken():
    def run(lib, core):
        def f(x):
            with core.take_current_trace() as trace:
                return lib.lax.neg_p.bind_with_trace(trace, [x], [x.aval], {})

        return float(lib.jit(f)(2.0))

    same(run)


def test_a_broken_body_is_a_jaxpr_type_error():
    jaxpr = fx.make_jaxpr(lambda x: fx.lax.cond(x > 0, fx.lax.sin, fx.lax.cos, x))(1.0).jaxpr
    branch = jaxpr.eqns[-1].params["branches"][0].jaxpr
    branch.eqns[0].invars[0] = stray = fx.extend.core.Var(branch.invars[0].aval)
    with pytest.raises(fx.extend.core.JaxprTypeError) as caught:
        fx.core.check_jaxpr(jaxpr)
    assert stray.pretty_print(None, print_dtype=False) in str(caught.value)


def test_traces_are_logged_for_debugging(caplog):
    f = fx.jit(lambda x: x)
    f(1)
    with caplog.at_level(logging.DEBUG, "ferrax"):
        f(1), f(1.0)
    assert [record.levelname for record in caplog.records] == ["DEBUG"]


@pytest.mark.parametrize("name", ["Array", "ShapeDtypeStruct", "Ref", "PyTreeDef", "ResizeMethod"])
def test_the_main_classes_are_whole(name):
    [(methods, missing)] = [entry[2:] for entry in coverage_page.classes() if entry[1] == name]
    assert methods and not missing
