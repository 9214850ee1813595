"""`einsum`: products and sums over labelled axes."""

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from ferrax._core import Array, promote
from ferrax._src.array.placement import laid_out
from ferrax._src.base.shapes import convert, permute
from ferrax._src.base.types import DType, DTypeLike, Shape
from ferrax._src.lax.common import OutSharding, no_out
from ferrax._src.lax.contraction import as_preferred, contract, product_dtype
from ferrax._src.naming import stored
from ferrax._src.numpy import reductions
from ferrax._src.numpy.contraction_order import Path, find_path, surviving, volume
from ferrax._src.numpy.matrices import diagonal
from ferrax._src.numpy.shaping import shape, squeeze
from ferrax._src.transforms.fused import fused

__all__ = ["einsum", "einsum_path"]

# A label is a character or a number. The axes of an ellipsis are ("...", place from the right).
_Term = tuple[Hashable, ...]
_DotGeneral = Callable[..., Array] | None
_STRATEGIES = (True, False, "auto", "auto-hq", "optimal", "dp", "greedy", "eager", "opportunistic")
# Stands for a named size when costs are compared.
_TYPICAL_SIZE = 64


class _Equation(NamedTuple):
    inputs: list[_Term]
    output: _Term
    sizes: dict[Hashable, int]


class _Labelled(NamedTuple):
    array: Array
    labels: _Term


def _separate(subscripts: Any, operands: Sequence[Any]) -> tuple[Hashable, Sequence[Any]]:
    """The subscripts, in either notation, and the arrays."""
    if isinstance(subscripts, str):
        return subscripts, operands
    items = [subscripts, *operands]
    terms = [tuple(x if x is ... else operator.index(x) for x in term) for term in items[1::2]]
    output = tuple(items.pop()) if len(items) % 2 else None
    return (tuple(terms), output), items[::2]


def _read(subscripts: str) -> tuple[list[_Term], _Term | None]:
    def term(text: str) -> _Term:
        text = text.replace("...", "\0")
        if set(text) & set(".->,"):
            raise ValueError(f"einsum cannot read the subscripts {subscripts!r}.")
        return tuple(... if character == "\0" else character for character in text)

    inputs, arrow, output = "".join(subscripts.split()).partition("->")
    return [term(text) for text in inputs.split(",")], term(output) if arrow else None


def _expanded(term: _Term, count: int) -> _Term:
    if ... not in term:
        return term
    gap = term.index(...)
    return (*term[:gap], *(("...", place) for place in reversed(range(count))), *term[gap + 1 :])


def _equation(subscripts: Any, shapes: Sequence[Shape]) -> _Equation:
    terms, output = _read(subscripts) if isinstance(subscripts, str) else subscripts
    problem = f"einsum cannot apply {subscripts!r} to the shapes {list(shapes)}"
    if len(terms) != len(shapes):
        raise ValueError(f"{problem}: it needs {len(terms)} operands.")
    if output is None:
        counts: Counter[Any] = Counter(
            label for term in terms for label in term if label is not ...
        )
        output = (..., *sorted(label for label, count in counts.items() if count == 1))
    inputs, rank = [], 0
    sizes: dict[Hashable, int] = {}
    for term, sides in zip(terms, shapes, strict=True):
        count = len(sides) - len(term) + 1 if ... in term else 0
        labels, rank = _expanded(term, count), max(rank, count)
        if len(labels) != len(sides) or ... in labels:
            raise ValueError(f"{problem}: the labels of {sides} do not match its axes.")
        for label, size in zip(labels, sides, strict=True):
            known = sizes.setdefault(label, size)
            if size != known and (1 not in (size, known) or labels.count(label) > 1):
                raise ValueError(f"{problem}: {label} has the sizes {known} and {size}.")
            sizes[label] = size if known == 1 else known
        inputs.append(labels)
    output = _expanded(output, rank)
    if len(set(output)) != len(output) or not set(output) <= set(sizes):
        raise ValueError(f"{problem}: each output label must be an input's, and appear once.")
    return _Equation(inputs, output, sizes)


def _path(equation: _Equation, optimize: Any) -> Path:
    if isinstance(optimize, tuple):
        return [step for step in optimize if step != "einsum_path"]
    if optimize not in _STRATEGIES:
        raise ValueError(f"einsum needs a path or one of {_STRATEGIES}, but got {optimize!r}.")
    sizes = {k: n if isinstance(n, int) else _TYPICAL_SIZE for k, n in equation.sizes.items()}
    terms = [frozenset(term) for term in equation.inputs]
    return find_path(terms, frozenset(equation.output), sizes, optimize)


def _prepared(x: Array, labels: _Term, sizes: dict[Hashable, int]) -> _Labelled:
    """Without the axes that only broadcast, and with a diagonal for each repeated label."""
    stretched = [axis for axis, label in enumerate(labels) if x.shape[axis] != sizes[label]]
    x = squeeze(x, stretched)
    kept = [label for axis, label in enumerate(labels) if axis not in stretched]
    for label, count in Counter(kept).items():
        for _ in range(count - 1):
            first = kept.index(label)
            second = kept.index(label, first + 1)
            x = diagonal(x, 0, first, second)
            kept = [*(own for axis, own in enumerate(kept) if axis not in (first, second)), label]
    return _Labelled(x, tuple(kept))


