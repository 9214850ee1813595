"""Profiles, progress and the stages of a jitted function."""

import json
import threading

import ferrax as fx
import ferrax.numpy as jnp
import pytest
from ferrax import lax, profiler


def line_of(kernel):
    return [int(line.rpartition(":")[2]) for line in kernel.lines]


def named(profile, name):
    (kernel,) = [kernel for kernel in profile.kernels if kernel.name == name]
    return kernel


def test_kernels_have_lines_calls_and_bytes():
    @fx.jit
    def f(x, w):
        y = x @ w
        return jnp.tanh(y)

    x, first = jnp.ones((64, 64)), f.__wrapped__.__code__.co_firstlineno
    expected = f(x, x)
    with profiler.profile() as profile:
        results = [f(x, x) for _ in range(3)]
    assert (results[0] == expected).all()
    assert {line for kernel in profile.kernels for line in line_of(kernel)} == {
        first + 2,
        first + 3,
    }
    (product,) = [kernel for kernel in profile.kernels if "matmul" in kernel.name]
    assert (product.calls, product.bytes, product.flops) == (3, 3 * 3 * x.nbytes, 3 * 2 * 64**3)
    assert 0 < sum(kernel.seconds for kernel in profile.kernels) < profile.seconds
    compiles = fx.stats()["compiles"]
    assert "of bandwidth" in repr(profile)
    assert fx.stats()["compiles"] == compiles


def test_functions_that_share_code_keep_their_own_lines():
    f = fx.jit(lambda a: jnp.exp(a) * 3.0)
    g = fx.jit(lambda b: jnp.exp(b) * 4.0)
    x = jnp.ones(77)
    f(x)
    compiles = fx.stats()["compiles"]
    with profiler.profile() as profile:
        f(x), g(x), g(x)
    assert fx.stats()["compiles"] == compiles
    found = {kernel.source: kernel.calls for kernel in profile.kernels}
    assert found == {"jnp.exp(a) * 3.0": 1, "jnp.exp(b) * 4.0": 2}


def test_bytes_count_only_what_a_kernel_touches():
    x = jnp.ones(100_000)
    with profiler.profile() as profile:
        fx.jit(lambda x: -x[:1000])(x)
    assert named(profile, "neg").bytes == 8000


def test_loops_library_functions_and_backward_passes():
    w = jnp.ones((48, 48))
    with profiler.profile() as profile:
        lax.scan(lambda c, _: (jnp.sort(c), None), w.ravel(), length=5)
        lax.fori_loop(0, 9, lambda i, c: jnp.sin(c), 1.0)
        fx.nn.softmax(w)
    assert (named(profile, "scan: sort").calls, named(profile, "sort").calls) == (1, 5)
    assert any(
        kernel.name.startswith("scan: ") and "sin" in kernel.name for kernel in profile.kernels
    )
    assert any(kernel.source == "fx.nn.softmax(w)" for kernel in profile.kernels)
    assert all(kernel.lines for kernel in profile.kernels)
    with profiler.profile() as profile:
        fx.jit(fx.grad(lambda v: jnp.sin(v @ w).sum()))(w)
    assert sorted(k.is_backward for k in profile.kernels if "matmul" in k.name) == [False, True]


def test_a_long_loop_is_counted_whole_and_shown_small():
    def step(c, _):
        return jnp.sort(c), None

    with profiler.profile() as profile:
        lax.scan(step, jnp.ones(300), length=30_000)
    assert named(profile, "sort").calls == 30_000
    assert profile.dropped >= 10_000
    assert len(profile._repr_html_()) < 40_000


def test_a_chrome_trace_has_every_thread_and_annotation(tmp_path):
    x = jnp.ones(9)
    with profiler.trace(tmp_path / "new"):
        with profiler.StepTraceAnnotation("train", step_num=3):
            fx.jit(lambda v: jnp.cosh(v) - 17)(x)
        thread = threading.Thread(target=lambda: jnp.tanh(x))
        thread.start(), thread.join()
    events = json.loads((tmp_path / "new/ferrax.trace.json").read_text())["traceEvents"]
    spans = {event["name"]: event for event in events if event["ph"] == "X"}
    outer, inner = spans["train step_num=3"], spans["trace"]
    assert outer["ts"] <= inner["ts"] <= inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"]
    assert spans["tanh"]["tid"] != inner["tid"]
    assert spans["tanh"]["args"]["bytes"] == 72


def test_misuse_leaves_the_profiler_usable():
    with pytest.raises(RuntimeError, match="no profile"):
        profiler.stop_trace()
    with profiler.profile() as outer:
        with pytest.raises(RuntimeError, match="already"), profiler.profile():
            pass
        jnp.ones(3)
    assert outer.kernels
    with pytest.raises(ZeroDivisionError), profiler.profile() as empty:
        _ = 1 / 0
    assert "No kernel ran" in repr(empty)
    assert "No kernel ran" in empty._repr_html_()


def test_markup_in_source_stays_text():
    with profiler.profile() as profile, profiler.TraceAnnotation('"><i>'):
        jnp.ones(len("<i>"))
    assert "&lt;i&gt;" in profile._repr_html_()
    assert "<i>" not in profile._repr_html_()


def test_progress_in_a_script(capsys):
    def wait(c, _):
        fx.debug.callback(lambda: threading.Event().wait(0.05))
        return c, None

    with profiler.progress():
        lax.scan(wait, 0, length=8)
    output = capsys.readouterr()
    assert output.out == ""
    assert "8 of 8 iterations" in output.err.split("\r")[-1]
    assert output.err.endswith("\n")
    lax.scan(wait, 0, length=8)
    assert capsys.readouterr().err == ""


def test_lower_shows_the_program_the_plan_and_the_code():
    lowered = fx.jit(lambda x: jnp.tanh(x) * 2).lower(jnp.ones(100))
    compiles, text = fx.stats()["compiles"], repr(lowered)
    assert fx.stats()["compiles"] == compiles
    compiled = lowered.compile()
    assert lowered.as_text() in text
    assert text.index("Program") < text.index("Fused plan") < text.index("Kernels")
    is_emitted = not compiled.as_text().startswith("0 of")
    assert ("vmulps" in compiled.generated_code()) == ("Generated code" in text) == is_emitted
    assert lowered._repr_html_().count("<details") == 3 + is_emitted
