"""Names and advice that JAX hands to its compiler and profiler. They change no result."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ferrax._core import check_stack
from ferrax._src.base.sites import name_of
from ferrax._src.base.types import PyTree


@contextlib.contextmanager
def named_scope(name: str) -> Iterator[None]:
    """Mark a block or a function with a name, for readers. Programs record source lines instead."""
    if not isinstance(name, str):
        raise TypeError(f"named_scope needs a string, but got {name!r}.")
    check_stack()
    yield


def named_call(fun: Callable[..., Any], *, name: str | None = None) -> Callable[..., Any]:
    """`fun`, run in a `named_scope`."""
    return named_scope(name_of(fun) if name is None else name)(fun)


def checkpoint_name(x: PyTree, name: str) -> PyTree:
    """`x` itself. The name is for a checkpoint policy to refer to."""
    return x


class Policy(NamedTuple):
    """A wish for what `checkpoint` should keep."""

    name: str
    arguments: Sequence[Any] = ()


def _policy(name: str, /, *args: Any, **kwargs: Any) -> Policy:
    return Policy(name, (*args, *kwargs.items()))


class checkpoint_policies:
    """The values that `checkpoint` accepts as its `policy`. It recomputes everything under each."""

    everything_saveable = Policy("everything_saveable")
    nothing_saveable = Policy("nothing_saveable")
    dots_saveable = checkpoint_dots = Policy("dots_saveable")
    dots_with_no_batch_dims_saveable = Policy("dots_with_no_batch_dims_saveable")
    checkpoint_dots_with_no_batch_dims = dots_with_no_batch_dims_saveable


for _name in (
    "offload_dot_with_no_batch_dims",
    "save_and_offload_only_these_names",
    "save_any_names_but_these",
    "save_anything_except_these_names",
    "save_from_both_policies",
    "save_only_these_names",
):
    setattr(checkpoint_policies, _name, staticmethod(functools.partial(_policy, _name)))
