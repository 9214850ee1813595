"""Loading and saving weights."""

import functools
import os
import sys
from types import ModuleType
from typing import Any

from ferrax import _core
from ferrax._src.base.devices import get_device, place
from ferrax._src.base.pytrees import one_level
from ferrax._src.base.sites import warn
from ferrax._src.base.types import DeviceSpec, PyTree
from ferrax._src.io import stored_tree
from ferrax._src.io.stored_tree import named_children

_OTHER_FORMATS = (".npy", ".npz", ".pdparams", ".pickle", ".pkl", ".pt", ".pth", ".h5")


def _file_name(path: str | os.PathLike[str]) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"the first argument is the path of a file, not a {type(path).__name__}.")
    return os.path.expanduser(os.fsdecode(path))


def _listed(names: list[Any]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(map(repr, names[:3])) + more


def _named_tuple(file: str, module: str, name: str, fields: list[Any]) -> tuple[Any, ...]:
    """An instance of a class that the process has already, made without running its code."""
    cls: Any = sys.modules.get(module)
    for part in name.split("."):
        cls = vars(cls).get(part) if isinstance(cls, type | ModuleType) else None
    is_tuple = isinstance(cls, type) and issubclass(cls, tuple)
    if not (is_tuple and hasattr(cls, "_fields") and len(cls._fields) == len(fields)):
        raise ValueError(
            f"{file}: the pickle needs {f'{module}.{name}'!r:.200}, which is refused: ferrax runs "
            f"no code from a file, and has met no such named tuple of {len(fields)} fields.\n"
            "Fix: if it is a named tuple, import its module first. Otherwise, if you trust the "
            "file, load it with pickle."
        )
    made: tuple[Any, ...] = tuple.__new__(cls, fields)
    return made


def load_weights(
    path: str | os.PathLike[str],
    *,
    like: PyTree = None,
    device: DeviceSpec = None,
    max_bytes: int | None = None,
) -> PyTree:
    """The arrays in a safetensors, `.npy`, `.npz`, `.pdparams` or pickle file.

    The result is the tree that `save_weights` or a pickle was given, the one array of a `.npy`
    file, or else a dict by name. A pickle is read as data, and none of its code runs. Without x64,
    64-bit arrays narrow: rounding gives a warning, and a number out of range an error.

    With `like`, the result has that tree's classes, and the file must match its keys and shapes.
    `max_bytes` limits what the file may unpack to: by default 100 times its length, or 256 MiB.
    """
    name = _file_name(path)
    if device is not None:
        get_device(device)
    if max_bytes is not None:
        if max_bytes < 0:
            raise ValueError(f"max_bytes cannot be negative, but got {max_bytes}.")
        max_bytes = int(min(max_bytes, 2**63))
    tree, metadata, rounded = _core.read_weights(
        name, max_bytes, functools.partial(_named_tuple, name)
    )
    tree = _placed(tree, device)
    try:
        if stored_tree.ENTRY in metadata:
            tree, unknown = stored_tree.rebuild(metadata[stored_tree.ENTRY], tree, like is None)
            if unknown:
                warn(
                    f"{name}: dicts stand in for {_listed(unknown)}, which this process cannot "
                    "rebuild.\nFix: import and register the class first, or pass like=a_tree."
                )
        if like is not None:
            tree = _shaped_like(like, tree, "")
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error.__cause__
    if rounded:
        what = _listed(rounded) if any(rounded) else "the array"
        warn(
            f"{name}: {what} lost precision in narrowing from 64-bit floats to 32.\n"
            "Fix: to keep it, load inside `with fx.enable_x64():`."
        )
    return tree


def _placed(tree: Any, device: DeviceSpec) -> Any:
    """Not `tree_map`, which would sort the keys of dicts, and fail on keys of mixed types."""
    if isinstance(tree, dict):
        return {key: _placed(value, device) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        items = [_placed(item, device) for item in tree]
        return items if isinstance(tree, list) else tuple.__new__(type(tree), items)
    if not isinstance(tree, _core.Array):
        return tree
    return _core.to_default_device(tree) if device is None else place(tree, device)


def _shaped_like(like: PyTree, stored: Any, path: str) -> PyTree:
    where = f"at {path[1:]!r}" if path else "at the top"
    wanted, found = named_children(like), named_children(stored)
    if wanted is None or found is None:
        shapes = [
            getattr(x, "shape", ()) if own is None else None
            for x, own in ((stored, found), (like, wanted))
        ]
        if shapes[0] != shapes[1]:
            has, needs = (
                f"a {type(x).__name__}" if shape is None else f"the shape {shape}"
                for x, shape in zip((stored, like), shapes, strict=True)
            )
            raise ValueError(f"{where} the file has {has}, but `like` has {needs}.")
        return stored
    children, keys = dict(found), dict(wanted)
    if missing := [key for key in keys if key not in children]:
        raise ValueError(f"{where} the file lacks {_listed(missing)}, which `like` has.")
    if extra := [key for key in children if key not in keys]:
        raise ValueError(f"{where} the file has {_listed(extra)}, which `like` lacks.")
    filled = [_shaped_like(child, children[key], f"{path}.{key}") for key, child in wanted]
    if type(like) is dict:
        return dict(zip(keys, filled, strict=True))
    return one_level(like).unflatten(filled)


def save_weights(path: str | os.PathLike[str], tree: PyTree) -> None:
    """Write a pytree as a safetensors file, which `load_weights` gives back with its structure.

    Other readers see each array under its path, such as `layers.0.bias`. Python's numbers and
    strings are kept too. The file is replaced in one step, so a failed save leaves the old one.
    Either half of a saved model is not replaced, but is a FileExistsError.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_weights(f"{folder}/w.safetensors", {"layers": [jnp.ones(2)], "step": 7})
    ...     load_weights(f"{folder}/w.safetensors")
    {'layers': [Array([1., 1.], dtype=float32)], 'step': 7}
    """
    name = _file_name(path)
    if name.lower().endswith(_OTHER_FORMATS):
        raise ValueError(
            f"{name}: save_weights writes safetensors, which this name would hide.\n"
            "Fix: end the name with .safetensors."
        )
    description, arrays = stored_tree.describe(tree)
    _core.write_weights(name, list(arrays.items()), {stored_tree.ENTRY: description})
