"""Loops and branches that are compiled, and run without returning to Python."""

import builtins
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array, PyTreeDef, ShapedArray, Symbol, bind
from ferrax._src.array.indexing.refs import Ref
from ferrax._src.base import dtypes, pytrees
from ferrax._src.base.config import option
from ferrax._src.base.shapes import convert, exceeds, reshape, to_size
from ferrax._src.base.sites import here, name_of
from ferrax._src.base.types import PyTree
from ferrax._src.base.varying import varied_like
from ferrax._src.transforms.refs import closing_over_refs
from ferrax._src.transforms.shared_traces import stage_body
from ferrax._src.transforms.staging import (
    Staged,
    check_callable,
    flatten_arrays,
    has_ref,
    types_of,
)
from ferrax._src.transforms.vmap import vmap

Function = Callable[..., Any]
_NO_OPERAND: Any = object()


def _stage_loop(
    loop: str,
    body: Function,
    carry: list[Array],
    in_tree: PyTreeDef,
    others: list[ShapedArray],
    carry_of: Callable[[Staged], PyTreeDef],
) -> tuple[Staged, list[Array]]:
    """Trace a body whose first argument is the carry. A weak carry, such as a Python 0, takes the
    type that the body gives it, and the body is traced again. So is one that comes to differ
    between devices."""
    tree = in_tree.children()[0]
    if has_ref(carry):
        raise ValueError(
            f"{here()}{loop} cannot carry a ref: `{name_of(body)}` would have returned a mutable "
            "array reference.\nFix: let it close over the ref."
        )
    for attempt in itertools.count():
        staged = stage_body(loop, body, in_tree, types_of(carry) + others)
        if (returned := carry_of(staged)) != tree:
            raise TypeError(
                f"{here()}{loop}'s carry must keep its pytree structure, but `{name_of(body)}` "
                f"takes {tree} and returns {returned}.\nFix: return what the initial value holds."
            )
        pairs = list(zip(carry, staged.out_types, strict=False))
        promoted = [
            varied_like(
                x if attempt or not x.weak_type or x.dtype == ty.dtype else _promoted(x, ty), ty
            )
            for x, ty in pairs
        ]
        if types_of(promoted) == types_of(carry):
            break
        carry = promoted
    for position, (x, ty) in enumerate(pairs):
        if not x.aval._matches(ty):
            raise TypeError(
                f"{here()}{loop}'s carry must keep its shapes and dtypes, but `{name_of(body)}` "
                f"takes {pytrees.leaf_names(['carry'], [tree])[position]} as {x.aval} and "
                f"returns it as {ty}.\n"
                "Fix: give the initial value that shape and dtype."
            )
    return staged, carry


def _promoted(x: Array, ty: ShapedArray) -> Array:
    return convert(x, *_core.result_type("a carry", [(x.dtype, True), (ty.dtype, ty.weak_type)]))


def _results(body: Staged, outputs: list[Array]) -> PyTree:
    """As in JAX, each is weak if `body` returns it so, whatever another path would give."""
    pairs = zip(outputs, body.out_types, strict=True)
    return body.out_tree.unflatten(
        convert(x, x.dtype, True) if ty.weak_type and not x.weak_type else x for x, ty in pairs
    )


def _scan_length(xs: list[Array], tree: PyTreeDef, length: Any) -> int:
    if any(not x.ndim for x in xs):
        name = pytrees.leaf_names(["xs"], [tree])[[x.ndim for x in xs].index(0)]
        raise ValueError(f"{here()}scan needs a leading axis to loop over, but {name} is a scalar.")
    lengths = {x.shape[0] for x in xs}
    if length is not None:
        lengths.add(
            to_size(
                length._concrete("scan's length") if isinstance(length, Array) else length, "scan"
            )
        )
    if not lengths:
        raise ValueError(f"{here()}scan has nothing to loop over.\nFix: give xs or length.")
    if len(lengths) > 1:
        raise ValueError(f"{here()}scan needs one length, but got {sorted(lengths, key=str)}.")
    return lengths.pop()


def _stack(*rows: Any) -> Array:
    arrays = [_core.operand(row, "scan") for row in rows]
    if any(x.dtype is not arrays[0].dtype for x in arrays):
        arrays = _core.promote("scan", *arrays)
    return bind("concatenate", *(reshape(row, (1, *row.shape)) for row in arrays), axis=0)


def _row(x: Any, position: int) -> Any:
    return x.at[position] if isinstance(x, Ref) else x[position]


def _row_type(ty: ShapedArray) -> ShapedArray:
    return ty.update(ty.shape[1:])