def _in_dtype(x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else convert(x, dtype)


def _summed(term: _Labelled, needed: set[Hashable], wide: DType) -> _Labelled:
    x, labels = term
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    if axes:
        x = _in_dtype(x, wide)
        x = convert(reductions.reduce("einsum", "add", x, axes), wide, x.weak_type)
    return _Labelled(x, tuple(label for label in labels if label in needed))


def _product(
    a: _Labelled,
    b: _Labelled,
    needed: set[Hashable],
    output: _Term,
    precision: Any,
    wide: DType,
    dot_general: _DotGeneral,
) -> _Labelled:
    a, b = _summed(a, needed | set(b.labels), wide), _summed(b, needed | set(a.labels), wide)
    batch = [label for label in a.labels if label in b.labels and label in needed]
    if dot_general is not None:
        # It may treat its two sides differently, so it gets them in JAX's order.
        batch.sort(key=(*output, *batch).index)
        own = [label for label in a.labels + b.labels if label in needed and label not in batch]
        if (*batch, *own) != output:
            a, b = b, a
    elif output and output[-1] in a.labels and output[-1] not in b.labels:
        a, b = b, a  # The last axis of the output is then last already.
        batch.sort(key=a.labels.index)
    summed = [label for label in a.labels if label not in needed]

    def axes(labels: list[Hashable]) -> tuple[Shape, Shape]:
        return tuple(map(a.labels.index, labels)), tuple(map(b.labels.index, labels))

    free = [label for label in a.labels + b.labels if label not in (*batch, *summed)]
    x, y = a.array, b.array
    if x.dtype != y.dtype:  # One of them is a sum already.
        x, y = _in_dtype(x, wide), _in_dtype(y, wide)
    numbers = axes(summed), axes(batch)
    if dot_general is None:
        product = contract(x, y, *numbers, precision, None if x.dtype == wide else wide)
    else:
        product = dot_general(x, y, numbers, precision, preferred_element_type=wide)
    return _Labelled(product, (*batch, *free))


def _einsum(
    subscripts: Any,
    optimize: Any,
    precision: Any,
    preferred: DTypeLike,
    dot_general: _DotGeneral,
    *operands: Array,
) -> Array:
    arrays = promote("einsum", *operands)
    wide = product_dtype("einsum", arrays[0].dtype, preferred)
    equation = _equation(subscripts, [x.shape for x in arrays])
    terms = [_prepared(*pair, equation.sizes) for pair in zip(arrays, equation.inputs, strict=True)]
    # The last step takes whatever a path given by hand has left.
    for step in [*_path(equation, optimize), None]:
        chosen = terms if step is None else [terms[position] for position in step]
        terms = [term for term in terms if not any(term is used for used in chosen)]
        result, *rest = chosen
        while rest:
            factor = rest.pop(0)
            needed = {label for term in terms + rest for label in term.labels}
            needed |= set(equation.output)
            result = _product(result, factor, needed, equation.output, precision, wide, dot_general)
        terms.append(result)
    x, labels = _summed(terms[0], set(equation.output), wide)
    return as_preferred(permute(x, list(map(labels.index, equation.output))), preferred)


_fused_einsum = fused("subscripts", "optimize", "precision", "preferred", "dot_general")(_einsum)


def _hashable(optimize: Any) -> Any:
    if isinstance(optimize, list | tuple):
        return tuple(step if isinstance(step, str) else tuple(step) for step in optimize)
    return optimize


def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
    _dot_general: _DotGeneral = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Multiply arrays whose axes have labels, and sum over the labels that the output lacks.

    Operands are multiplied two at a time: in the cheapest order for up to seven, in a greedy
    order for more, or along a path given as `optimize`. Arrays and lists of integer labels may
    alternate in place of the string. `_dot_general` takes the place of `lax.dot_general`.

    >>> einsum("bij,bj->bi", jnp.ones((5, 2, 3)), jnp.ones((5, 3))).shape
    (5, 2)
    """
    no_out(out, "einsum")
    subscripts, arrays = _separate(subscripts, operands)
    # A user's function may have state or close over traced arrays, so no trace of it is kept.
    run = _fused_einsum if _dot_general is None else _einsum
    options = _hashable(optimize), precision, preferred_element_type, _dot_general
    return laid_out(run(subscripts, *options, *arrays), out_sharding)


@stored
class PathInfo(NamedTuple):
    """What a path costs, in multiplications and in elements."""

    path: Path
    naive_cost: int
    opt_cost: int
    largest_intermediate: int


def einsum_path(
    subscripts: Any, /, *operands: Any, optimize: Any = "auto"
) -> tuple[Path, PathInfo]:
    """The order in which `einsum` would multiply, to pass as `optimize`, and its cost."""
    subscripts, arrays = _separate(subscripts, operands)
    equation = _equation(subscripts, [shape(x) for x in arrays])
    path, sizes = _path(equation, _hashable(optimize)), equation.sizes
    terms = [frozenset(term) for term in equation.inputs]
    cost = largest = 0
    for step in path:
        used = [terms[position] for position in step]
        terms = [term for position, term in enumerate(terms) if position not in step]
        terms.append(surviving(used, terms, frozenset(equation.output)))
        cost += volume(frozenset().union(*used), sizes) * max(len(used) - 1, 1)
        largest = max(largest, volume(terms[-1], sizes))
    naive = volume(frozenset(sizes), sizes) * max(len(arrays) - 1, 1)
    return path, PathInfo(path, naive, cost, largest)
