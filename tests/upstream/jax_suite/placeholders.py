"""Modules and names of JAX that ferrax lacks. Tests can import them, and end if they use one."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import re
import sys
import types

import ml_dtypes

# These are read from the installed JAX.
HELPERS = {
    f"jax._src.{name}"
    for name in (
        *("dtypes", "internal_test_util.lax_test_util", "lax_reference", "public_test_util"),
        *("test_loader", "test_util", "test_warning_util", "util"),
    )
}
# For a module of `jax._src`, the modules of ferrax in which its names are sought.
SOURCES = {
    "ad_checkpoint": ["ferrax.ad_checkpoint", "ferrax"],
    "api": ["ferrax"],
    "core": ["ferrax.core", "ferrax.errors", "ferrax"],
    "custom_derivatives": ["ferrax.custom_derivatives", "ferrax"],
    "errors": ["ferrax.errors"],
    "lax": ["ferrax.lax"],
    "lax.control_flow": ["ferrax.lax"],
    "lax.lax": ["ferrax.lax"],
    "lax.linalg": ["ferrax.lax.linalg"],
    "lax.parallel": ["ferrax.lax"],
    "mesh": ["ferrax.sharding"],
    "random": ["ferrax.random"],
    "random.core": ["ferrax.random"],
    "random.prng": ["ferrax.errors"],
    "random.threefry2x32": ["ferrax.errors"],
    "scipy.special": ["ferrax.scipy.special"],
    "sharding_impls": ["ferrax.sharding", "ferrax"],
    "tree_util": ["ferrax.tree_util"],
    "typing": ["ferrax.typing", "ferrax"],
    "xla_bridge": ["ferrax"],
}
SOURCES = {f"jax._src.{name}": sources for name, sources in SOURCES.items()}


class Absent(BaseException):
    """Not an Exception, so that no test takes it for the error that it expects."""

    # False while modules are imported, when placeholders accept anything.
    is_raised = False

    def __init__(self, name):
        super().__init__(name)
        self.is_public = not (re.search(r"\._|_p\b", name) or name.startswith("jax.interpreters"))


class Placeholder:
    def __init__(self, name):
        vars(self)["__name__"] = vars(self)["__qualname__"] = name

    def _use(self, *args, **kwargs):
        if Absent.is_raised:
            raise Absent(self.__name__)
        return self

    __getitem__ = __setitem__ = __or__ = __ror__ = __instancecheck__ = __enter__ = __exit__ = _use

    def __call__(self, *args, **kwargs):
        self._use()
        decorates = len(args) == 1 and isinstance(args[0], types.FunctionType | type)
        return args[0] if decorates else self

    def __getattr__(self, name):
        if name.startswith(("__", "_pytest", "pytest")):
            raise AttributeError(name)
        return Placeholder(f"{self._use().__name__}.{name}")

    def __iter__(self):
        self._use()
        return iter(())

    def __mro_entries__(self, bases):
        self._use()
        return (type("Base", (), {}),)

    def __repr__(self):
        return f"<absent {self.__name__}>"


class Facade(types.ModuleType):
    """A module whose names come from `sources`, or are placeholders."""

    def __init__(self, name, sources=(), **names):
        super().__init__(name)
        vars(self).update(names, __path__=[], _sources=sources)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        full = f"{self.__name__}.{name}"
        if full in HELPERS or full in SOURCES or full in sys.modules:
            return importlib.import_module(full)
        for source in self._sources:
            with contextlib.suppress(AttributeError):
                found = getattr(source, name)
                if not isinstance(found, Placeholder):
                    return found
        return Placeholder(full)._use()


class Finder:
    """Goes ahead of ferrax's own finder, and answers where that has nothing."""

    def __init__(self, package, ferrax_finder):
        self.package, self.ferrax_finder = package, ferrax_finder

    def find_spec(self, name, path=None, target=None):
        if name in HELPERS:
            file = self.package.joinpath(*name.split(".")[1:]).with_suffix(".py")
            return importlib.util.spec_from_file_location(name, file)
        if not name.startswith("jax."):
            return None
        if not name.startswith("jax._src"):
            with contextlib.suppress(ImportError):
                return self.ferrax_finder.find_spec(name, path, target)
        if Absent.is_raised:
            raise Absent(name)
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return Facade(spec.name, [importlib.import_module(x) for x in SOURCES.get(spec.name, ())])

    def exec_module(self, module):
        pass


def lend_missing_names(module, package):
    """While tests are collected, a name that JAX has and `module` lacks is a placeholder."""
    public = "jax" + module.__name__.removeprefix("ferrax")
    stem = package.joinpath(*public.split(".")[1:])
    file = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
    theirs = {a or b for a, b in re.findall(r"\bas (\w+)|^(\w+) =", file.read_text(), re.M)}
    own = vars(module).get("__getattr__")

    def lookup(name):
        try:
            if own is None:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return own(name)
        except AttributeError:
            if name.startswith("_") or name not in theirs:
                raise
            if Absent.is_raised:
                raise Absent(f"{public}.{name}") from None
            return getattr(ml_dtypes, name, None) or Placeholder(f"{public}.{name}")

    module.__getattr__ = lookup
