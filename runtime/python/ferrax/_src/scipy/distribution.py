"""Makes the module of a distribution from the formulas of its standard form."""

import inspect
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ferrax._core import Array, promote
from ferrax._src.base.shapes import convert
from ferrax._src.base.types import ArrayLike
from ferrax._src.lax.common import default_float, named, narrow, widen
from ferrax._src.lax.special import Formula, in_double
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.fused import fused

_MEANINGS = {
    "pdf": "probability density",
    "logpdf": "logarithm of the probability density",
    "pmf": "probability mass",
    "logpmf": "logarithm of the probability mass",
    "cdf": "cumulative probability",
    "logcdf": "logarithm of the cumulative probability",
    "sf": "survival function, `1 - cdf`,",
    "logsf": "logarithm of the survival function",
    "ppf": "quantile, which inverts `cdf`,",
    "isf": "inverse of the survival function",
    "entropy": "entropy, in nats,",
}
_STATS = "ferrax.scipy.stats"
_DEFAULTS = {"loc": 0, "scale": 1}


def module_of(name: str, doc: str, **functions: Callable[..., Array]) -> ModuleType:
    """A module that can be imported as `ferrax.scipy.stats.<name>`."""
    module = ModuleType(f"{_STATS}.{name}", doc)
    module.__spec__ = ModuleSpec(module.__name__, None)
    vars(module).update(functions, __all__=sorted(functions))
    sys.modules[module.__name__] = module
    return module


def _public(
    module: str, kind: str, title: str, names: list[str], formula: Formula, is_wide: bool = False
) -> Callable[..., Array]:
    """`formula` with named parameters, which are promoted to one floating dtype, or with
    `is_wide` to the default one."""
    either = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        inspect.Parameter(
            name, either, default=_DEFAULTS.get(name, inspect.Parameter.empty), annotation=ArrayLike
        )
        for name in names
    ]
    signature = inspect.Signature(parameters, return_annotation=Array)

    @fused()
    def run(*operands: ArrayLike) -> Array:
        arrays = promote(kind, *operands, to="inexact")
        if is_wide:
            return formula(*(convert(x, default_float()) for x in arrays))
        return narrow(formula(*map(widen, arrays)), arrays[0])

    def function(*args: Any, **kwargs: Any) -> Array:
        bound = signature.bind(*args, **kwargs).arguments
        return run(*(bound[name] if name in bound else _DEFAULTS[name] for name in names))

    function.__signature__ = signature  # type: ignore[attr-defined]
    return named(function, kind, f"The {_MEANINGS[kind]} of {title}.", f"{_STATS}.{module}")


def _placed(kind: str, standard: Formula, is_even: bool, ends_at_one: bool) -> Formula:
    """Takes `loc` and `scale` after the other parameters."""

    def formula(x: Array, *parameters: Array) -> Array:
        *shapes, loc, scale = parameters
        if kind in ("ppf", "isf"):
            return jnp.where((x < 0) | (x > 1), jnp.nan, loc + scale * standard(x, *shapes))
        z = (x - loc) / scale
        if ends_at_one:
            z = jnp.where((z > 1) & (x <= loc + scale), 1, z)
        value = standard(z, *shapes)
        return value - jnp.log(abs(scale) if is_even else scale) if kind == "logpdf" else value

    return formula


def _guarded(standard: Formula, is_valid: Formula) -> Formula:
    return lambda x, *shapes: jnp.where(is_valid(*shapes), standard(x, *shapes), jnp.nan)


def _composed(outer: Formula, inner: Formula) -> Formula:
    return lambda *operands: outer(inner(*operands))


def _log_of(share: Formula, rest: Formula | None) -> Formula:
    """The logarithm of `cdf` or `sf`. Near zero it comes from the other, if there is one."""
    if rest is None:
        return _composed(jnp.log, share)

    @in_double
    def formula(*operands: Array) -> Array:
        own, other = share(*operands), rest(*operands)
        near = jnp.log1p(-jnp.where(own > 0.5, other, 0))
        return jnp.where(own > 0.5, near, jnp.log(own))

    return formula


def distribution(
    name: str,
    title: str,
    parameters: str,
    *,
    is_even: bool = False,
    ends_at_one: bool = False,
    has_wide_quantiles: bool = False,
    is_valid: Formula | None = None,
    entropy: Formula | None = None,
    **standard: Formula,
) -> ModuleType:
    """`parameters` names the point, the shapes, and then any of `loc` and `scale`. The formulas
    take only the point and the shapes. With `is_even`, the density ignores the sign of `scale`.
    With `ends_at_one`, rounding cannot put `loc + scale` outside the support. With
    `has_wide_quantiles`, those have the default float dtype. Results are NaN for shapes that fail
    `is_valid`. `entropy` is for a discrete distribution, and takes no point."""
    point, *names = parameters.split()
    if is_valid:
        standard = {kind: _guarded(formula, is_valid) for kind, formula in standard.items()}
    for kind, other in (("cdf", "sf"), ("sf", "cdf")):
        if kind in standard:
            standard.setdefault(f"log{kind}", _log_of(standard[kind], standard.get(other)))
    if "scale" in names:
        standard = {
            kind: _placed(kind, formula, is_even, ends_at_one) for kind, formula in standard.items()
        }
    elif "loc" in names:
        standard = {kind: _shifted(kind, formula) for kind, formula in standard.items()}
    for kind in {"logpdf", "logpmf"} & set(standard):
        standard[kind.removeprefix("log")] = _composed(jnp.exp, standard[kind])
    functions = {
        kind: _public(name, kind, title, ["q", *names], formula, has_wide_quantiles)
        if kind in ("ppf", "isf")
        else _public(name, kind, title, [point, *names], formula)
        for kind, formula in standard.items()
    }
    if entropy:
        functions["entropy"] = _public(name, "entropy", title, names, _unmoved(entropy))
    return module_of(name, f"Functions of {title}.", **functions)


def _unmoved(standard: Formula) -> Formula:
    """Takes `loc` after the other parameters, for its shape alone."""
    return lambda *parameters: standard(*parameters[:-1]) + jnp.zeros_like(parameters[-1])


def _shifted(kind: str, standard: Formula) -> Formula:
    """Takes `loc` after the other parameters."""
    if kind == "ppf":
        return lambda q, *parameters: standard(q, *parameters[:-1]) + parameters[-1]
    return lambda k, *parameters: standard(k - parameters[-1], *parameters[:-1])