def scan(
    f: Function,
    init: PyTree,
    xs: PyTree = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[PyTree, PyTree]:
    """Loop over the leading axis of `xs`, carrying state: `f(carry, x)` returns `(carry, y)`.

    Returns the last carry, and the `y`s stacked. The carry keeps its shapes and dtypes. With no
    `xs`, give `length`. A ref among `xs` gives `f` a ref to each of its rows. `unroll` changes no
    result, and is left to the compiler.

    >>> scan(lambda total, x: (total + x, total * x), 0, jnp.arange(4))
    (Array(6, dtype=int32), Array([0, 0, 2, 9], dtype=int32))
    """
    check_callable(f, "scan")
    if isinstance(unroll, Array):
        unroll = int(unroll._concrete("scan's unroll"))
    if isinstance(unroll, int) and unroll < 0:
        raise ValueError(f"{here()}scan needs a count or a bool for unroll, but got {unroll}.")
    sliced, xs_tree = flatten_arrays(xs, "xs", refs=True)
    length = _scan_length(sliced, xs_tree, length)
    if option("disable_jit") and length:
        state, ys = init, []
        for position in range(length)[:: -1 if reverse else 1]:
            state, y = f(state, xs_tree.unflatten(_row(x, position) for x in sliced))
            ys.append(y)
        return state, pytrees.tree_map(_stack, *ys[:: -1 if reverse else 1])

    def carry_of(staged: Staged) -> PyTreeDef:
        root = staged.out_tree.node_data()
        if (
            not root
            or not issubclass(root[0], tuple | list)
            or len(staged.out_tree.children()) != 2
        ):
            raise TypeError(
                f"{here()}scan needs `{name_of(f)}` to return a pair (carry, y), but it returned "
                f"{staged.out_tree}.\nFix: return (carry, None) if there is nothing to stack."
            )
        return staged.out_tree.children()[0]

    carry, carry_tree = flatten_arrays(init, "init", refs=True)
    slices = [_row_type(x.aval) for x in sliced]
    in_tree = pytrees.treedef_tuple([carry_tree, xs_tree])
    staged, carry = _stage_loop("scan", f, carry, in_tree, slices, carry_of)
    outputs = _core.scan(staged.program, len(carry), length, bool(reverse), carry + sliced)
    state, stacked = _results(staged, outputs)
    return state, stacked


def while_loop(cond_fun: Function, body_fun: Function, init_val: PyTree) -> PyTree:
    """Apply `body_fun` to a value for as long as `cond_fun` of it is true.

    The value keeps its shapes and dtypes. Forward mode works through it; reverse mode does not.

    >>> while_loop(lambda n: n < 100, lambda n: 2 * n, 1)
    Array(128, dtype=int32, weak_type=True)
    """
    check_callable(cond_fun, "while_loop")
    check_callable(body_fun, "while_loop")
    carry, in_tree = flatten_arrays((init_val,), "init_val", refs=True)
    if option("disable_jit") and not any(
        isinstance(x, Symbol) and isinstance(x._primal, Symbol) for x in carry
    ):
        [state] = in_tree.unflatten(carry)
        while cond_fun(state):
            state = body_fun(state)
        return state
    body, carry = _stage_loop(
        "while_loop", body_fun, carry, in_tree, [], lambda staged: staged.out_tree
    )
    types = types_of(carry)
    condition = stage_body("while_loop", cond_fun, in_tree, types)
    verdict = condition.out_tree.unflatten(condition.out_types)
    if not isinstance(verdict, ShapedArray) or verdict.shape or verdict.dtype != bool:
        raise TypeError(
            f"{here()}while_loop needs `{name_of(cond_fun)}` to return a scalar bool, but it "
            f"returned {verdict}."
        )
    return _results(body, _core.while_loop(condition.program, body.program, carry))


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Function,
    init_val: PyTree,
    *,
    unroll: int | bool | None = None,
) -> PyTree:
    """Apply `body_fun(i, value)` for each `i` from `lower` up to but excluding `upper`.

    With bounds that are not traced this is a `scan`, and can be differentiated in reverse mode.

    >>> fori_loop(0, 4, lambda i, total: total + i, 0)
    Array(6, dtype=int32, weak_type=True)
    """
    check_callable(body_fun, "fori_loop")
    bounds = [_core.operand(bound, "fori_loop") for bound in (lower, upper)]
    strong = {bound.dtype for bound in bounds if not bound.weak_type}
    if (
        len(strong) > 1
        or any(bound.ndim for bound in bounds)
        or len({b.dtype.kind in "iu" for b in bounds}) > 1
    ):
        raise TypeError(
            f"{here()}fori_loop needs scalar bounds of one dtype, but got {bounds[0].aval} and "
            f"{bounds[1].aval}."
        )
    start, stop = _core.promote("fori_loop", lower, upper)

    def step(i: Array, value: PyTree) -> tuple[Array, PyTree]:
        return i + 1, body_fun(i, value)

    def scanned(carry: tuple[Array, PyTree], _: None) -> tuple[Any, None]:
        return step(*carry), None

    def looped(carry: tuple[Array, PyTree]) -> Any:
        return step(*carry)

    scanned.__name__ = looped.__name__ = name_of(body_fun)
    if any(isinstance(bound, Symbol) for bound in bounds) and not isinstance(
        upper, _core.NamedSize
    ):
        return while_loop(lambda carry: carry[0] < stop, looped, (start, init_val))[1]
    count = upper - lower if isinstance(upper, _core.NamedSize) else max(int(upper) - int(lower), 0)
    return scan(scanned, (start, init_val), None, count)[0][1]


