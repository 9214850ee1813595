"""Pytrees that hold a shape beside their leaves, as sparse arrays do. `vmap` has to change it."""

import functools
from collections.abc import Sequence
from typing import Any

from ferrax import _core
from ferrax._core import PyTreeDef

SHAPED_NODES: set[type] = set()
"""Each has `_as_example(axis)`, whose leaves can be mapped over `axis`, and its inverse
`_as_batch(axis)`."""


def _holds_one(tree: PyTreeDef) -> bool:
    node = tree.node_data()
    return node is not None and (node[0] in SHAPED_NODES or any(map(_holds_one, tree.children())))


def _changed(
    method: str, leaves: list[Any], tree: PyTreeDef, axes: Sequence[int | None]
) -> tuple[list[Any], PyTreeDef]:
    """Call `method` of each such node whose leaves are mapped. `axes` has one for each leaf."""
    if not _holds_one(tree):
        return leaves, tree
    nodes, outer = _core.flatten(tree.unflatten(leaves), lambda x: type(x) in SHAPED_NODES)
    rest = iter(axes)

    def changed(node: Any) -> Any:
        own = {next(rest) for _ in _core.flatten(node)[0]}
        is_mapped = type(node) in SHAPED_NODES and len(own) == 1 and None not in own
        return getattr(node, method)(*own) if is_mapped else node

    return _core.flatten(outer.unflatten(list(map(changed, nodes))))


as_examples = functools.partial(_changed, "_as_example")
as_batches = functools.partial(_changed, "_as_batch")
