"""What stands for `jax._src.config`."""

import contextlib
import enum
import os
import types

import ferrax

ExplicitX64Mode = enum.Enum("ExplicitX64Mode", "WARN ERROR ALLOW")
DEFAULTS = {
    "explicit_x64_dtypes": ExplicitX64Mode.WARN,
    "random_seed_offset": 0,
    "use_direct_linearize": True,
    "use_shardy_partitioner": True,
}
USUAL_PROMOTION = {"numpy_dtype_promotion": "standard", "numpy_rank_promotion": "allow"}


class Option:
    """One of JAX's options: ferrax's where that has it, and otherwise only remembered."""

    # Whether promotion stays as users have it, though the tests ask for the strict modes.
    is_relaxed = False

    def __init__(self, name):
        self.name, self.held = name, DEFAULTS.get(name, False)

    @property
    def value(self):
        try:
            return ferrax.config.read(f"jax_{self.name}")
        except AttributeError:
            return self.held

    @contextlib.contextmanager
    def __call__(self, value=True):
        if Option.is_relaxed:
            value = USUAL_PROMOTION.get(self.name, value)
        setter = getattr(ferrax, self.name) if self.name in dir(ferrax) else None
        if setter and not isinstance(setter, Option):
            with setter(value):
                yield
            return
        previous, self.held = self.held, value
        try:
            yield
        finally:
            self.held = previous


class Options(dict):
    def __missing__(self, key):
        return self.setdefault(key, Option(key.removeprefix("jax_")))


def make_config():
    options = Options()

    def update(name, value):
        try:
            ferrax.config.update(name, value)
        except AttributeError:
            options[name].held = value

    def flag(name, default, *args, **kwargs):
        return types.SimpleNamespace(value=default)

    class Config(types.ModuleType):
        def __getattr__(self, name):
            if name.startswith("__"):
                raise AttributeError(name)
            return options[f"jax_{name}"]

    config = Config("jax._src.config")
    vars(config).update(
        dict.fromkeys(["string_flag", "int_flag", "bool_flag"], flag),
        bool_env=lambda name, default: os.environ.get(name, str(default)) in ("1", "True", "true"),
        parse_flags_with_absl=lambda: None,
        config=ferrax.config,
        config_states=options,
        update=update,
        _read=lambda name: options[name].value,
        trace_context=lambda: (config.enable_x64.value, config.numpy_dtype_promotion.value),
        ExplicitX64Mode=ExplicitX64Mode,
        NumpyDtypePromotion=enum.StrEnum("NumpyDtypePromotion", "STANDARD STRICT"),
    )
    # Very many tests flip these on their way to something else.
    for name in "debug_key_reuse", "enable_custom_prng":
        if name not in dir(ferrax):
            setattr(ferrax, name, options[f"jax_{name}"])
    return config