def _branch(
    name: str, index: Array, branches: Sequence[Function], operands: tuple[Any, ...], order: int = 1
) -> PyTree:
    """With an `order` of -1, the last branch is traced first."""
    for branch in branches:
        check_callable(branch, name)
    if option("disable_jit") and not isinstance(index, Symbol):
        _core.check_stack()
        return branches[min(max(int(index), 0), len(branches) - 1)](*operands)
    arrays, tree = flatten_arrays(closing_over_refs(operands), "operands")
    types = types_of(arrays)
    distinct = {id(branch): branch for branch in branches[::order]}
    traced = {key: stage_body(name, branch, tree, types) for key, branch in distinct.items()}
    staged = [traced[id(branch)] for branch in branches]
    first = staged[0]
    for branch, other in zip(branches, staged, strict=True):
        if other.out_tree != first.out_tree or not all(
            builtins.map(ShapedArray._matches, first.out_types, other.out_types)
        ):
            a, b = (one.out_tree.unflatten(one.out_types) for one in (first, other))
            raise TypeError(
                f"{here()}the branches of {name} must return the same structure, shapes and "
                f"dtypes, but `{name_of(branches[0])}` returns {a} and `{name_of(branch)}` returns "
                f"{b}."
            )
    return _results(first, _core.cond(index, [one.program for one in staged], arrays))


def _operands(operands: tuple[Any, ...], operand: Any) -> tuple[Any, ...]:
    if operand is not _NO_OPERAND and operands:
        raise TypeError("give operands by position or as operand=, but not both.")
    return operands if operand is _NO_OPERAND else (operand,)


def cond(
    pred: Any, true_fun: Any, false_fun: Function, *operands: Any, operand: Any = _NO_OPERAND
) -> PyTree:
    """`true_fun(*operands)` if the scalar `pred` is true, and otherwise `false_fun(*operands)`.

    Both are traced, and must return the same types. Only one runs, unless `pred` differs between
    the examples of a vmap. `cond(pred, x, true_fun, y, false_fun)` gives each its own operand.
    """
    if not callable(true_fun) and len(operands) == 2 and callable(operands[1]):
        on_true, on_false = false_fun, operands[1]
        return cond(pred, lambda x, _: on_true(x), lambda _, y: on_false(y), true_fun, operands[0])
    flag = _core.operand(pred, "the predicate of cond")
    if flag.ndim:
        raise TypeError(
            f"{here()}cond needs a scalar predicate, but got {flag.aval}.\nFix: use jnp.where."
        )
    index = convert(convert(flag, dtypes.from_name("bool")), dtypes.from_name("int32"))
    return _branch("cond", index, [false_fun, true_fun], _operands(operands, operand), -1)


def switch(
    index: Any, branches: Sequence[Function], *operands: Any, operand: Any = _NO_OPERAND
) -> PyTree:
    """`branches[index](*operands)`, with the integer `index` clamped into range."""
    position, branches = _core.operand(index, "the index of switch"), tuple(branches)
    if position.ndim or position.dtype.kind not in "iu":
        raise TypeError(f"{here()}switch needs a scalar integer index, but got {position.aval}.")
    if not branches:
        raise ValueError("switch needs at least one branch.")
    if len(branches) == 1:
        check_callable(branches[0], "switch")
        return branches[0](*_operands(operands, operand))
    if position.dtype.itemsize >= 4 and position.dtype != "int32":
        position = bind(
            "min",
            *_core.promote(
                "switch", bind("max", *_core.promote("switch", position, 0)), len(branches)
            ),
        )
    return _branch(
        "switch",
        convert(position, dtypes.from_name("int32")),
        branches,
        _operands(operands, operand),
    )


def map(f: Function, xs: PyTree, *, batch_size: int | None = None) -> PyTree:
    """`f` applied in a loop to each slice of `xs`, which needs less memory than `vmap`.

    With `batch_size`, each step vmaps over that many slices.
    """
    if batch_size is None:
        return scan(lambda _, x: (None, f(x)), None, xs)[1]
    arrays, tree = flatten_arrays(xs, "xs")
    length = _scan_length(arrays, tree, None)
    if operator.index(batch_size) < 1 or exceeds(batch_size + 1, length):
        return vmap(f)(xs)
    whole = length - length % batch_size
    batches = tree.unflatten(
        reshape(x[:whole], (whole // batch_size, batch_size, *x.shape[1:])) for x in arrays
    )
    ys = pytrees.tree_map(lambda y: reshape(y, (whole, *y.shape[2:])), map(vmap(f), batches))
    if whole == length:
        return ys
    rest = vmap(f)(tree.unflatten(x[whole:] for x in arrays))
    return pytrees.tree_map(lambda a, b: bind("concatenate", a, b, axis=0), ys, rest)
