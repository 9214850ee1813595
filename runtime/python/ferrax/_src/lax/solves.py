"""Solvers that are differentiated through the equation they solve, not through their steps."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array, Program, PyTreeDef, ShapedArray
from ferrax._src.base.pytrees import treedef_tuple
from ferrax._src.base.sites import Subject, name_of
from ferrax._src.base.types import PyTree
from ferrax._src.base.varying import varied_like
from ferrax._src.transforms.autodiff import linear_transpose, linearize
from ferrax._src.transforms.custom_rules import SymbolicZero, custom_jvp
from ferrax._src.transforms.linear_maps import dense
from ferrax._src.transforms.provenance import DescribedRule
from ferrax._src.transforms.staging import Flat, flatten_arrays, subject_for, types_of

Function = Callable[..., Any]
Arrays = list[Array]


def _linear(
    forward: Callable[[Arrays, Arrays], Arrays],
    backward: Callable[[Arrays, Arrays], Arrays],
    residuals: Arrays,
    operands: Arrays,
    parts: tuple[Any, ...],
) -> Arrays:
    """`forward(residuals, operands)`, whose transpose in `operands` is `backward`. That is made of
    nothing but `parts`."""
    count = len(residuals)
    program = _core.trace(
        Subject("jit", forward),
        lambda arrays: forward(arrays[:count], arrays[count:]),
        types_of(residuals + operands),
    )
    captured, types = program.captured, program.out_types
    skipped = len(captured)

    def pullback(saved: Arrays, cotangents: Sequence[Array | None]) -> Arrays:
        return backward(saved[skipped:], dense(cotangents, types))

    described = DescribedRule(pullback, "a linear solve", (skipped, *parts), fills_zeros=True)
    return _core.custom_linear(
        described, captured + residuals, operands, types, program.capturing([])
    )


def self_adjoint(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`, with `function` also applied to tangents and cotangents."""

    @custom_jvp
    def apply(x: Array) -> Array:
        return _linear(lambda _, x: [function(*x)], lambda _, g: [apply(*g)], [], [x], (apply,))[0]

    apply.defjvp(lambda primals, tangents: (apply(*primals), apply(*tangents)))
    result: Array = apply(x)
    return result


def linear_call(
    fun: Function, fun_transpose: Function, residual_args: PyTree, linear_args: PyTree
) -> PyTree:
    """`fun(residual_args, linear_args)`, which is linear in the second, and whose transpose is
    `fun_transpose(residual_args, cotangent)`. It has no derivative by `residual_args`."""
    residuals, residual_tree = flatten_arrays(residual_args, "residual_args")
    operands, tree = flatten_arrays(linear_args, "linear_args")
    flat = Flat(fun, treedef_tuple([residual_tree, tree]))

    def backward(residuals: Arrays, cotangents: Arrays) -> Arrays:
        given = residual_tree.unflatten(residuals), flat.out_tree.unflatten(cotangents)
        pulled, returned = flatten_arrays(linear_call(fun_transpose, fun, *given), "a cotangent")
        if returned != tree or not all(map(ShapedArray._matches, types_of(pulled), types)):
            raise TypeError(
                f"linear_call needs `{name_of(fun_transpose)}` to return {tree.unflatten(types)}, "
                f"like linear_args, but it returned {returned.unflatten(types_of(pulled))}."
            )
        return pulled

    @custom_jvp
    def apply(residuals: Arrays, operands: Arrays) -> Arrays:
        parts = fun, fun_transpose, residual_tree, tree
        return _linear(lambda r, x: flat(r + x), backward, residuals, operands, parts)

    def jvp(primals: Any, tangents: Any) -> tuple[Arrays, Arrays]:
        if any(tangent is not None for tangent in _given(tangents[0])):
            raise TypeError(
                "linear_call has no derivative by residual_args.\nFix: use custom_jvp, or pass "
                "them through stop_gradient."
            )
        return apply(*primals), apply(primals[0], dense(_given(tangents[1]), types))

    types = types_of(operands)
    apply.defjvp(jvp, symbolic_zeros=True)
    results = apply(residuals, operands)
    return flat.out_tree.unflatten(results)


