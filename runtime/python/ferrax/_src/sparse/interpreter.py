"""Runs a Program that was traced with dense arrays on operands of which some are sparse."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array, Operation, Program, ShapedArray, Symbol
from ferrax._src.base import dtypes
from ferrax._src.base.shapes import broadcast, convert, reshape, zeros_of
from ferrax._src.base.sites import Subject, here
from ferrax._src.sparse import pointwise, products, shaping, slicing
from ferrax._src.sparse.dense import to_dense
from ferrax._src.sparse.entries import Entries
from ferrax._src.sparse.layout import with_layout
from ferrax._src.sparse.pointwise import Constant, Value, plain, stored, with_stored
from ferrax._src.transforms import control_flow
from ferrax._src.transforms.custom_rules import SymbolicZero, custom_jvp
from ferrax._src.transforms.staging import ensure_compile_time_eval

TODENSE = "sparse.todense"
"""The name that `todense` puts on a traced array, which may stand for a sparse one."""

Operand = Array | Entries


def _unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"{here()}{what} is not implemented for sparse arrays.\n"
        "Fix: convert the operand with sparse.todense(x)."
    )


def _known(x: Array) -> Value:
    is_number = not isinstance(x, Symbol) and not x.ndim and x.dtype is not dtypes.key
    return Constant(x, ()) if is_number else x


def _converted(x: Operand, result: ShapedArray) -> Operand:
    if isinstance(x, Entries):
        return pointwise.converted(x, result)
    return convert(x, result.dtype, result.weak_type)


def _as_entries(x: Operand) -> Entries:
    if isinstance(x, Entries):
        return x
    return with_layout(Entries(reshape(x, (1, *x.shape)), (), x.shape, 0, True, True), 0, 0)


def _dot_general(xs: list[Operand], params: dict[str, Any], result: ShapedArray) -> Operand:
    a, b = (_converted(x, result) for x in xs)
    numbers: Any = tuple(tuple(map(tuple, pair)) for pair in params["dimension_numbers"])
    if not isinstance(a, Entries):
        return products.dense_dot_sparse(a, _as_entries(b), numbers)
    if not isinstance(b, Entries):
        return products.sparse_dot_dense(a, b, numbers)
    return products.sparse_dot_sparse(a, b, numbers)


def _conv(xs: list[Operand], params: dict[str, Any], result: ShapedArray) -> Operand:
    has_groups = params["feature_group_count"] * params["batch_group_count"] > 1
    if has_groups or result.ndim != len(params["out_spec"]):
        raise _unsupported("a grouped or mapped convolution")
    x, kernel = (_as_entries(_converted(x, result)) for x in xs)
    return products.convolve(x, kernel, result.shape, params)


def _reduce(xs: list[Entries], params: dict[str, Any], result: ShapedArray) -> Operand:
    if params["combine"] != ("max" if result.dtype.kind == "b" else "add"):
        raise _unsupported(f"a reduction by `{params['combine']}`")
    total = shaping.reduce_sum(xs[0], tuple(params["axes"]))
    return total if result.ndim else to_dense(total)


def _gather(xs: list[Any], params: dict[str, Any], _: ShapedArray) -> Operand:
    if any(isinstance(x, Entries) for x in xs[1:]):
        raise _unsupported("use as an index")
    return slicing.gather(xs[0], xs[1:], tuple(params["axes"]), tuple(params["window"]))


# `rule(operands, params, type of the result)`
_RULES: dict[str, Callable[[list[Any], dict[str, Any], ShapedArray], Operand]] = {
    "broadcast": lambda xs, _, result: shaping.broadcast(xs[0], result.shape),
    "concatenate": lambda xs, p, _: shaping.concatenate(list(map(_as_entries, xs)), p["axis"]),
    "conv": _conv,
    "dot_general": _dot_general,
    "gather": _gather,
    "reduce": _reduce,
    "reshape": lambda xs, _, result: shaping.reshape(xs[0], result.shape),
    "slice": lambda xs, p, result: slicing.static_slice(
        xs[0], tuple(p["starts"]), tuple(p["steps"]), result.shape
    ),
    "transpose": lambda xs, p, _: shaping.transpose(xs[0], p["permutation"]),
}


def run(program: Program, operands: Sequence[Value]) -> list[Operand]:
    """`operands` are those that the Program did not capture."""
    return list(map(plain, _Interpreter().run(program, operands)))


class _Interpreter:
    def __init__(self) -> None:
        self.pointwise = pointwise.Pointwise()

    def run(self, program: Program, operands: Sequence[Value]) -> list[Value]:
        types, inputs, equations, outputs = program.listing()
        captured = [*map(_known, program.captured)] if len(operands) < len(inputs) else []
        values = dict(zip(inputs, [*captured, *operands], strict=True))

        def read(listed: Sequence[int | Array]) -> list[Value]:
            return [values[x] if isinstance(x, int) else _known(x) for x in listed]

        for operation, arguments, numbers in equations:
            results = self._apply(operation, read(arguments), [types[at] for at in numbers])
            values.update(zip(numbers, results, strict=True))
        return read(outputs)

    def _apply(
        self, operation: Operation, operands: list[Value], types: list[ShapedArray]
    ) -> Sequence[Value]:
        name, params = operation.name, operation.params
        if not any(map(stored, operands)):
            return self._apply_to_dense(operation, operands, types)
        if name == "checkpoint_name" and params["name"] == TODENSE:
            return [to_dense(_as_entries(plain(operands[0])))]
        if name in pointwise.NAMES:
            return [self.pointwise.apply(operation, operands, types[0])]
        if name in ("call", "checkpoint"):
            return self.run(params["body"], operands)
        if name == "custom_call":
            return self._custom_call(operation, operands)
        if name in _CONTROL_FLOW:
            return _CONTROL_FLOW[name](operands, **params)
        if name not in _RULES:
            raise _unsupported(f"`{name}`")
        return [_RULES[name](list(map(plain, operands)), params, types[0])]

    def _apply_to_dense(
        self, operation: Operation, operands: list[Value], types: list[ShapedArray]
    ) -> Sequence[Value]:
        """Constants stay known, since `x > 0` is sparse and `x > y` need not be."""
        scalars = [x.value for x in operands if isinstance(x, Constant)]
        if len(scalars) == len(operands):
            if operation.name in ("broadcast", "reshape"):
                return [Constant(scalars[0], types[0].shape)]
            if operation.name in pointwise.NAMES:
                with ensure_compile_time_eval():
                    return [Constant(operation.bind(scalars)[0], types[0].shape)]
            if operation.name == "call":
                return self.run(operation.params["body"], operands)
        return operation.bind(list(map(plain, operands)))

    def _custom_call(self, operation: Operation, operands: list[Value]) -> list[Value]:
        """The stored values of the results get a custom derivative: the rule, run sparsely."""
        operands = [self.pointwise.without_duplicates(x) for x in operands]
        body = operation.params["body"]
        results = self.run(body, operands)
        sparse = [m for m in map(stored, operands) if m]
        columns = list({id(c): c for m in sparse for c in m.columns}.values())

        def rebuilt(x: Value, values: Array, given: list[Array]) -> Value:
            """`x` with these values, and the index arrays that a trace was given."""
            if (m := stored(x)) is None:
                return x if isinstance(x, Constant) else values
            new = dict(zip(map(id, columns), given, strict=True))
            own = tuple(new.get(id(c), c) for c in m.columns)
            return with_stored(x, m.replace(data=values, columns=own))

        @custom_jvp
        def call(values: list[Array], given: list[Array]) -> list[Array]:
            inputs = [rebuilt(*pair, given) for pair in zip(operands, values, strict=True)]
            return list(map(_values, _Interpreter().run(body, inputs)))

        @functools.partial(call.defjvp, symbolic_zeros=True)
        def _(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
            values, given = primals
            varied = {at: t for at, t in enumerate(tangents[0]) if type(t) is not SymbolicZero}
            inputs = [rebuilt(*pair, given) for pair in zip(operands, values, strict=True)]
            inputs += [
                m.replace(data=t) if (m := stored(inputs[at])) else t for at, t in varied.items()
            ]
            outputs = call(values, given)
            slopes = _Interpreter().run(_tangent_program(operation, list(varied)), inputs)
            places = [rebuilt(*pair, given) for pair in zip(results, outputs, strict=True)]
            return outputs, list(map(_tangent_values, places, map(plain, slopes)))

        outputs = call(list(map(_values, operands)), columns)
        return [rebuilt(*pair, columns) for pair in zip(results, outputs, strict=True)]


def _values(x: Value) -> Array:
    x = stored(x) or x
    return x.data if isinstance(x, Entries) else x if isinstance(x, Array) else x.value


def _tangent_program(operation: Operation, varied: list[int]) -> Program:
    """From the operands of a custom call and the tangents of some, to the results' tangents."""
    body, subject = operation.params["body"], Subject("sparsify", "a custom rule")
    types = body.in_types

    def tangents(arrays: list[Array]) -> list[Array]:
        given = dict(zip(varied, arrays[len(types) :], strict=True))
        known = [given.get(at) for at in range(len(types))]
        found = _core.jvp(subject, operation.bind, arrays[: len(types)], known)[1]
        pairs = zip(found, body.out_types, strict=True)
        return [zeros_of(ty) if t is None else t for t, ty in pairs]

    return _core.trace(subject, tangents, [*types, *(types[at] for at in varied)])


