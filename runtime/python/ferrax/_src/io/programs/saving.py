"""Saving the part of a Program that predicts, and loading it again."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

from ferrax import _core
from ferrax._core import Array
from ferrax._src.base import pytrees
from ferrax._src.base.config import enable_x64
from ferrax._src.base.devices import get_device
from ferrax._src.base.sites import Subject, warn
from ferrax._src.base.types import DeviceSpec
from ferrax._src.io.programs.graph import Graph, Subprogram, placed
from ferrax._src.io.programs.program import CompiledProgram, Function, Program, numbered_fetches
from ferrax._src.io.programs.static import default_main_program
from ferrax._src.transforms.custom_rules import custom_jvp
from ferrax._src.transforms.refs import outside_guard
from ferrax._src.transforms.staging import Staged, types_of


def _check_keywords(function: str, given: dict[str, Any], supported: str) -> None:
    if "pserver_endpoints" in given:
        raise ValueError(
            f"`pserver_endpoints` is deprecated, and {function} does not take it.\nFix: remove it."
        )
    if given:
        raise ValueError(
            f"{function} got the unknown keywords {list(given)}; it supports only ['{supported}']."
        )


def _to_prefix(prefix: Any) -> str:
    path = os.fspath(prefix) if isinstance(prefix, os.PathLike) else prefix
    if not isinstance(path, str):
        raise ValueError(f"a model's prefix must be a string or a path, but got {prefix!r}.")
    if os.path.basename(path) in ("", ".", ".."):
        raise ValueError(
            f'a model\'s prefix must end in a name, as in "folder/model", but got {path!r}.'
        )
    return os.path.abspath(os.path.expanduser(path))


def _to_program(program: Any) -> Program:
    if isinstance(program, CompiledProgram):
        warn("a CompiledProgram is saved as its Program, without its device.")
        return program.program
    if not isinstance(program, Program | None):
        raise TypeError(f"program must be a Program or None, but got {type(program).__name__}.")
    return default_main_program() if program is None else program


def _to_variables(variables: Any, option: str, graph: Graph) -> list[Array]:
    listed = list(variables) if isinstance(variables, list | tuple) else [variables]
    for variable in listed:
        graph.check_fetch(variable, option)
    return listed


def _feed_names(graph: Graph, feeds: list[Array]) -> list[str]:
    names = []
    for feed in feeds:
        position = graph.core.position(feed)
        name = None if position is None else graph.inputs[position].source
        if not isinstance(name, str):
            raise ValueError(
                f"feed_vars holds an array {feed.aval} that is not a feed.\n"
                "Fix: pass what static.data returned, or program.feed_vars."
            )
        if name in names:
            raise ValueError(f"feed_vars holds `{name}` twice.")
        names.append(name)
    return names


def _fetch_names(program: Program, fetches: list[Array]) -> list[str]:
    own = {id(symbol): name for name, symbol in program._named_fetches().items()}
    numbered = numbered_fetches(len(fetches))
    names = [own.get(id(fetch), number) for fetch, number in zip(fetches, numbered, strict=True)]
    return names if len(set(names)) == len(names) else numbered


def _omitted(selection: Subprogram, feeds: list[Array]) -> list[str]:
    given = set(map(id, feeds))
    return [name for name, x in selection.inputs if isinstance(name, str) and id(x) not in given]


def _without_derivative(x: Array, why: str) -> Array:
    message = (
        f"this loaded Program has no derivative: {why}.\n"
        "Fix: differentiate the original function, or trace and save its `grad`."
    )
    same = custom_jvp(lambda x: x)
    same.defjvps(lambda tangent, *_: _core.bind("no_derivative", tangent, message=message))
    guarded: Array = same(x)
    return guarded


def save_program(path: str, program: _core.Program, feeds: list[str], fetches: list[str]) -> None:
    """Rules are traced now, so those of a Program with 64-bit types need those turned on."""
    types = [*program.in_types, *program.out_types, *types_of(program.captured)]
    is_wide = any(ty.dtype.name in ("int64", "uint64", "float64", "complex128") for ty in types)
    with outside_guard(), enable_x64() if is_wide else contextlib.nullcontext():
        _core.save_model(path, program, feeds, fetches)


def save_inference_model(
    prefix: str | os.PathLike[str],
    feed_vars: Array | Sequence[Array],
    fetch_vars: Array | Sequence[Array],
    *,
    program: Program | CompiledProgram | None = None,
    **unknown: Any,
) -> None:
    """Save what computes `fetch_vars` from `feed_vars`, as `prefix.json` and `prefix.safetensors`.

    `program` is the one that they belong to, by default the default Program. The rest of it is
    left out, and its refs are saved as they are now. Every feed that the fetches need must be
    given, and no other. A save that is killed or fails leaves the old model or the new one.
    A file of either name that is not part of a model is a FileExistsError. Custom derivative
    rules are traced and saved too; one that cannot be is an error only when it is needed.

    >>> import tempfile
    >>> double = fx.trace_program(lambda x: 2 * x, fx.Spec((None,)))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     prefix = f"{folder}/double"
    ...     save_inference_model(prefix, double.feed_vars, double.fetch_vars, program=double)
    ...     program, feed_names, fetches = load_inference_model(prefix)
    >>> program.run({feed_names[0]: [1, 2]}, fetches)
    [array([2., 4.], dtype=float32)]
    """
    _check_keywords("save_inference_model", unknown, "program")
    path, program = _to_prefix(prefix), _to_program(program)
    graph = program._graph
    feeds = _to_variables(feed_vars, "feed_vars", graph)
    fetches = _to_variables(fetch_vars, "fetch_vars", graph)
    if not fetches:
        raise ValueError("a model needs at least one fetch.")
    names = _feed_names(graph, feeds)
    plain, whole = (graph.select(fetches, names, derivatives=flag) for flag in (False, True))
    if omitted := _omitted(plain, feeds):
        raise ValueError(f"the fetches need the feeds {omitted}.\nFix: add them to feed_vars.")
    needed = {id(symbol) for _, symbol in plain.inputs + whole.inputs}
    if unused := [name for name, x in zip(names, feeds, strict=True) if id(x) not in needed]:
        raise ValueError(f"the fetches do not use the feeds {unused}.\nFix: leave them out.")
    # A function with a custom rule stays whole, with what its unused results need.
    lacking = None
    if omitted := _omitted(whole, feeds):
        lacking = f"take the feeds {omitted}, which were left out"
    elif "callback" in whole.program.primitives():
        lacking = "belong to functions that print or call back"
    program_used, inputs = plain if lacking else whole

    def predict(arrays: list[Array]) -> list[Array]:
        if lacking:
            arrays = [_without_derivative(x, f"its custom rules {lacking}") for x in arrays]
        fed = dict(zip(names, arrays, strict=True))
        return program_used.call([fed[at] if isinstance(at, str) else at[...] for at, _ in inputs])

    with outside_guard():
        model = _core.trace(Subject("save_inference_model", predict), predict, types_of(feeds))
        model = model.with_refs_read()
    save_program(path, model, names, _fetch_names(program, fetches))


def load_inference_model(
    prefix: str | os.PathLike[str], *, device: DeviceSpec = None, **unknown: Any
) -> tuple[Program, list[str], list[Array]]:
    """The Program saved at `prefix`, with its weights on `device`; its feed names; its fetches.

    The files are verified before any code is made from them. The Program can be run, or called
    with its feeds in order or by name.
    """
    _check_keywords("load_inference_model", unknown, "device")
    path, device = _to_prefix(prefix), None if device is None else get_device(device)
    model, feed_names, fetch_names = _core.load_model(path)
    if device is None:
        model = model.capturing([_core.to_default_device(array) for array in model.captured])
    out_tree = pytrees.structure(0 if len(fetch_names) == 1 else tuple(fetch_names))
    staged = Staged(placed(model, device), out_tree)
    feeds = list(zip(feed_names, model.in_types, strict=True))
    in_tree = pytrees.structure(tuple(feed_names))
    program = Program._of(Function(staged, in_tree, feed_names, feeds, fetch_names))
    return program, program.feed_names, program.fetch_vars