def _stage(
    caller: str, role: str, function: Function, like: PyTree, has_aux: bool = False, arity: int = 1
) -> tuple[Program, PyTreeDef]:
    """Traces a function from `arity` values such as `like` to another."""
    arrays, in_tree = flatten_arrays((like,) * arity, f"the operand of {caller}")
    flat = Flat(function, in_tree, role)
    program = _core.trace(subject_for(caller, function, in_tree), flat, types_of(arrays))
    program = program.with_refs_read()
    tree, parts = in_tree.children()[0], flat.out_tree.children() if has_aux else [flat.out_tree]
    if len(parts) != 1 + has_aux:
        raise ValueError(f"with has_aux, `{role}` must return a pair (solution, aux) to {caller}.")
    if parts[0] != tree:
        raise TypeError(f"`{role}` must return {tree} to {caller}, but returned {parts[0]}.")
    wanted = [x.shape for x in arrays[: tree.num_leaves]]
    if (got := [ty.shape for ty in program.out_types[: tree.num_leaves]]) != wanted:
        raise ValueError(f"`{role}` must return the shapes {wanted} to {caller}, but gave {got}.")
    return program, flat.out_tree


def _equation(caller: str, role: str, function: Function, x: PyTree) -> tuple[Program, PyTree]:
    """Also gives `x` as the unknown of the equation, which differs between devices if that does."""
    program, _ = _stage(caller, role, function, x)
    if not any(ty._varying for ty in program.out_types):
        return program, x
    arrays, tree = flatten_arrays(x, f"the operand of {caller}")
    x = tree.unflatten(map(varied_like, arrays, program.out_types))
    return _stage(caller, role, function, x)[0], x


def _separate(programs: Sequence[Program]) -> tuple[tuple[Program, ...], list[Arrays]]:
    """Programs that take what they captured as leading arguments, and those arguments."""
    return tuple(p.capturing([]) for p in programs), [p.captured for p in programs]


def _given(tangents: Sequence[Any]) -> list[Array | None]:
    return [None if isinstance(tangent, SymbolicZero) else tangent for tangent in tangents]


def _drift(program: Program, captured: Arrays, tangents: Sequence[Any], x: Arrays) -> Any:
    """How the result of `program` at `x` moves with what it captured. None stands for zero."""
    subject = Subject("jvp", _drift)
    return _core.jvp(subject, lambda c: program.call([*c, *x]), captured, _given(tangents))[1]


def _with_constant_aux(outputs: Arrays, tangents: Arrays) -> tuple[Arrays, list[Any]]:
    return outputs, [*tangents, *(SymbolicZero(x.aval) for x in outputs[len(tangents) :])]


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _solve(programs: tuple[Program, ...], captured: list[Arrays], b: Arrays) -> Arrays:
    """`programs` multiply by the matrix and solve, then, if known, do both for its transpose."""
    residuals, tree = _core.flatten(captured)
    count = len(b)

    def forward(residuals: Arrays, b: Arrays) -> Arrays:
        return programs[1].call([*tree.unflatten(residuals)[1], *b])

    def backward(residuals: Arrays, cotangents: Arrays) -> Arrays:
        if len(programs) == 2:
            raise TypeError(
                "reverse-mode differentiation of custom_linear_solve needs a transposed solver.\n"
                "Fix: pass transpose_solve, or symmetric=True."
            )
        own = tree.unflatten(residuals)
        pulled: Arrays = _solve(programs[2:] + programs[:2], own[2:] + own[:2], cotangents[:count])
        return pulled[:count]

    return _linear(forward, backward, residuals, b, (programs, tree))


