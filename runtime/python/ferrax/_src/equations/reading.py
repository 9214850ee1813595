"""Makes the equations of a jaxpr from a Program."""

from collections.abc import Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array, Operation, Program
from ferrax._src.equations.spelling import Preparations, Spelling, own_primitive, spell, spelled
from ferrax._src.transforms.jaxprs import calls
from ferrax._src.transforms.jaxprs.equations import (
    Atom,
    DropVar,
    JaxprEqn,
    Literal,
    Var,
    effects_if,
)
from ferrax._src.transforms.jaxprs.jaxpr import ClosedJaxpr, Jaxpr
from ferrax._src.transforms.jaxprs.source_info import SourceInfo

_REGISTERED = frozenset(_core.primitive_names())


def read_program(program: Program, inputs: Sequence[Var]) -> tuple[list[JaxprEqn], list[Atom]]:
    """The equations and the results. What the Program captured become literals."""
    eqns: list[JaxprEqn] = []
    outputs = _append(eqns, program, [*map(_literal, program.captured), *inputs], None)
    used = {*outputs, *(atom for eqn in eqns for atom in eqn.invars)}
    for eqn in eqns:
        eqn.outvars = [var if var in used else DropVar(var.aval) for var in eqn.outvars]
    return eqns, outputs


def _literal(array: Array) -> Literal:
    return Literal(array, array.aval)


def _append(
    eqns: list[JaxprEqn], program: Program, arguments: list[Atom], caller: Operation | None
) -> list[Atom]:
    types, inputs, equations, outputs = program.listing()
    atoms = dict(zip(inputs, arguments, strict=True))
    booleans: set[Atom] = set()

    def read(listed: Sequence[int | Array]) -> list[Atom]:
        return [atoms[x] if isinstance(x, int) else _literal(x) for x in listed]

    for operation, operands, numbers in equations:
        # The package's own functions take the line of their caller.
        origin = operation if caller is None or operation.place else caller
        params = operation.params
        if operation.name == "call" and params["body"].name is None:
            results = _append(eqns, params["body"], read(operands), origin)
            atoms.update(zip(numbers, results, strict=True))
            continue
        before, given = Preparations(), read(operands)
        # The runtime clamps the index of a cond itself, and JAX's primitive gets one in range.
        if operation.name == "cond" and given[0] not in booleans:
            given[0] = before.clamped(given[0], len(params["branches"]) - 1)
        spelling = _spell(before, operation, given, params)
        made = [Var(types[number]) for number in numbers]
        if operation.name == "convert" and given[0].aval.dtype.kind == "b":
            booleans.update(made)
        atoms.update(zip(numbers, made, strict=True))
        own = JaxprEqn(
            list(spelling.operands),
            made[::-1] if spelling.is_reversed else made,
            spelling.primitive,
            spelling.params,
            effects_if(operation.has_effects),
        )
        for eqn in (*before, own):
            eqn.source_info = SourceInfo(origin)
            eqns.append(eqn)
    return read(outputs)


def _numbers(operands: Sequence[Atom]) -> list[Array | None]:
    """Literal operands are written inside a body, where its function wrote them."""
    return [x.val if isinstance(x, Literal) else None for x in operands]


def _variables(operands: Sequence[Atom]) -> list[Atom]:
    return [x for x in operands if isinstance(x, Var)]


def _body(program: Program, operands: Sequence[Atom]) -> ClosedJaxpr:
    """For a body whose first inputs are these operands."""
    return ClosedJaxpr(Jaxpr._of(program.fixing(_numbers(operands))), ())


def _loop_body(program: Program, consts: Sequence[Atom]) -> tuple[ClosedJaxpr, list[Atom]]:
    """A body with only the constants that it needs, and those."""
    others = len(program.in_types) - len(consts)
    pruned, used = program.pruned(
        [True] * len(program.out_types), [False] * len(consts) + [True] * others
    )
    needed = [x for x, is_used in zip(consts, used, strict=False) if is_used]
    return _body(pruned, needed), _variables(needed)


def _spell(
    before: Preparations, operation: Operation, operands: list[Atom], params: dict[str, Any]
) -> Spelling:
    match operation.name:
        case "call":
            jaxpr, name = _body(params["body"], operands), params["body"].name
            return spelled(calls.jit_p, *_variables(operands), jaxpr=jaxpr, name=name)
        case "custom_call":
            return spelled(
                calls.custom_jvp_call_p if operation.has_forward_rule else calls.custom_vjp_call_p,
                *_variables(operands),
                call_jaxpr=_body(params["body"], operands),
                rule=calls.CustomRule(operation, _numbers(operands)),
            )
        case "checkpoint":
            return spelled(
                calls.remat_p,
                *_variables(operands),
                jaxpr=_body(params["body"], operands).jaxpr,
                prevent_cse=params["prevent_cse"],
                differentiated=False,
                # A policy is code, and so is left out of `params` unless there is none.
                policy=params.get("policy", operation),
            )
        case "cond":
            index, *rest = operands
            branches = tuple(_body(branch, rest) for branch in params["branches"])
            return spelled(calls.cond_p, index, *_variables(rest), branches=branches)
        case "scan":
            first = params["constants"]
            return spelled(
                calls.scan_p,
                *(consts := _variables(operands[:first])),
                *operands[first:],
                jaxpr=_body(params["body"], operands[:first]),
                num_consts=len(consts),
                num_carry=params["carries"],
                length=params["length"],
                reverse=params["reverse"],
                unroll=1,
            )
        case "while":
            first = params["constants"]
            condition, cond_consts = _loop_body(params["condition"], operands[:first])
            body, body_consts = _loop_body(params["body"], operands[:first])
            return spelled(
                calls.while_p,
                *cond_consts,
                *body_consts,
                *operands[first:],
                cond_jaxpr=condition,
                cond_nconsts=len(cond_consts),
                body_jaxpr=body,
                body_nconsts=len(body_consts),
            )
    if (definition := operation.definition) is not None:
        own = operands[params["captured"] :]
        return Spelling(definition.primitive, own, dict(definition.params))
    if spelling := spell(before, operation.name, operands, params):
        return spelling
    has_body = any(isinstance(value, Program) for value in params.values())
    is_plain = operation.name in _REGISTERED and not operation.holds_code and not has_body
    # Binding by name reads only sizes from a tuple, and derivatives hold names and flags.
    if not is_plain or params.get("derivatives") or any(x.aval.is_ref for x in operands):
        params = {k: v for k, v in params.items() if not isinstance(v, Program | list)}
        params["operation"] = operation
    return Spelling(own_primitive(operation.name), operands, params)
