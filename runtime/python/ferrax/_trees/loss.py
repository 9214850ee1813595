"""A loss of one example, as the gradients and Hessians that XGBoost asks for."""

from collections.abc import Callable
from typing import Any

import numpy as np

import ferrax.numpy as jnp
from ferrax._autodiff import grad, jvp
from ferrax._core import Array
from ferrax._data.storage import Host
from ferrax._inspect import make_jaxpr
from ferrax._jit import jit
from ferrax._sites import name_of, warn
from ferrax._vmap import vmap

Loss = Callable[[Array, Array], Array]

_CONVENTION = (
    "loss(margin, label) is called on one example: margin is a scalar, or a vector if the model "
    "has several outputs"
)
# With fewer rows, a captured array is as likely to have their length by chance.
_MANY_ROWS = 32


class Objective:
    def __init__(self, loss: Loss) -> None:
        self._loss, self._round = loss, 0
        self._derivatives, self._mean = jit(self._all_derivatives), jit(self._mean_loss)

    def _of_one(self, margin: Array, label: Array) -> Array:
        try:
            value = jnp.asarray(self._loss(margin, label))
        except (IndexError, TypeError, ValueError) as error:
            error.add_note(f"{_CONVENTION}. Here they have shapes {margin.shape}, {label.shape}.")
            raise
        if value.shape not in ((), (1,), margin.shape):
            raise ValueError(
                f"`{name_of(self._loss)}` returned the shape {value.shape} for one example. "
                f"{_CONVENTION}.\nFix: return a scalar, and give weights for rows as weight=."
            )
        return jnp.sum(value)

    def _derivatives_of_one(self, margin: Array, label: Array) -> tuple[Array, Array]:
        def slope(margin: Array) -> Any:
            return grad(self._of_one)(margin, label)

        if margin.ndim == 0:
            gradient, hessian = jvp(slope, (margin,), (jnp.ones_like(margin),))
            return gradient, hessian

        def curvature(output: Array) -> Array:
            direction = (jnp.arange(len(margin)) == output).astype(margin.dtype)
            return jnp.sum(jnp.where(direction, jvp(slope, (margin,), (direction,))[1], 0))

        return slope(margin), vmap(curvature)(jnp.arange(len(margin)))

    def _all_derivatives(self, margins: Array, labels: Array, weights: Array | None) -> Any:
        gradients, hessians = vmap(self._derivatives_of_one)(margins, labels)
        finite = (jnp.isfinite(gradients) & jnp.isfinite(hessians)).reshape(len(margins), -1)
        # A Newton step needs a positive curvature. Without any, a gradient step is taken.
        hessians = jnp.where(jnp.any(hessians != 0, axis=0), jnp.abs(hessians), 1)
        if weights is not None:
            weights = weights.reshape(-1, *[1] * (margins.ndim - 1))
            gradients, hessians = gradients * weights, hessians * weights
        return gradients, hessians, finite.all(), finite.all(axis=1).argmin()

    def _mean_loss(self, margins: Array, labels: Array) -> Array:
        return jnp.mean(vmap(self._of_one)(margins, labels))

    def _check_captures(self, margins: Host, labels: Array) -> None:
        """A loss written for all rows at once would mix every row into each example."""
        rows, example = len(margins), (margins[0], labels[0])
        if rows < _MANY_ROWS or any(rows in part.shape for part in example):
            return
        captured = make_jaxpr(self._of_one)(*example)._staged.program.captured
        if any(rows in array.shape for array in captured):
            warn(
                f"`{name_of(self._loss)}` uses an array with an entry for each of the {rows} rows, "
                f"but {_CONVENTION}.\nFix: give weights for rows as weight=."
            )

    def derivatives(self, margins: Host, labels: Array, weights: Array | None) -> tuple[Host, Host]:
        """The gradients, and the diagonals of the Hessians, for one round."""
        if self._round == 0:
            self._check_captures(margins, labels)
        shared = jnp.from_dlpack(margins)
        gradients, hessians, are_finite, row = self._derivatives(shared, labels, weights)
        if not are_finite:
            raise ValueError(
                f"in round {self._round}, the gradient or Hessian of `{name_of(self._loss)}` is "
                f"not finite for row {row}, with margin {margins[row]} and label {labels[row]}.\n"
                "Fix: make the loss safe for any margin, or set base_score or max_delta_step."
            )
        self._round += 1
        return np.asarray(gradients), np.asarray(hessians)

    def mean(self, margins: Host, labels: Array) -> float:
        return float(self._mean(jnp.from_dlpack(margins), labels))
