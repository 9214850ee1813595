"""`jit`: everything but the cache hit, which is the dispatcher's."""

import collections
import copy
import functools
import inspect
import operator
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, overload

from ferrax import _core
from ferrax._core import Array, ShapedArray
from ferrax._src import hooks
from ferrax._src.array import placement
from ferrax._src.array.abstract import ShapeDtypeStruct, Spec, abstract_type, conform
from ferrax._src.array.indexing.refs import Part, Ref
from ferrax._src.base import pytrees
from ferrax._src.base.config import default_device
from ferrax._src.base.devices import Device, get_device, place
from ferrax._src.base.options import no_tracing
from ferrax._src.base.sites import Subject, here, name_of
from ferrax._src.base.types import DeviceSpec
from ferrax._src.transforms import history, shared_traces
from ferrax._src.transforms.ahead_of_time import Lowered, Traced, check_compiler_options
from ferrax._src.transforms.callbacks import without_values
from ferrax._src.transforms.fused import rebuild_call
from ferrax._src.transforms.guards.policy import Watcher
from ferrax._src.transforms.guards.watch import Watch
from ferrax._src.transforms.refs import open_part, refuse_aliases
from ferrax._src.transforms.shared_traces import Shelf, stage_shared
from ferrax._src.transforms.signature import ArgumentSignature, Parts, TraceRecord
from ferrax._src.transforms.staging import (
    Flat,
    FlatForShapes,
    Staged,
    as_tuple,
    check_callable,
    look_like,
    shapes_of,
    stage,
)

Positions = int | Sequence[int] | None
Names = str | Iterable[str] | None
Selection = tuple[tuple[int, ...], tuple[str, ...]]

_everyone: "weakref.WeakSet[Jitted]" = weakref.WeakSet()


def select_arguments(function: Any, option: str, argnums: Positions, argnames: Names) -> Selection:
    """Check a pair of options such as `static_argnums` and `static_argnames`. Given only one,
    infer the other, so that an argument may be passed either way."""
    positions, names = tuple(map(operator.index, as_tuple(argnums))), as_tuple(argnames)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{option}_argnames must be strings, but got {argnames!r}.")
    if not positions and not names:
        return (), ()
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        if option == "donate" and argnums is None:
            raise ValueError(
                f"`{name_of(function)}` has no signature in which to find donate_argnames.\n"
                "Fix: use donate_argnums."
            ) from None
        return positions, names
    kinds = {p.kind for p in parameters}
    ordered = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    keywords = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    outside = [position for position in positions if not -len(ordered) <= position < len(ordered)]
    if outside and inspect.Parameter.VAR_POSITIONAL not in kinds:
        raise ValueError(
            f"{option}_argnums has {outside}, but `{name_of(function)}` takes only "
            f"{len(ordered)} positional arguments."
        )
    unknown = [name for name in names if name not in keywords]
    if inspect.Parameter.VAR_KEYWORD in kinds:
        # Any keyword can be passed, but one named like a positional parameter is a mistake.
        taken = {p.name for p in parameters if p.kind is not p.VAR_KEYWORD}
        unknown = [name for name in unknown if name in taken]
    if unknown:
        raise ValueError(
            f"{option}_argnames has {unknown}, but the arguments that `{name_of(function)}` takes "
            f"by name are {keywords}."
        )
    either = [(i, p.name) for i, p in enumerate(ordered) if p.kind is p.POSITIONAL_OR_KEYWORD]
    if argnames is None:
        names = tuple(name for position, name in either if position in positions)
    if argnums is None:
        positions = tuple(position for position, name in either if name in names)
    return positions, names


class Options(NamedTuple):
    """What `jit` was told. Users' pickles hold it, so a new field needs a default."""

    static: Selection
    donated: Selection
    specs: Sequence[Any] | None
    device: Device | None
    in_shardings: Any = None
    out_shardings: Any = None


class Arrival(NamedTuple):
    """Of a function that came in a pickle. Copies from equal pickles share traces, for as long as
    they are as they arrived."""

    shelf: Shelf
    watch: Watch


class _SignatureOfWrapped:
    """A property that the class itself lacks, since `inspect` would take it for the class's own."""

    def __get__(self, jitted: Any, owner: type | None = None) -> inspect.Signature | None:
        return None if jitted is None else inspect.signature(jitted.__wrapped__)


