"""Programs as users hold them: traced from a function, built in the static style, or loaded."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._core import Array, PyTreeDef, ShapedArray
from ferrax._src import hooks
from ferrax._src.array.abstract import Spec, abstract_type
from ferrax._src.array.indexing.refs import Ref
from ferrax._src.array.transfer import device_get
from ferrax._src.base import pytrees
from ferrax._src.base.devices import Device, get_device, place
from ferrax._src.base.lru import Lru
from ferrax._src.base.sites import warn
from ferrax._src.base.types import DeviceSpec, PyTree
from ferrax._src.io.programs.feeds import FeedError, Feeds, to_feeds
from ferrax._src.io.programs.graph import Graph, Subprogram, placed
from ferrax._src.transforms.associative_scan import for_any_device
from ferrax._src.transforms.refs import outside_guard, within
from ferrax._src.transforms.staging import Staged, check_callable, parameter_names, stage_function

Fetch = Array | Ref | str

_SELECTIONS_REMEMBERED = 32


class Function(NamedTuple):
    """What makes a Program callable."""

    staged: Staged
    in_tree: PyTreeDef
    parameters: list[str]
    feeds: Feeds
    fetch_names: list[str]

    def call(self, args: Sequence[Any], kwargs: dict[str, Any], device: Device | None) -> PyTree:
        rest = self.parameters[len(args) :]
        if len(args) > len(self.parameters) or kwargs.keys() != set(rest):
            raise FeedError(
                f"the Program takes the arguments {self.parameters}, but got {len(args)} by "
                f"position and {list(kwargs)} by name."
            )
        try:
            leaves = self.in_tree.flatten_up_to((*args, *(kwargs[name] for name in rest)))
        except ValueError as error:
            raise FeedError(f"the arguments do not fit the Program's: {error}") from None
        arrays = to_feeds(self.feeds, leaves, self.staged.program, range(len(leaves)))
        if device is not None:
            arrays = [place(array, device) for array in arrays]
        return self.staged.out_tree.unflatten(self.staged(arrays))


class Program:
    """A computation as data: what `jit` compiles, and what `save_inference_model` saves.

    `Program()` is an empty one, to fill in the static style. Those from `trace_program` and
    `load_inference_model` can also be called, and so jitted, vmapped and differentiated.

    >>> program = Program()
    >>> with fx.static.program_guard(program):
    ...     x = fx.static.data("x", [None, 2])
    ...     total = (x * x).sum(1)
    >>> program.run({"x": [[1, 2], [3, 4]]}, [total])
    [array([ 5., 25.], dtype=float32)]
    """

    def __init__(self) -> None:
        self._function: Function | None = None
        self._fetches: dict[str, Array] = {}
        # Each entry holds its fetches, so that their ids in its key stay theirs.
        self._selections: Lru[tuple[Subprogram, list[Array]]] = Lru(_SELECTIONS_REMEMBERED)

    @classmethod
    def _of(cls, function: Function) -> "Program":
        program = cls()
        program._function = function
        return program

    @functools.cached_property
    def _graph(self) -> Graph:
        graph, function = Graph(), self._function
        if function is not None:
            staged = function.staged
            feeds = [graph.feed(name, ty) for name, ty in function.feeds]
            with within(graph):
                results = graph.core.call(staged.program, feeds)
            self._fetches.update(zip(function.fetch_names, results, strict=True))
        return graph

    def _named_fetches(self) -> dict[str, Array]:
        _ = self._graph
        return self._fetches

    @property
    def feed_names(self) -> list[str]:
        """The names that `run` takes arrays by."""
        return list(self._graph.feeds())

    @property
    def feed_vars(self) -> list[Array]:
        """The symbol of each feed, in the order of `feed_names`."""
        return list(self._graph.feeds().values())

    @property
    def fetch_names(self) -> list[str]:
        """The names of `fetch_vars`."""
        return list(self._named_fetches())

    @property
    def fetch_vars(self) -> list[Array]:
        """The results of a Program that was traced or loaded, as symbols."""
        return list(self._named_fetches().values())

    def __call__(self, /, *args: Any, **kwargs: Any) -> PyTree:
        return self._callable().call(args, kwargs, None)

    def _callable(self) -> Function:
        if self._function is None:
            raise TypeError(
                "a Program in the static style has no results of its own, so it cannot be called.\n"
                "Fix: use .run(feed, fetch_list)."
            )
        return self._function

    def run(
        self,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Fetch | Sequence[Fetch] | None = None,
        *,
        return_numpy: bool = True,
    ) -> list[Any]:
        """Compute `fetch_list` from the arrays in `feed`, running only what it needs.

        A fetch is one of this Program's symbols, or its name. Fetching a ref carries out what the
        Program assigns to it. The default is `fetch_vars`. Results are read-only NumPy arrays,
        unless `return_numpy` is False.
        """
        return self._run(feed, fetch_list, return_numpy, None)

    def _run(
        self, feed: Any, fetch_list: Any, return_numpy: bool, device: Device | None
    ) -> list[Any]:
        feed = {} if feed is None else feed
        if not isinstance(feed, Mapping):
            raise TypeError(f"feed must map names to arrays, but got {type(feed).__name__}.")
        known = self._graph.feeds()
        if extra := [name for name in feed if name not in known]:
            warn(f"the Program has no feed called {extra}; its feeds are {list(known)}.")
        wanted = self._wanted(fetch_list)
        program, inputs = self._select([self._resolve(fetch) for fetch in wanted], feed, device)
        feeds = [(name, symbol.aval) for name, symbol in inputs if isinstance(name, str)]
        if missing := [name for name, _ in feeds if name not in feed]:
            raise FeedError(f"the fetches need the feeds {missing}, but got only {list(feed)}.")
        positions = [at for at, (source, _) in enumerate(inputs) if isinstance(source, str)]
        arrays = to_feeds(feeds, [feed[name] for name, _ in feeds], program, positions)
        given = iter(arrays if device is None else [place(array, device) for array in arrays])
        with outside_guard():
            results = program.call(
                [next(given) if isinstance(source, str) else source[...] for source, _ in inputs]
            )
            pairs = zip(wanted, results, strict=True)
            _core.write_refs([pair for pair in pairs if isinstance(pair[0], Ref)])
        return list(device_get(results) if return_numpy else results)

    def _wanted(self, fetch_list: Any) -> Sequence[Any]:
        if fetch_list is not None:
            return fetch_list if isinstance(fetch_list, list | tuple) else [fetch_list]
        if self._function is None:
            raise ValueError("run needs a fetch_list: only what is fetched is computed.")
        return self.fetch_vars

    def _resolve(self, fetch: Any) -> Array:
        if isinstance(fetch, Ref):
            return self._graph.read(fetch)
        if isinstance(fetch, str):
            named = self._graph.feeds() | self._fetches
            if fetch not in named:
                raise ValueError(f"the Program has no array called {fetch!r}, only {list(named)}.")
            return named[fetch]
        self._graph.check_fetch(fetch, "fetch_list")
        return fetch  # type: ignore[no-any-return]

    def _select(
        self, fetches: list[Array], feed: Mapping[str, Any], device: Device | None
    ) -> Subprogram:
        key = (*map(id, fetches), frozenset(feed), device)
        entry = self._selections.get(key)
        if entry is None:
            program, inputs = self._graph.select(fetches, feed, derivatives=True)
            selection = Subprogram(placed(program, device), inputs)
            entry = self._selections.setdefault(key, (selection, fetches))
        return entry[0]

    def compile(self, device: DeviceSpec = None) -> "CompiledProgram":
        """This Program bound to a device, where its weights stay between runs."""
        return CompiledProgram(self, device)

    def without_custom_rules(self) -> "Program":
        """This Program, differentiated through its operations alone.

        That gives a model of format version 1 the derivatives that it refuses. They are the
        original's only if it had no custom rules, or none that disagree with their functions.
        """
        function = self._callable()
        staged = function.staged._replace(program=_core.without_rules(function.staged.program))
        return Program._of(function._replace(staged=staged))

    def _closed(self) -> _core.Program:
        if self._function is not None:
            return self._function.staged.program
        return self._graph.core.close([])

    def __reduce__(self) -> tuple[Any, ...]:
        return hooks.reduce_program(self)

    def __repr__(self) -> str:
        return str(self._closed())

    def _repr_html_(self) -> str:
        return hooks.program_html(self._closed())


class CompiledProgram:
    """A Program bound to a device. It runs and is called as the Program is.

    Code is made at the first run with each set of sizes, and kept.
    """

    def __init__(self, program: Program, device: DeviceSpec = None) -> None:
        if not isinstance(program, Program):
            raise TypeError(f"CompiledProgram needs a Program, but got {type(program).__name__}.")
        self._program = program
        self._device = None if device is None else get_device(device)

    @property
    def program(self) -> Program:
        """The Program that this runs."""
        return self._program

    @functools.cached_property
    def _function(self) -> Function:
        function = self._program._callable()
        moved = placed(function.staged.program, self._device)
        return function._replace(staged=function.staged._replace(program=moved))

    def __call__(self, /, *args: Any, **kwargs: Any) -> PyTree:
        return self._function.call(args, kwargs, self._device)

    def run(
        self,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Fetch | Sequence[Fetch] | None = None,
        *,
        return_numpy: bool = True,
    ) -> list[Any]:
        """As `Program.run`."""
        return self._program._run(feed, fetch_list, return_numpy, self._device)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledProgram, (self._program, self._device)

    def __repr__(self) -> str:
        device = "the default device" if self._device is None else self._device
        return f"<CompiledProgram of the feeds {self._program.feed_names}, on {device}>"


def numbered_fetches(count: int) -> list[str]:
    return [f"output_{position}" for position in range(count)]


def _fetch_names(tree: PyTreeDef) -> list[str]:
    """The keys of a flat dict and the fields of a flat named tuple name themselves."""
    if all(child == pytrees.structure(0) for child in tree.children()) and (
        data := tree.node_data()
    ):
        names = data[1] if data[0] is dict else getattr(data[0], "_fields", None)
        if names and all(isinstance(name, str) for name in names):
            return list(names)
    return numbered_fetches(tree.num_leaves)


def trace_program(fun: Callable[..., Any], /, *specs: PyTree) -> Program:
    """Trace `fun` once, for all arguments that fit `specs`.

    Each argument is described by a `Spec`, an example array, or a pytree of them. A feed takes its
    Spec's name, or else its parameter's. Arrays that `fun` closes over become the weights.

    >>> center = trace_program(lambda x: x - x.mean(0), fx.Spec((None,)))
    >>> center([1, 2, 3]), center([5])
    (Array([-1.,  0.,  1.], dtype=float32), Array([0.], dtype=float32))
    """
    check_callable(fun, "trace_program")
    leaves, in_tree = _core.flatten(specs)
    parameters = [
        spec.name if isinstance(spec, Spec) and spec.name else name
        for spec, name in zip(specs, parameter_names(fun, len(specs)), strict=True)
    ]
    feeds = [
        _feed_for(leaf, path)
        for leaf, path in zip(
            leaves, pytrees.leaf_names(parameters, in_tree.children()), strict=True
        )
    ]
    if len(dict(feeds)) < len(feeds):
        raise ValueError(f"feeds need names of their own, but got {[name for name, _ in feeds]}.")
    _core.Dispatcher._count_trace()
    with for_any_device(True):
        staged = stage_function("trace_program", fun, in_tree, [ty for _, ty in feeds])
    return Program._of(Function(staged, in_tree, parameters, feeds, _fetch_names(staged.out_tree)))


def _feed_for(spec: Any, path: str) -> tuple[str, ShapedArray]:
    if isinstance(spec, Spec):
        return spec.name or path, spec._type(spec.name or path)
    try:
        ty = abstract_type(spec)
    except TypeError:
        raise TypeError(f"`{path}` needs a Spec or an example array, but got {spec!r}.") from None
    return path, ShapedArray(ty.shape, ty.dtype)
