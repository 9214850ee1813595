"""The private names that JAX's pickles of arrays hold, for `pickle` to find under the alias."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ferrax._core import Array, Value
from ferrax._src.array.export import _restore
from ferrax._src.random.keys import key, wrap_key_data


def _reconstruct_array(
    make: Callable[..., Any], arguments: tuple[Any, ...], state: Any, aval: dict[str, Any]
) -> Array:
    data = make(*arguments)
    data.__setstate__(state)
    return _restore(data, aval.get("weak_type", False), None)


reconstruct_device_array = _reconstruct_array


class PRNGImpl(NamedTuple):
    key_shape: tuple[int, ...]
    seed: Any
    split: Any
    random_bits: Any
    fold_in: Any
    name: str = ""
    tag: str = ""


# A generator is known by its name, so its functions are never called.
threefry_seed = threefry_split = threefry_random_bits = threefry_fold_in = None


class PRNGKeyArray:
    """Pickle makes the object before it reads the state, so the array starts out deleted."""

    def __new__(cls) -> Any:
        keys: Any = key(0)
        keys.delete()
        return keys

    def __setstate__(self, state: Any) -> None:
        raise TypeError(
            "pickle protocols 0 and 1 cannot make ferrax's arrays of JAX's random keys.\n"
            "Fix: read the file with ferrax.load_weights."
        )


def fill_keys(keys: Value, state: dict[str, Any]) -> None:
    keys._revive(wrap_key_data(state["_base_array"], impl=state["_impl"].name))
