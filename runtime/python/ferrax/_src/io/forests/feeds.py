"""A table as the feed of a Program, checked against the forests that its columns go on to."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from ferrax import _core
from ferrax._src.io.forests.schema import ForestSchema
from ferrax._src.io.tables.schema import Labels, listed

if TYPE_CHECKING:
    from ferrax._src.io.tables.table import Table

# By a forest's column: the feed's column that it is, and the one that it is derived from.
Sources = dict[int, tuple[int | None, int | None]]

_FIX = "Fix: pass the columns that the Program was made for, in that order, or a plain array."


def _pairs(table: "Table", schema: ForestSchema, sources: Sources) -> Iterator[tuple[int, int]]:
    """The positions in the table and in the forest of each column that both have."""
    given, names = table.feature_names, schema.names
    if given is None or names is None:
        yield from ((at, own) for own, (at, _) in sources.items() if at is not None)
        return
    positions = {name: at for at, name in enumerate(given)}
    untraced = []
    for own, (same, origin) in sources.items():
        name, at = names[own], origin if same is None else same
        if at is None:
            untraced += [(positions[name], own)] if name in positions else []
        elif given[at] == name:
            yield at, own
        elif same is not None or name in positions:
            raise ValueError(
                f"the table has {given[at]!r} at position {at}, which becomes a forest's column "
                f"{name!r}.\n{_FIX}"
            )
    # The way of these through the Program is not known, so they must come in the forest's order.
    for (before, _), (after, _) in pairwise(untraced):
        if after < before:
            raise ValueError(
                f"the table has {given[after]!r} before {given[before]!r}, but a forest that reads "
                f"them has the other order.\n{_FIX}"
            )
    yield from untraced


def conform(table: "Table", readers: Sequence[tuple[_core.Forest, Sources | None]]) -> "Table":
    """The table with the forests' codes for its categories."""
    wanted: dict[str | int, Labels] = {}
    for forest, sources in readers:
        schema = ForestSchema.of_forest(forest)
        is_whole = table.shape[1] == schema.width and (
            sources is None
            or (len(sources) == schema.width and all(x[0] == own for own, x in sources.items()))
        )
        if is_whole:
            schema.check_columns(table)
        in_place = ((at, at) for at in range(schema.width))
        pairs = list(in_place if is_whole else _pairs(table, schema, sources or {}))
        table = schema.retyped(table, pairs)
        for at, labels in schema.codings(table, pairs).items():
            if wanted.setdefault(at, labels) != labels:
                raise ValueError(
                    "the forests that read it give its categories different codes.\n"
                    "Fix: give each forest a feed of its own."
                )
    if unknown := [table._schema.key(at) for at in table._labels if at not in wanted]:
        raise ValueError(
            f"no forest has labels for the categories of {listed(unknown)}, so their codes are not "
            "known.\nFix: pass table.recode({column: labels of training}).values."
        )
    table = table.recode(wanted) if wanted else table
    return table._for_trees() if readers else table
