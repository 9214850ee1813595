"""Sending jitted functions and Programs to other processes.

A worker unpickles its function anew for each task. Each pickle therefore carries a digest of its
contents, and a process answers a digest that it has met with the traces or the Program that it made
then.
"""

import hashlib
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ferrax import _core
from ferrax._src.array.indexing.refs import Ref
from ferrax._src.base.lru import Lru
from ferrax._src.io.programs.program import Function, Program
from ferrax._src.io.programs.saving import save_program
from ferrax._src.naming import stored
from ferrax._src.transforms.guards.watch import Watch
from ferrax._src.transforms.jit import Arrival, Jitted
from ferrax._src.transforms.shared_traces import MOST_TRACES, Shelf
from ferrax._src.transforms.staging import Staged

_MOST_KEPT = 64
_MOST_KEPT_BYTES = 256 << 20
_SUFFIXES = (".json", ".safetensors")

_kept: Lru[Any] = Lru(_MOST_KEPT, _MOST_KEPT_BYTES)


def _recall(digest: bytes, size: int, make: Callable[[], Any]) -> Any:
    return _kept.get(digest) or _kept.setdefault(digest, make(), size)


class _HashingFile:
    """A file that keeps only a hash and a count of what is written to it."""

    def __init__(self) -> None:
        self.hash, self.size = hashlib.sha256(), 0

    def write(self, data: Any) -> None:
        view = data.raw() if hasattr(data, "raw") else memoryview(data)
        self.hash.update(view)
        self.size += view.nbytes


def _recipe(function: Jitted) -> tuple[Any, ...]:
    return type(function), (function.__wrapped__, function._options)


def reduce_jitted(function: Jitted) -> tuple[Any, ...]:
    """Plain pickle names a function, which a process has only one of, so it needs no digest."""
    cloudpickle: Any = sys.modules.get("cloudpickle")
    if cloudpickle is None:
        return _recipe(function)

    class Digester(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, x: Any) -> Any:
            is_by_value = isinstance(x, Jitted) and not x._is_importable()
            return _recipe(x) if is_by_value else super().reducer_override(x)

    digest = _HashingFile()
    Digester(digest, 5).dump(function)
    return revive_jitted, (digest.hash.digest(), digest.size, *_recipe(function))


@stored
def revive_jitted(digest: bytes, size: int, kind: type[Jitted], arguments: tuple[Any, ...]) -> Any:
    # Each copy keeps its own function, whose variables the task that it came with may change.
    function = kind(*arguments)
    # A trace keeps its own copy alive, so a large function has room for few.
    capacity = max(1, min(MOST_TRACES, _MOST_KEPT_BYTES // 4 // size))
    shelf = _recall(digest, size * capacity, lambda: Shelf(capacity))
    function._arrival = Arrival(shelf, Watch(function.__wrapped__, None))
    return function


def reduce_program(program: Program) -> tuple[Any, ...]:
    """A Program travels as the two files of a saved model."""
    function = program._function
    if function is None or Ref in map(type, function.staged.program.captured):
        raise TypeError(
            "a Program in the static style, or one that uses refs, cannot be pickled: its symbols "
            "and refs belong to this process.\nFix: send what load_inference_model returns."
        )
    staged, feeds = function.staged, [name for name, _ in function.feeds]
    with tempfile.TemporaryDirectory() as folder:
        prefix = Path(folder, "model")
        save_program(str(prefix), staged.program, feeds, function.fetch_names)
        files = [prefix.with_suffix(suffix).read_bytes() for suffix in _SUFFIXES]
    return revive_program, (files, True, function.in_tree, staged.out_tree, function.parameters)


@stored
def revive_program(
    files: list[bytes], may_have_rules: bool, in_tree: Any, out_tree: Any, parameters: list[str]
) -> Program:
    def load() -> tuple[_core.Program, list[str], list[str]]:
        with tempfile.TemporaryDirectory() as folder:
            prefix = Path(folder, "model")
            for suffix, contents in zip(_SUFFIXES, files, strict=True):
                prefix.with_suffix(suffix).write_bytes(contents)
            model, feeds, fetches = _core.load_model(str(prefix))
        # The first files did not say whether there were rules, but their pickles did.
        return model if may_have_rules else _core.without_rules(model), feeds, fetches

    digest = hashlib.sha256(bytes([may_have_rules]))
    for contents in files:
        digest.update(contents)
    model, names, fetches = _recall(digest.digest(), sum(map(len, files)), load)
    feeds = list(zip(names, model.in_types, strict=True))
    return Program._of(Function(Staged(model, out_tree), in_tree, parameters, feeds, fetches))
