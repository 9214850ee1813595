"""An exception in a callback is both itself and a JaxRuntimeError."""

import io
import pickle
import traceback

import ferrax as fx
import pytest
from ferrax.errors import JaxRuntimeError
from ferrax.experimental import io_callback

CALLS = {
    "pure": lambda f, x: fx.pure_callback(f, x, x),
    "io": lambda f, x: io_callback(f, x, x),
    "debug": fx.debug.callback,
}


class DivergedError(ArithmeticError):
    def __init__(self, *, step):
        super().__init__(f"at step {step}")
        self.step = step


class SealedError(Exception):
    def __init_subclass__(cls):
        raise TypeError("no subclasses")


def modules_named_by(pickled):
    """Those that loading it imports. Dask has tracebacks pickled too, which hold others as text."""
    modules = []

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            modules.append(module)
            return super().find_class(module, name)

    Noting(io.BytesIO(pickled)).load()
    return modules


def raised(error, call="pure"):
    def fail(_):
        raise error

    with pytest.raises(type(error)) as caught:
        fx.jit(lambda x: CALLS[call](fail, x))(1.0)
    return caught.value


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "error",
    [
        KeyError("a"),
        RuntimeError("b"),
        Exception("c"),
        NotImplementedError("d"),
        FileNotFoundError(2, "absent", "data.csv"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        ExceptionGroup("several", [ValueError(1)]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_it_is_both_and_pickles(error, call, capfd):
    found = raised(error, call)
    # Dask changes how exceptions pickle, so the copy is compared with a copy.
    for each, own in (found, error), [pickle.loads(pickle.dumps(x)) for x in (found, error)]:
        assert isinstance(each, JaxRuntimeError) and isinstance(each, type(error))
        assert str(each) == f"{type(error).__name__}: {own}"
        assert repr(each.args) == repr(own.args)
    assert not any("_src" in module for module in modules_named_by(pickle.dumps(found)))
    assert traceback.extract_tb(found.__traceback__)[-1].name == "fail"
    assert capfd.readouterr() == ("", "")


def test_attributes_are_kept():
    assert raised(DivergedError(step=3)).step == 3
    missing = raised(FileNotFoundError(2, "absent", "data.csv"))
    assert (missing.errno, missing.filename) == (2, "data.csv")


@pytest.mark.parametrize(
    "error", [KeyboardInterrupt(), SystemExit(1), SealedError(), JaxRuntimeError("inner")]
)
def test_what_passes_untouched(error):
    assert raised(error) is error
