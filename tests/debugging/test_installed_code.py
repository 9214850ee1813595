"""Messages name the user's line, and say nothing of what an installed library does on purpose."""

import subprocess
import sys
import traceback
import warnings

import ferrax as fx
import ferrax.numpy as jnp
import pytest
from ferrax._src.base import notices, traceback_util
from installed import installed

LIBRARY = """
import dataclasses, ferrax as fx, ferrax.numpy as jnp
from ferrax import lax

@fx.jit
def log(x): return jnp.log(x)

@fx.jit
def logs(xs): return lax.scan(lambda total, x: (total + jnp.log(x), None), 0.0, xs)[0]

@fx.custom_vjp
def steep(x): return x
steep.defvjp(lambda x: (x, x), lambda x, g: (g * jnp.sqrt(-x),))

def apply(function, *args): return fx.jit(lambda *args: function(*args))(*args)
def padded(x): return x[len(x)], x.at[len(x)].set(0)
def wide(x): return jnp.asarray(x, "float64")
def refuse(): raise KeyError("its own")

@dataclasses.dataclass
class Layer:
    x: object
    def __post_init__(self): self.y = jnp.log(self.x)

def give_up(_): raise RuntimeError("too many steps")

@fx.jit(static_argnums=0)
def solve(field, y):
    def step(count, y):
        scale = jnp.where(y == y, 1.0, jnp.sqrt(-1 - y * y))
        return jnp.where(jnp.isnan(new := y + scale * field(y)), y, new)
    y = lax.fori_loop(0, 9, step, y)
    fx.debug.callback(give_up, y)
    return y

_shared = fx.jit(lambda function, numbers, x: function(x, *numbers), static_argnums=(0, 1))
def call(function, x, *numbers): return _shared(function, numbers, x)
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    with installed(tmp_path_factory, "some_library", LIBRARY) as module:
        yield module


@pytest.fixture
def said(capsys):
    notices._seen.clear()
    return lambda: capsys.readouterr().err


def blamed(call):
    """The text of the expression that the NaN finder names."""
    with pytest.raises(FloatingPointError) as caught, fx.debug_nans():
        call()
    assert "some_library" not in str(caught.value)
    return str(caught.value).splitlines()[1].rpartition(": ")[2]


def test_a_shared_trace_takes_the_line_of_each_caller(library):
    assert blamed(lambda: library.log(-1.0)) == "library.log(-1.0)"
    assert blamed(lambda: library.log(-2.0)) == "library.log(-2.0)"
    assert blamed(fx.jit(lambda: 1 + library.log(-3.0))) == "library.log(-3.0)"
    xs = -jnp.ones(3)
    assert blamed(fx.jit(lambda: library.logs(-xs) + library.logs(xs))) == "library.logs(xs)"


def test_a_profile_gives_a_librarys_loop_the_line_of_its_call(library):
    xs, where = jnp.ones(3), sys._getframe().f_lineno + 1
    total = fx.jit(lambda xs: library.logs(xs))
    with fx.profiler.profile() as profile:
        total(xs)
    assert f"{__name__.rpartition('.')[2]}.py:{where} " in str(profile)
    assert "some_library" not in str(profile) and f".py:{where + 2}" not in str(profile)


@pytest.mark.parametrize("jit", [lambda f: f, fx.jit])
def test_a_backward_rule_takes_the_line_of_its_call(library, jit):
    gradient = jit(fx.grad(lambda x: 2 * library.steep(x)))
    assert blamed(lambda: gradient(1.0)) == "library.steep(x)"


def test_the_users_code_is_named_wherever_a_library_calls_it(library):
    assert blamed(lambda: library.apply(lambda x: 1 + jnp.sqrt(x), -1.0)) == "jnp.sqrt(x)"
    assert blamed(lambda: library.Layer(-1.0)) == "library.Layer(-1.0)"


def test_a_nan_that_makes_a_solver_give_up_is_found(library):
    assert blamed(lambda: library.solve(lambda y: -jnp.sqrt(y), 3.0)) == "jnp.sqrt(y)"
    with pytest.raises(RuntimeError, match="too many steps"), fx.debug_nans():
        library.solve(lambda y: -y, 3.0)


def test_only_the_user_is_told_of_indices_and_narrowing(library, said):
    x = jnp.ones(3)
    with warnings.catch_warnings(action="error"):
        library.padded(x), library.wide(x)
    assert said() == ""
    library.apply(lambda x: x[3], x)
    assert __file__ in said()
    with pytest.warns(UserWarning, match="float64") as caught:
        library.apply(lambda x: jnp.asarray(x, "float64"), x)
    assert caught[0].filename == __file__


def test_only_retraces_that_the_user_can_cure_get_a_notice(library, said):
    for size in range(1, 31):
        library.log(jnp.ones(size)), library.call(lambda x: x, jnp.ones(size))
    assert said() == ""

    def scale(x, rate):
        return x * rate

    for step in range(20):
        library.call(scale, 1.0, step / 2)
    assert "a Python number among the arguments keeps changing" in said()


def shown(call):
    with pytest.raises(Exception) as caught:
        call()
    trace = traceback_util.shortened(caught.tb, caught.value)
    return [frame.name for frame in traceback.extract_tb(trace)][2:]


def test_a_traceback_keeps_a_librarys_frames_only_for_its_own_errors(library, monkeypatch):
    def mine(x):
        return library.log(x, x)

    assert shown(lambda: library.apply(mine, 1.0)) == ["mine"]
    assert shown(lambda: library.apply(library.refuse)) == ["<lambda>", "refuse"]
    monkeypatch.setattr(traceback_util, "_exclude_paths", [library.__file__])
    assert shown(lambda: library.apply(library.refuse)) == []


PACKAGE = """
import ferrax as fx, ferrax.numpy as jnp, some_library
def main():
    with fx.debug_nans():
        some_library.apply(lambda x: jnp.log(x), -1.0)
