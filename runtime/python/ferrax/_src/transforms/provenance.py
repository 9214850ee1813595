"""What a custom derivative rule says of itself, so that it can be traced once and saved."""

from collections.abc import Callable
from typing import Any

from ferrax._core import Array, PyTreeDef


class DescribedRule:
    """A rule or a pullback of the function `name`, which does the same as any other that is made of
    the same `parts`. If it `fills_zeros`, it treats a missing tangent as an array of zeros. A
    rule that `is_forward` computes its tangents, and does not leave them to a pullback."""

    def __init__(
        self,
        rule: Callable[..., Any],
        name: str,
        parts: tuple[Any, ...] | None,
        fills_zeros: bool,
        is_forward: bool = False,
    ) -> None:
        self._rule, self._facts = rule, (name, parts, fills_zeros, is_forward)

    def __call__(self, known: list[Array], tangents: list[Array | None]) -> Any:
        return self._rule(known, tangents)

    def provenance(self) -> tuple[str, str | None, bool, bool]:
        name, parts, fills_zeros, is_forward = self._facts
        return name, None if parts is None else _spell(parts), fills_zeros, is_forward


def _spell(part: Any) -> str:
    """Equal only for equal constants, and for the very same objects while those are alive."""
    if type(part) is tuple:
        return f"({','.join(map(_spell, part))})"
    if type(part) in (bool, int, float, complex, str, type(None)):
        return repr(part)
    if not isinstance(part, PyTreeDef):
        return f"@{id(part)}"
    kind, data = part.node_data() or (None, None)
    # A dict's keys come as a new list each time.
    own = tuple(data or ()) if kind is dict else data
    return f"tree{_spell((kind, own, *part.children()))}"