def _tangent_values(primal: Value, tangent: Operand) -> Array:
    if (m := stored(primal)) is None:
        return to_dense(tangent) if isinstance(tangent, Entries) else tangent
    if isinstance(tangent, Entries) and tangent.shares_places(m):
        return broadcast(tangent.data, m.data.shape)
    raise _unsupported("a custom derivative that is not elementwise")


def _carried(values: Sequence[Value]) -> list[Operand]:
    """Without the promises about their indices, which one turn or branch may break."""
    return [
        Entries(x.data, x.columns, x.shape, x.n_batch) if isinstance(x, Entries) else x
        for x in map(plain, values)
    ]


def _cond(operands: list[Value], branches: list[Program]) -> list[Operand]:
    def branch(program: Program) -> Callable[[], list[Operand]]:
        return lambda: _carried(run(program, operands[1:]))

    index = plain(operands[0])
    index = to_dense(index) if isinstance(index, Entries) else index
    return list(control_flow.switch(index, list(map(branch, branches))))


def _while(
    operands: list[Value], condition: Program, body: Program, constants: int
) -> list[Operand]:
    fixed = operands[:constants]
    return list(
        control_flow.while_loop(
            lambda carry: run(condition, fixed + carry)[0],
            lambda carry: _carried(run(body, fixed + carry)),
            _carried(operands[constants:]),
        )
    )


