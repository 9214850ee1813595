"""What the tables of rules need to know of a primitive."""

from collections.abc import Callable
from typing import Any, Protocol

Rule = Callable[..., Any]


class Bindable(Protocol):
    name: str
    multiple_results: bool

    def bind(self, /, *args: Any, **params: Any) -> Any: ...
    def impl(self, /, *args: Any, **params: Any) -> Any: ...
    def abstract_eval(self, /, *args: Any, **params: Any) -> Any: ...


class Rules(dict[Bindable, Rule]):
    """A table of rules that does more than keep them."""

    def __reduce__(self) -> Any:
        raise TypeError("a table of rules cannot be pickled or copied.\nFix: use dict(table).")


def each_result(primitive: Bindable, make: Callable[[Any], Any], results: Any) -> Any:
    return [make(x) for x in results] if primitive.multiple_results else make(results)
