"""Shapes written as text, such as "b, 2 * n, 3", whose variables stand for any size."""

import ast
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from ferrax._core import NamedSize
from ferrax._src.array.abstract import ShapeDtypeStruct, typeof
from ferrax._src.base import pytrees
from ferrax._src.base.types import PyTree

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}
_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": max,
    "min": min,
}
_NAME = r"\s*(?P<name>[A-Za-z]\w*)\s*"
_LEAST = r"\s*(?P<least>\d{1,9})\s*"


class SymbolicScope:
    """What is known of some variables: each is at least 1, or has a bound such as "b >= 2"."""

    def __init__(self, constraints_str: Sequence[str] = ()) -> None:
        if isinstance(constraints_str, str):
            raise ValueError(f"constraints must be a list of strings, but got {constraints_str!r}.")
        self._least: dict[str, int] = {}
        for constraint in constraints_str:
            bound = re.fullmatch(f"{_NAME}>={_LEAST}", constraint) or re.fullmatch(
                f"{_LEAST}<={_NAME}", constraint
            )
            if not bound:
                raise NotImplementedError(
                    f"the constraint {constraint!r} is not supported.\n"
                    "Fix: give only lower bounds, as in 'b >= 2', and write other relations into "
                    "the shapes, as in '2 * b'."
                )
            self._least[bound["name"]] = max(int(bound["least"]), self._least.get(bound["name"], 1))

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) if not name.startswith("_"):
                return NamedSize.variable(name, self._least.get(name, 1))
            case ast.UnaryOp(ast.USub(), operand):
                return -self._evaluate(operand)
            case ast.BinOp(left, ast.Pow(), ast.Constant(int(power))):
                return self._evaluate(left) ** power
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._evaluate(left), self._evaluate(right))
            case ast.Call(ast.Name(name), [left, right], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](self._evaluate(left), self._evaluate(right))
        raise ValueError(
            f"`{ast.unparse(node)}` is not a size.\n"
            "Fix: use integers, names, +, -, *, ^, floordiv, mod, max and min."
        )


def _scope_of(scope: SymbolicScope | None, constraints: Sequence[str]) -> SymbolicScope:
    if scope is not None and constraints:
        raise ValueError("give either a `scope` or `constraints`: a scope has its own.")
    return scope or SymbolicScope(constraints)


def _entries(text: str) -> list[ast.expr]:
    try:
        tree = ast.parse(text.strip().replace("^", "**") or "()", mode="eval").body
    except SyntaxError:
        raise ValueError(f"cannot read {text!r} as a shape, such as 'b, 2 * n, 3'.") from None
    return tree.elts if isinstance(tree, ast.Tuple) else [tree]


def symbolic_shape(
    shape_spec: str | None,
    *,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
    like: Sequence[int | None] | None = None,
) -> tuple[Any, ...]:
    """The sizes that `shape_spec` lists. `_` and a last `...` take theirs from the shape `like`.

    >>> symbolic_shape("b, 2 * n, ...", like=(None, None, 3))
    (b, 2*n, 3)
    """
    if not isinstance(shape_spec, str | None):
        raise ValueError(f"a symbolic shape must be a string or None, but got {shape_spec!r}.")
    scope = _scope_of(scope, constraints)
    entries = _entries("..." if shape_spec is None else shape_spec)
    if entries and ast.unparse(entries[-1]) == "...":
        rest = 1 if like is None else len(like) - len(entries) + 1
        entries[-1:] = [ast.Name("_")] * rest
    if like is not None and len(like) != len(entries):
        raise ValueError(f"{shape_spec!r} does not have the rank of the shape {tuple(like)}.")
    shape = []
    for entry, known in zip(entries, like or [None] * len(entries), strict=True):
        size = known if ast.unparse(entry) == "_" else scope._evaluate(entry)
        if size is None:
            raise ValueError(f"a placeholder of {shape_spec!r} has no size in like={like}.")
        if type(size) is int and known not in (None, size):
            raise ValueError(f"{shape_spec!r} has the size {size} where like={like} has {known}.")
        shape.append(size)
    return tuple(shape)


def symbolic_args_specs(
    args: PyTree,
    shapes_specs: PyTree,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
) -> PyTree:
    """A `ShapeDtypeStruct` for each array. `shapes_specs` is a prefix of `args` that gives the
    shapes, as for `symbolic_shape`."""
    scope = _scope_of(scope, constraints)
    if isinstance(args, tuple) and isinstance(shapes_specs, list):
        shapes_specs = tuple(shapes_specs)
    specs = pytrees.spread_prefix(shapes_specs, args, lambda spec: spec is None)
    leaves, treedef = pytrees.flatten(args)
    return treedef.unflatten(
        ShapeDtypeStruct(symbolic_shape(spec, scope=scope, like=ty.shape), ty.dtype)
        for spec, ty in zip(specs, map(typeof, leaves), strict=True)
    )


def is_symbolic_dim(p: object) -> bool:
    """Whether `p` is a size that is known only by name."""
    return isinstance(p, NamedSize)


def max_dim(d1: Any, d2: Any) -> Any:
    """The greater size. If that depends on what names stand for, it is an error."""
    return max(d1, d2)


def min_dim(d1: Any, d2: Any) -> Any:
    """The lesser size, on the same terms."""
    return min(d1, d2)