def _solve_jvp(programs: tuple[Program, ...], primals: Any, tangents: Any) -> Any:
    captured, b = primals
    outputs = _solve(programs, captured, b)
    drift = _drift(programs[0], captured[0], tangents[0][0], outputs[: len(b)])
    rhs = [
        db if da is None else -da if db is None else db - da
        for db, da in zip(_given(tangents[1]), drift, strict=True)
    ]
    if all(part is None for part in rhs):
        return _with_constant_aux(outputs, [])
    return _with_constant_aux(
        outputs, _solve(programs, captured, dense(rhs, types_of(b)))[: len(b)]
    )


_solve.defjvp(_solve_jvp, symbolic_zeros=True)


def custom_linear_solve(
    matvec: Function,
    b: PyTree,
    solve: Function,
    transpose_solve: Function | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> PyTree:
    """The `x` with `matvec(x) == b`, found by `solve(matvec, b)`, which is never differentiated:
    each derivative is one more solve. Reverse mode needs `transpose_solve`, or `symmetric`.

    >>> def inverse(a):
    ...     solve = lambda matvec, b: b / matvec(1.0)
    ...     return lax.custom_linear_solve(lambda x: a * x, 1.0, solve, symmetric=True)
    >>> float(fx.grad(inverse)(2.0))
    -0.25
    """
    product, b = _equation("custom_linear_solve", "matvec", matvec, b)
    stage = functools.partial(_stage, "custom_linear_solve", like=b)
    solver, out_tree = stage("solve", functools.partial(solve, matvec), has_aux=has_aux)
    programs = [product, solver]
    if transpose_solve is None:
        programs *= 2 if symmetric else 1
    else:

        def vecmat(y: PyTree) -> PyTree:
            return matvec(y) if symmetric else linear_transpose(matvec, b)(y)[0]

        transposed = functools.partial(transpose_solve, vecmat)
        programs.append(product if symmetric else stage("matvec", vecmat)[0])
        programs.append(stage("transpose_solve", transposed, has_aux=has_aux)[0])
    return out_tree.unflatten(_solve(*_separate(programs), flatten_arrays(b, "b")[0]))


@functools.partial(custom_jvp, nondiff_argnums=(0,))
def _root(programs: tuple[Program, ...], captured: list[Arrays], guess: Arrays) -> Arrays:
    """`programs` are the function, its solver, and the solver of its linearization."""
    return programs[1].call([*captured[1], *guess])


def _root_jvp(programs: tuple[Program, ...], primals: Any, tangents: Any) -> Any:
    captured, guess = primals
    outputs = _root(programs, captured, guess)
    x = outputs[: len(guess)]
    drift = _drift(programs[0], captured[0], tangents[0][0], x)
    if all(part is None for part in drift):
        return _with_constant_aux(outputs, [])
    steps = programs[2].call([*captured[2], *x, *dense(drift, types_of(x))])
    return _with_constant_aux(outputs, [-step for step in steps])


_root.defjvp(_root_jvp, symbolic_zeros=True)


def custom_root(
    f: Function,
    initial_guess: PyTree,
    solve: Function,
    tangent_solve: Function,
    has_aux: bool = False,
) -> PyTree:
    """The `x` with `f(x) == 0`, found by `solve(f, initial_guess)`, which is never differentiated.
    Derivatives by what `f` closes over come from `tangent_solve(g, y)`, which must give the `x`
    with `g(x) == y` for a linear `g`: for scalars, `y / g(1.0)`."""
    function, initial_guess = _equation("custom_root", "f", f, initial_guess)
    stage = functools.partial(_stage, "custom_root", like=initial_guess)
    solver, out_tree = stage("solve", functools.partial(solve, f), has_aux=has_aux)
    step, _ = stage("tangent_solve", lambda x, y: tangent_solve(linearize(f, x)[1], y), arity=2)
    guess, _ = flatten_arrays(initial_guess, "initial_guess")
    return out_tree.unflatten(_root(*_separate([function, solver, step]), guess))