class Jitted(_core.Dispatcher):
    """A function that is traced and compiled once for each signature of its arguments."""

    # Wrappers copy `__dict__`, so that holds only the function's own attributes.
    __slots__ = ("__dict__", "__weakref__", "_arrival", "_history", "_options", "_watcher")
    __wrapped__: Callable[..., Any]
    __signature__ = _SignatureOfWrapped()

    def __new__(cls, function: Callable[..., Any], options: Options) -> "Jitted":
        return super().__new__(cls, *options.static, False)

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self._options = options
        self._arrival: Arrival | None = None
        self._watcher = Watcher()
        self._history = history.History(self._watcher.by_library)
        look_like(self, function)
        self.__name__ = name_of(function)
        _everyone.add(self)
        hooks.on_new_jitted()

    @property
    def _has_shardings(self) -> bool:
        """Its traces then differ from those of the plain function."""
        return self._options.in_shardings is not None or self._options.out_shardings is not None

    def _in_shardings(self, parts: Parts) -> list[Any]:
        """One for each leaf. Arguments that are passed by name have None."""
        count, spread = parts.tree.num_leaves, []
        if (given := self._options.in_shardings) is not None:
            dynamic = parts.tree.unflatten(range(count))
            positional = dynamic[: len(dynamic) - len(parts.dynamic_names)]
            spread = placement.spread_shardings(given, positional, "in_shardings")
        return spread + [None] * (count - len(spread))

    def _flat(self, parts: Parts, kind: type[Flat] = Flat) -> tuple[Subject, Flat]:
        function, out_shardings = self.__wrapped__, self._options.out_shardings

        def call(*leaves: Array) -> Any:
            if no_tracing.value:
                raise RuntimeError(
                    f"{here()}`{self.__name__}` has to be traced, but no_tracing is set.\n"
                    "Fix: call it with such arguments first. explain_cache_misses gives the cause."
                )
            self._count_trace()
            placed = map(placement.held_to, leaves, self._in_shardings(parts))
            args, kwargs = rebuild_call(parts, list(placed))
            if out_shardings is None:
                return function(*args, **kwargs)
            results = function(*args, **kwargs)
            return placement.map_shardings(
                placement.held_to, results, out_shardings, "out_shardings"
            )

        subject = Subject("jit", function, lambda: parts.leaf_names(function))
        return subject, kind(call, pytrees.structure((0,) * parts.tree.num_leaves), subject.name)

    def _stage_watched(self, record: TraceRecord) -> tuple[Staged, Watch]:
        with self._watcher.tracing(self.__wrapped__, record.parts) as watch:
            return stage(*self._flat(record.parts), record.types), watch

    def _shelf(self, record: TraceRecord) -> tuple[Shelf | None, bool]:
        """Where traces are shared, and whether that is among the copies from a pickle."""
        if self._arrival and self._arrival.watch.holds():
            return self._arrival.shelf, True
        if self._options.specs is not None:
            return None, False
        return shared_traces.shelf_of(self.__wrapped__, record), False

    def _trace(
        self, parts: Any, types: list[ShapedArray], stale: history.Trace | None
    ) -> tuple[Any, ...]:
        # Each call between here and the user's function counts against Python's recursion limit,
        # once for each level of nested jitted functions.
        parts = Parts(*parts)
        record = TraceRecord.now(parts, types)
        if self._has_shardings:
            leaves, tree = _core.flatten((self._options.in_shardings, self._options.out_shardings))
            record.options["the shardings"] = tree, *leaves
        changes = self._watcher.changes(stale.watch, parts) if stale else []
        shelf, is_copy = self._shelf(record)
        # Inside a transformation, a new `jit` is like a loop's body, and must read afresh. But a
        # library that calls `jit` again may count on finding its trace, as it does under JAX.
        accepts_doubt = is_copy or self._watcher.by_library or _core.Context().is_eager
        if shelf and (shared := shelf.find(record, accepts_doubt)):
            staged = shared[0]
            watch = self._watcher.watch(self.__wrapped__, parts) if is_copy else shared[1]
        else:
            staged, watch = self._stage_watched(record)
            # A callback acts on the objects of its own copy.
            is_own = is_copy and "callback" in staged.program.primitives()
            if shelf and not is_own:
                shelf.keep(
                    record, staged, watch, accepts_doubt, self.__wrapped__ if is_copy else None
                )
        trace = self._history.add(self.__wrapped__, record, watch, changes)
        donated = self._donated_leaves(parts, types, staged.out_types)
        return staged.program, staged.out_tree, donated, trace

    def _donated_leaves(
        self, parts: Parts, types: list[ShapedArray], results: list[ShapedArray]
    ) -> list[int]:
        """Of the leaves that the caller offers, those that some result could take the place of."""
        positions, names = self._options.donated
        if not positions and not names:
            return []
        keys = parts.dynamic_keys()
        count = len(keys) - len(parts.dynamic_names) + len(parts.static_positions)
        offered = {*names, *(position + count * (position < 0) for position in positions)}
        trees = parts.tree.children()
        owners = [
            key for key, tree in zip(keys, trees, strict=True) for _ in range(tree.num_leaves)
        ]
        room = collections.Counter((ty.shape, ty.dtype) for ty in results)
        donated = []
        for position, (owner, ty) in enumerate(zip(owners, types, strict=True)):
            if owner in offered and not ty.is_ref and room[ty.shape, ty.dtype] > 0:
                room[ty.shape, ty.dtype] -= 1
                donated.append(position)
        return donated

    def _call_unusual(self, /, *args: Any, **kwargs: Any) -> Any:
        """Some leaf is neither an array nor a ref."""
        parts, leaves = self._parse(*args, **kwargs)
        if Part in map(type, leaves):
            opened, named = rebuild_call(parts, [open_part(leaf) for leaf in leaves])
            return self(*opened, **named)
        if ShapeDtypeStruct in map(type, leaves) and not _core.Context().is_eager:
            arrays = [without_values(x) if type(x) is ShapeDtypeStruct else x for x in leaves]
            given, named = rebuild_call(parts, arrays)
            return self(*given, **named)
        position = [isinstance(x, Ref | Array) or _is_operand(x) for x in leaves].index(False)
        path = Parts(*parts).leaf_names(self.__wrapped__)[position]
        argument = path.replace("[", ".").partition(".")[0]
        raise TypeError(
            f"argument `{path}` of `{self.__name__}` is of type {type(leaves[position]).__name__}, "
            f'which is not a valid array type.\nFix: add "{argument}" to static_argnames.'
        )

    def _call_aliased(self, /, *args: Any, **kwargs: Any) -> Any:
        parts, leaves = self._parse(*args, **kwargs)
        names = Parts(*parts).leaf_names(self.__wrapped__)
        refuse_aliases(leaves, self, names.__getitem__)
        refs = [name for name, leaf in zip(names, leaves, strict=True) if isinstance(leaf, Ref)]
        raise ValueError(
            f"{here()}a ref is both closed over and passed as the argument {' or '.join(refs)} of "
            f"`{self.__name__}`.\nFix: reach it in one of the two ways."
        )

    def _call_unhashable(self, /, *args: Any, **kwargs: Any) -> Any:
        parts = Parts(*self._parse(*args, **kwargs)[0])
        pairs = zip(parts.names(self.__wrapped__)[0], parts.static_values, strict=True)
        name, value = next((name, value) for name, value in pairs if not _is_hashable(value))
        raise ValueError(
            f"Non-hashable static arguments are not supported: `{name}` of `{self.__name__}` is of "
            f"type {type(value).__name__}.\nFix: pass a tuple for a list, and leave arrays dynamic."
        )

    def _refuse_incomparable(self, cause: Exception) -> None:
        raise ValueError(
            f"{here()}a static argument of `{self.__name__}`, or a static field of an argument, "
            f"cannot be compared with that of an earlier call: {type(cause).__name__}: {cause}\n"
            "Fix: give it an `__eq__` that returns a bool, and keep arrays out of it."
        ) from cause

    def signature(self, /, *args: Any, **kwargs: Any) -> tuple[ArgumentSignature, list[Any]]:
        """How a call with these arguments is keyed, and the leaves that it would trace."""
        parts, leaves = self._parse(*args, **kwargs)
        return Parts(*parts).public(), leaves

    def explain(self) -> str:
        """Why each trace happened: how its arguments differ from those of the nearest before it.

        >>> f = jit(lambda x: 2 * x)
        >>> _ = f(jnp.ones(3)), f(jnp.ones(4))
        >>> f.explain().splitlines()[-1]
        '  the shape of x: (3,) -> (4,)'
        """
        return hooks.explain_jitted(self)

    def _records(self) -> list[history.Record]:
        return history.records(self.__wrapped__, self._entries())

    def _stage_abstract(self, /, *args: Any, **kwargs: Any) -> Staged:
        return self._stage_call(Flat, args, kwargs)

    def _stage_call(self, kind: type[Flat], args: Any, kwargs: dict[str, Any]) -> Staged:
        raw, leaves = self._parse(*args, **kwargs)
        parts, types = Parts(*raw), [abstract_type(leaf) for leaf in leaves]
        owner = self if self._has_shardings else self.__wrapped__
        return stage_shared(*self._flat(parts, kind), owner, parts, types)

    def trace(self, /, *args: Any, **kwargs: Any) -> Traced:
        """Trace for these arguments, which need only shapes and dtypes, and run nothing."""
        raw, leaves = self._parse(*args, **kwargs)
        parts = Parts(*raw)
        dynamic = parts.tree.unflatten(leaves)
        count = len(dynamic) - len(parts.dynamic_names)
        call = tuple(dynamic[:count]), dict(zip(parts.dynamic_names, dynamic[count:], strict=True))
        staged = self._stage_abstract(*args, **kwargs)
        types = staged.program.in_types
        donated = self._donated_leaves(parts, types, staged.out_types)
        inputs = [
            placement.foreseen(abstract_type(leaf), sharding)
            for leaf, sharding in zip(leaves, self._in_shardings(parts), strict=True)
        ]
        rejit = functools.partial(jit, donate_argnums=donated)
        traced = Traced(staged, pytrees.structure(call), rejit, inputs)
        traced.fun_name = self.__name__
        return traced

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """The Program for these arguments, to read with `.as_text()` or to `.compile()`."""
        return self.trace(*args, **kwargs).lower()

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The shapes and dtypes of the results for these arguments."""
        staged = self._stage_call(FlatForShapes, args, kwargs)
        if self._options.out_shardings is None:
            return shapes_of(staged)
        inputs = [ty._placement for ty in staged.program.in_types]
        return shapes_of(staged, placement.result_shardings(staged.program, inputs))

    def clear_cache(self) -> None:
        """Forget this function's traces."""
        self._clear_cache()
        self._watcher.reset()
        self._arrival = None
        # Those of the bodies inside it must go too, and nothing says which they are.
        shared_traces.forget_all()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _is_importable(self) -> bool:
        module = inspect.getmodule(self.__wrapped__)
        return getattr(module, self.__name__, None) is self and self.__module__ != "__main__"

    def __reduce__(self) -> Any:
        # A decorated function has taken the name of the plain one, so pickle must go by name.
        return self.__name__ if self._is_importable() else hooks.reduce_jitted(self)

    def __copy__(self) -> "Jitted":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Jitted":
        # A copy of an object must not go on calling the methods of the original.
        function = copy.deepcopy(self.__wrapped__, memo)
        return self if function is self.__wrapped__ else type(self)(function, self._options)

    def __repr__(self) -> str:
        return f"<jitted function {self.__name__}>"

    def _repr_html_(self) -> str:
        return hooks.jitted_html(self)