def _scan(
    operands: list[Value], body: Program, constants: int, carries: int, length: int, reverse: bool
) -> list[Operand]:
    def as_rows(x: Operand) -> Operand:
        """Its buffers have a leading axis that its shape lacks, so each of their rows is valid."""
        if not isinstance(x, Entries):
            return x
        m = with_layout(x, max(x.n_batch, 1), min(x.n_dense, len(x.shape) - 1))
        data, *columns = (broadcast(x, (length, *x.shape[1:])) for x in (m.data, *m.columns))
        return m.replace(
            data=data, columns=tuple(columns), shape=m.shape[1:], n_batch=m.n_batch - 1
        )

    def step(carry: list[Value], rows: list[Value]) -> tuple[list[Operand], list[Operand]]:
        results = run(body, [*operands[:constants], *carry, *rows])
        return _carried(results[:carries]), results[carries:]

    start = _carried(operands[constants : constants + carries])
    xs = [as_rows(plain(x)) for x in operands[constants + carries :]]
    carry, ys = control_flow.scan(step, start, xs, length, reverse)
    return list(carry) + [
        y.replace(shape=(length, *y.shape), n_batch=y.n_batch + 1) if isinstance(y, Entries) else y
        for y in ys
    ]


_CONTROL_FLOW: dict[str, Callable[..., list[Operand]]] = {
    "cond": _cond,
    "scan": _scan,
    "while": _while,
}
