"""The open side of a Program: its inputs by name, and the part of it that some fetches need."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from ferrax import _core
from ferrax._core import Array, ShapedArray, Value
from ferrax._src.array.indexing.refs import Ref
from ferrax._src.base.devices import place
from ferrax._src.base.sites import Subject, here


class Input(NamedTuple):
    source: str | Ref
    """The name of a feed, or a ref to read at each run."""
    symbol: Array


class Subprogram(NamedTuple):
    """A Program that takes `inputs`, and computes nothing but some fetches."""

    program: _core.Program
    inputs: list[Input]


class Graph:
    """Also keeps the contents of the refs that `program_guard` sees read and written."""

    def __init__(self) -> None:
        self._contents: dict[Ref, Array] = {}
        self._written: set[Ref] = set()
        self.inputs: list[Input] = []
        # The subject holds only names: the collector cannot see a cycle that goes through it.
        self._names: list[str] = []
        self.core = _core.Graph(Subject("static", "the Program", self._names.copy))
        self._feeds: dict[tuple[str, ShapedArray], Array] = {}

    def _add(self, source: str | Ref, ty: ShapedArray) -> Array:
        symbol = self.core.add_input(ty)
        self.inputs.append(Input(source, symbol))
        self._names.append(source if isinstance(source, str) else "a ref")
        return symbol

    def feed(self, name: str, ty: ShapedArray) -> Array:
        """Declaring a feed again, as a cell that is run twice does, gives the same symbol."""
        if (name, ty) not in self._feeds:
            self._feeds[name, ty] = self._add(name, ty)
        return self._feeds[name, ty]

    def feeds(self) -> dict[str, Array]:
        """Of feeds with one name, the one that was added last."""
        return {name: symbol for (name, _), symbol in self._feeds.items()}

    def read(self, ref: Ref) -> Array:
        if ref not in self._contents:
            self._contents[ref] = self._add(ref, ref.aval.inner_aval)
        return self._contents[ref]

    def write(self, ref: Ref, contents: Array) -> bool:
        """Whether the assignment goes into the Program, and not to the ref itself."""
        if isinstance(contents, Value) and ref not in self._written:
            return False
        self.check_fetch(contents, "the value assigned to a ref")
        self._contents[ref] = contents
        self._written.add(ref)
        return True

    def check_fetch(self, fetch: Any, option: str) -> None:
        if not isinstance(fetch, Array):
            raise ValueError(f"{option} must hold a Program's arrays, but got {fetch!r}.")
        if not self.core.admits(fetch):
            raise ValueError(
                f"{here()}{option} holds {fetch!r}, which belongs to another Program.\n"
                "Fix: use the Program that its feeds were declared in."
            )

    def select(
        self, fetches: Sequence[Array], fed: Collection[str], *, derivatives: bool
    ) -> Subprogram:
        available = [source in fed for source, _ in self.inputs]
        program, positions = self.core.select(fetches, available, derivatives)
        return Subprogram(program, [self.inputs[position] for position in positions])


def placed(program: _core.Program, device: Any) -> _core.Program:
    """The same Program, with its weights on `device` if that is not None."""
    if device is None:
        return program
    return program.capturing(
        [x if isinstance(x, Ref) else place(x, device) for x in program.captured]
    )
