"""A loss of one example, as the gradients and Hessians that XGBoost asks for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ferrax._core import Array
from ferrax._src.array.transfer import device_get
from ferrax._src.base import dtypes
from ferrax._src.base.sites import name_of
from ferrax._src.io.forests.start import best_constant
from ferrax._src.io.tables.storage import Host
from ferrax._src.numpy import api as jnp
from ferrax._src.transforms.autodiff import grad, jvp, value_and_grad
from ferrax._src.transforms.inspection import make_jaxpr
from ferrax._src.transforms.jit import jit
from ferrax._src.transforms.vmap import vmap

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

    def _at_constant(self, margin: Array, labels: Array, weights: Array | None) -> Any:
        losses, gradients = vmap(value_and_grad(self._of_one), (None, 0))(margin, labels)
        return jnp.average(losses, 0, weights), jnp.average(gradients, 0, weights)

    def start(self, default: Host, labels: Array, weights: Array | None) -> Host:
        """The constant margin with the least loss. `default` is XGBoost's, and gives the shape."""
        guesses = [default]
        # From afar, some robust losses are flat.
        if labels.shape[1:] == default.shape:
            guesses.append(np.asarray(np.median(np.asarray(labels), 0), np.float32))
        evaluate = jit(self._at_constant)
        best = best_constant(lambda x: device_get(evaluate(x, labels, weights)), guesses)
        # The best is often a label, where a loss such as |error|**1.5 has no finite curvature.
        beside = best + np.float32(1e-5) * np.maximum(abs(best), 1)
        for margin in best, beside:
            margins = np.broadcast_to(margin, (len(labels), *default.shape))
            if self._derivatives(margins, labels, weights)[2]:
                return margin
        return default

    def _check_captures(self, margins: Host, labels: Array) -> None:
        """A loss written for all rows at once would mix every row into each example."""
        rows, example = len(margins), [jnp.asarray(margins[0]), labels[0]]
        if rows == 1 or any(rows in part.shape for part in example):
            return
        program = make_jaxpr(self._of_one)(*example)._staged.program.with_refs_read()

        def matters(at: int, entries: slice) -> bool:
            captured = program.captured
            changed = np.array(captured[at])
            part = np.moveaxis(changed, changed.shape.index(rows), 0)[entries]
            part[...] = part == 0
            captured[at] = jnp.asarray(changed)
            before, after = (x.call(example)[0] for x in (program, program.capturing(captured)))
            return not np.array_equal(before, after, equal_nan=True)

        for at, array in enumerate(program.captured):
            if rows not in array.shape or array.dtype is dtypes.key:
                continue
            is_suspect = rows >= _MANY_ROWS or np.array_equal(array, labels)
            # To look up one entry by the label is fine.
            if is_suspect and all(matters(at, slice(first, None, 2)) for first in (0, 1)):
                raise ValueError(
                    f"`{name_of(self._loss)}` uses all of an array with an entry for each of the "
                    f"{rows} rows, but {_CONVENTION}.\nFix: use its `label` argument, and give "
                    "weights for rows as weight=. An array that is not by row can be computed "
                    "inside the loss."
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