class _WithSignature(Jitted):
    """Traces once, with named sizes, and specialises that Program for each shape."""

    __slots__ = ("_general", "_specs", "_tree")

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        super().__init__(function, options)
        specs, self._tree = _core.flatten(tuple(options.specs or ()))
        if not all(isinstance(spec, Spec) for spec in specs):
            raise TypeError(f"input_signature must hold Specs, but got {options.specs!r}.")
        self._specs: list[Spec] = specs
        self._general: dict[Any, tuple[Staged, Watch]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            bound = inspect.signature(self.__wrapped__).bind(*args, **kwargs)
            args, kwargs = bound.args, bound.kwargs
        try:
            leaves = self._tree.flatten_up_to(args)
        except ValueError as error:
            raise TypeError(f"the arguments do not fit the input signature: {error}") from None
        arrays = [conform(leaf, spec) for leaf, spec in zip(leaves, self._specs, strict=True)]
        return super().__call__(*self._tree.unflatten(arrays), **kwargs)

    def _stage_watched(self, record: TraceRecord) -> tuple[Staged, Watch]:
        parts, types, options = record
        key = (parts.public(), *options.values(), *_core.Context().named_axes())
        general, watch = self._general.get(key, (None, None))
        if not (general and watch and watch.holds()):
            owners = parts.leaf_names(self.__wrapped__)
            named = [spec._type(owner) for spec, owner in zip(self._specs, owners, strict=False)]
            general, watch = super()._stage_watched(
                record._replace(types=named + types[len(named) :])
            )
            if general.is_concrete:
                self._general[key] = general, watch
        run = Flat(
            lambda *x: general.out_tree.unflatten(general(x)), pytrees.structure(tuple(types))
        )
        return stage(Subject("jit", self), run, types), watch

    def _stage_call(self, kind: type[Flat], args: Any, kwargs: dict[str, Any]) -> Staged:
        parts, leaves = self._parse(*args, **kwargs)
        types = [abstract_type(leaf) for leaf in leaves]
        return self._stage_watched(TraceRecord.now(Parts(*parts), types))[0]

    def clear_cache(self) -> None:
        super().clear_cache()
        self._general.clear()


class _OnDevice(Jitted):
    """Runs on one device, and leaves its results there."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        device = self._options.device
        with default_device(device):
            results = super().__call__(*args, **kwargs)
        return pytrees.tree_map(lambda leaf: place(leaf, device), results)


class _OnDeviceWithSignature(_OnDevice, _WithSignature):
    pass


def _is_operand(x: Any) -> bool:
    try:
        _core.operand(x, "jit")
    except TypeError:
        return False
    return True


def _is_hashable(x: Any) -> bool:
    try:
        hash(x)
    except TypeError:
        return False
    return True


@overload
def jit(fun: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(  # type: ignore[misc]
    fun: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: Positions = None,
    static_argnames: Names = None,
    donate_argnums: Positions = None,
    donate_argnames: Names = None,
    input_signature: Sequence[Any] | None = None,
    device: DeviceSpec = None,
    backend: str | None = None,
    in_shardings: Any = None,
    out_shardings: Any = None,
    inline: bool = False,
    keep_unused: bool = False,
    compiler_options: dict[str, Any] | None = None,
) -> Any:
    """Compile `fun` for each combination of shapes, dtypes and static values that it meets.

    The Python body runs only while tracing, and is traced again when something that it read has
    changed, such as a global or a field. Code is shared between functions that trace alike, so
    defining a function again, or editing a float in it, compiles nothing.

    Static arguments are hashable values that the body may branch on. Donated arguments give their
    memory to the results, and cannot be used afterwards. `input_signature` is a `Spec` for each
    argument, and makes the body run once for all sizes. `device` or `backend` says where to run
    and leave the results. `in_shardings` and `out_shardings` are prefixes of the positional
    arguments and of the results. JAX's other options change nothing.

    >>> scale = jit(lambda x, power: x**power, static_argnames="power")
    >>> scale(jnp.arange(3), power=2)
    Array([0, 1, 4], dtype=int32)
    """

    def decorate(function: Callable[..., Any]) -> Jitted:
        check_callable(function, "jit")
        if isinstance(function, staticmethod):
            raise TypeError(
                f"{here()}jit would bind the staticmethod `{name_of(function)}` like a method.\n"
                "Fix: put @staticmethod above @jit."
            )
        static = select_arguments(function, "static", static_argnums, static_argnames)
        donated = select_arguments(function, "donate", donate_argnums, donate_argnames)
        if both := {*static[0], *static[1]} & {*donated[0], *donated[1]}:
            raise ValueError(f"an argument cannot be both static and donated, but {both} is.")
        if input_signature is None:
            kind = _OnDevice if chosen else Jitted
        else:
            kind = _OnDeviceWithSignature if chosen else _WithSignature
        return kind(function, Options(static, donated, input_signature, chosen, *shardings))

    check_compiler_options(compiler_options)
    shardings = tuple(in_shardings) if type(in_shardings) is list else in_shardings, out_shardings
    named = backend if device is None else device
    chosen = None if named is None else get_device(named)
    return decorate if fun is None else decorate(fun)


def clear_caches() -> None:
    """Make every jitted function forget its traces. Compiled code stays, and is found again."""
    shared_traces.forget_all()
    for function in list(_everyone):
        function.clear_cache()