"""


@pytest.mark.parametrize("way", ["module", "local", "thread", "excluded"])
def test_the_users_own_package_is_named_however_it_is_installed(tmp_path, way):
    installed, checkout = tmp_path / "site-packages", tmp_path / "checkout"
    (installed / "mine").mkdir(parents=True)
    (installed / "some_library.py").write_text(LIBRARY)
    (installed / "mine" / "__init__.py").write_text(PACKAGE)
    (installed / "mine" / "__main__.py").write_text("from mine import main; main()")
    code, expected = "import mine; mine.main()", "__init__.py:5: jnp.log(x)"
    if way == "module":
        code = f"import sys, os; os.chdir({str(installed)!r}); "
        code += "os.execv(sys.executable, [sys.executable, '-m', 'mine'])"
    elif way == "local":
        (about := installed / "mine-1.dist-info").mkdir()
        (about / "direct_url.json").write_text('{"dir_info": {}, "url": "file:///mine"}')
        (about / "RECORD").write_text("mine/__init__.py,,\n")
    elif way == "thread":
        code = "import mine, threading; threading.Thread(target=mine.main).start()"
    else:
        checkout.mkdir()
        (checkout / "theirs.py").write_text(PACKAGE)
        code = (
            f"import ferrax as fx; fx.extend.source_info_util.register_exclusion({str(checkout)!r})"
        )
        code, expected = f"{code}\nimport theirs; theirs.main()", "at <string>:3"
    setup = f"import sys; sys.path += [{str(installed)!r}, {str(checkout)!r}]"
    command = [sys.executable, "-c", f"{setup}\n{code}"]
    assert expected in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.parametrize("mode", ["auto", "tracebackhide", "remove_frames", "quiet_remove_frames"])
def test_a_boundary_changes_the_error_only_if_asked(mode):
    fail = traceback_util.api_boundary(fx.jit(lambda x: x.reshape(2)))
    fx.config.update("jax_traceback_filtering", mode)
    try:
        with pytest.raises((TypeError, ValueError)) as caught:
            traceback_util.api_boundary(fail)(jnp.ones(3))
    finally:
        fx.config.update("jax_traceback_filtering", "auto")
    frames = [frame for frame, _ in traceback.walk_tb(caught.tb)]
    files = {x.f_code.co_filename for x in frames if "__tracebackhide__" not in x.f_locals}
    assert (files == {__file__}) == (mode != "auto")
    has_whole = isinstance(caught.value.__cause__, traceback_util.UnfilteredStackTrace)
    assert has_whole == (mode == "remove_frames")
