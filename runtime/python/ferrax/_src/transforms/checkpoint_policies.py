"""What `checkpoint` keeps from the forward pass.

A policy is called with a primitive, its operands' types and its parameters, and says whether the
results may be kept. Only those that the backward pass needs really are.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from types import SimpleNamespace
from typing import Any

from ferrax._src import hooks
from ferrax._src.naming import stored
from ferrax._src.transforms.primitives.protocol import Bindable

Policy = Callable[..., Any]

_PRODUCTS = ("dot_general", "conv_general_dilated", "conv", "attention")


@stored
@dataclasses.dataclass(frozen=True)
class _Verdict:
    name: str
    keeps: bool

    def __bool__(self) -> bool:
        return self.keeps

    def __repr__(self) -> str:
        return self.name


Saveable = _Verdict("Saveable", True)
Recompute = _Verdict("Recompute", False)


@dataclasses.dataclass(frozen=True)
class Offloadable:
    """A policy's wish to keep a result in other memory. It is kept where it was computed."""

    src: str
    dst: str


def _is_stock(policy: Policy) -> bool:
    function = policy.func if isinstance(policy, functools.partial) else policy
    stock = everything_saveable, dots_saveable, dots_with_no_batch_dims_saveable, _by_name
    return function in stock


def _by_name_alone(name: str, types: Sequence[Any], params: dict[str, Any]) -> tuple[Any, ...]:
    """All that the policies here need, so that a first call does not load every primitive."""
    return SimpleNamespace(name=name.removeprefix("checkpoint_")), types, params


def as_question(policy: Policy) -> Callable[[str, Sequence[Any], dict[str, Any]], bool]:
    """`policy` as the runtime asks it."""
    if not callable(policy):
        raise TypeError(
            f"checkpoint's policy must be a function, but is {policy!r}.\n"
            "Fix: take one from checkpoint_policies."
        )

    describe = _by_name_alone if _is_stock(policy) else hooks.describe_operation

    def keeps(name: str, types: Sequence[Any], params: dict[str, Any]) -> bool:
        primitive, types, params = describe(name, types, params)
        # One that has not been given its arguments would refuse the parameters, and not say why.
        answer = policy if policy in _MAKERS else policy(primitive, *types, **params)
        if callable(answer):
            raise TypeError(
                "checkpoint's policy returned a function, and not True or False.\n"
                'Fix: give it its arguments first, as in save_only_these_names("x").'
            )
        return bool(answer)

    return keeps


def everything_saveable(*_: Any, **__: Any) -> bool:
    """Keep all that is needed, as without `checkpoint`."""
    return True


def nothing_saveable(*_: Any, **__: Any) -> bool:
    """Keep only the arguments, as without a policy."""
    return False


def dots_saveable(primitive: Bindable, /, *_: Any, **__: Any) -> bool:
    """Keep the results of matrix products, convolutions and attention."""
    return primitive.name in _PRODUCTS


def dots_with_no_batch_dims_saveable(primitive: Bindable, /, *_: Any, **params: Any) -> bool:
    """Keep the results of products without batch axes, such as those of dense layers."""
    return primitive.name == "dot_general" and not params["dimension_numbers"][1][0]


# Policies are partial calls of these, so that plain pickle takes them.
@stored
def _by_name(
    names: Collection[str],
    kept: tuple[bool, bool, bool],
    primitive: Bindable,
    /,
    *_: Any,
    **params: Any,
) -> bool:
    """`kept` answers for values under these names, under other names, and under none."""
    listed, unlisted, unnamed = kept
    if primitive.name != "name":
        return unnamed
    return listed if params["name"] in names else unlisted


@stored
def _either(first: Policy, second: Policy, /, *args: Any, **params: Any) -> Any:
    return first(*args, **params) or second(*args, **params)


def save_only_these_names(*names_which_can_be_saved: str) -> Policy:
    """Keep the values that `checkpoint_name` gave one of these names."""
    return functools.partial(_by_name, names_which_can_be_saved, (True, False, False))


def save_any_names_but_these(*names_not_to_save: str) -> Policy:
    """Keep the values that `checkpoint_name` gave any other name."""
    return functools.partial(_by_name, names_not_to_save, (False, True, False))


def save_anything_except_these_names(*names_not_to_save: str) -> Policy:
    """Keep every value but those under these names. What was given the name may still be kept."""
    return functools.partial(_by_name, names_not_to_save, (False, True, True))


def save_from_both_policies(policy_1: Policy, policy_2: Policy) -> Policy:
    """Keep what either policy keeps."""
    return functools.partial(_either, policy_1, policy_2)


def offload_dot_with_no_batch_dims(offload_src: str, offload_dst: str) -> Policy:
    """As `dots_with_no_batch_dims_saveable`. The results stay on their device."""
    return dots_with_no_batch_dims_saveable


def save_and_offload_only_these_names(
    *,
    names_which_can_be_saved: Collection[str],
    names_which_can_be_offloaded: Collection[str],
    offload_src: str,
    offload_dst: str,
) -> Policy:
    """As `save_only_these_names`, with both sets of names. The values stay on their device."""
    if both := set(names_which_can_be_saved) & set(names_which_can_be_offloaded):
        raise ValueError(f"a name can be saved or offloaded, but {sorted(both)} are in both sets.")
    return save_only_these_names(*names_which_can_be_saved, *names_which_can_be_offloaded)


_MAKERS = (
    offload_dot_with_no_batch_dims,
    save_and_offload_only_these_names,
    save_any_names_but_these,
    save_anything_except_these_names,
    save_from_both_policies,
    save_only_these_names,
)


class checkpoint_policies:
    """The policies that `checkpoint` comes with."""

    everything_saveable = staticmethod(everything_saveable)
    nothing_saveable = staticmethod(nothing_saveable)
    dots_saveable = checkpoint_dots = staticmethod(dots_saveable)
    dots_with_no_batch_dims_saveable = staticmethod(dots_with_no_batch_dims_saveable)
    checkpoint_dots_with_no_batch_dims = dots_with_no_batch_dims_saveable
    offload_dot_with_no_batch_dims = staticmethod(offload_dot_with_no_batch_dims)
    save_and_offload_only_these_names = staticmethod(save_and_offload_only_these_names)
    save_any_names_but_these = staticmethod(save_any_names_but_these)
    save_anything_except_these_names = staticmethod(save_anything_except_these_names)
    save_from_both_policies = staticmethod(save_from_both_policies)
    save_only_these_names = staticmethod(save_only_these_names)


# Pickles find them through the class.
for _member in vars(checkpoint_policies).values():
    if isinstance(_member, staticmethod):
        _member.__func__.__module__ = "ferrax"
        _member.__func__.__qualname__ = f"checkpoint_policies.{_member.__name__}"


def make_released(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """The first release pickled a policy's maker as a call of this."""
    return getattr(checkpoint_policies, name)(*args, **kwargs)


class Released:
    """The first release pickled a policy as its name, and its arguments with keywords as pairs."""

    def __new__(cls, name: str, arguments: Sequence[Any] = ()) -> Any:
        if name.endswith("_saveable"):
            return getattr(checkpoint_policies, name)
        pairs = [x for x in arguments if type(x) is tuple]
        return make_released(name, *arguments[: len(arguments) - len(pairs)], **dict(pairs))
