"""The runtime's own operations as `Primitive`s."""

from typing import Any

import numpy as np

from ferrax import _core
from ferrax._core import Array
from ferrax._src.base import dtypes
from ferrax._src.base.config import enable_x64
from ferrax._src.base.sites import Subject
from ferrax._src.transforms.primitives.primitive import Primitive, no_effects
from ferrax._src.transforms.primitives.protocol import Rule


class Builtin(Primitive):
    """An operation whose rules are the runtime's. `apply` takes JAX's operands and parameters."""

    is_builtin = True

    def __init__(self, name: str, apply: Rule, multiple_results: bool = False) -> None:
        super().__init__(name)
        self._apply, self.multiple_results = apply, multiple_results
        self.__module__ = "ferrax.extend.core.primitives"

    def __reduce__(self) -> str:
        return f"{self.name.replace('-', '_').replace('remat2', 'remat')}_p"

    def bind(self, /, *args: Any, **params: Any) -> Any:
        # Where results are placed changes no value.
        params.pop("sharding", None)
        params.pop("out_sharding", None)
        results = self._apply(*args, **params)
        return list(results) if self.multiple_results else results

    def impl(self, /, *args: Any, **params: Any) -> Any:
        return self.bind(*args, **params)

    def abstract_eval(self, /, *args: Any, **params: Any) -> Any:
        def apply(operands: list[Array]) -> list[Array]:
            results = self.bind(*operands, **params)
            return results if self.multiple_results else [results]

        types = _core.trace(Subject("jit", self.name), apply, args).out_types
        return types if self.multiple_results else types[0], no_effects


class FirstOrder(Builtin):
    """One that holds no jaxpr. It narrows no dtype, since the package's own functions may compute
    in 64 bits while those are off."""

    def bind(self, /, *args: Any, **params: Any) -> Any:
        own = [x.dtype for x in args if isinstance(x, Array)]
        asked = [x for x in params.values() if isinstance(x, np.dtype)]
        if not any(map(dtypes.is_narrowed, (*own, *asked))):
            return super().bind(*args, **params)
        operands = [_core.operand(x, self.name) for x in args]
        with enable_x64(True):
            return super().bind(*operands, **params)
