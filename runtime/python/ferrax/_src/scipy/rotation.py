"""Rotations in three dimensions, and interpolation between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrax._core import Array
from ferrax._src.base.shapes import to_shape
from ferrax._src.base.types import ArrayLike, DTypeLike
from ferrax._src.lax.common import is_traced, static
from ferrax._src.numpy import api as jnp
from ferrax._src.random.continuous import normal
from ferrax._src.scipy import quaternions
from ferrax._src.scipy.grid_interpolation import cell_of
from ferrax._src.transforms.fused import fused


def _batch(num: int | None) -> tuple[int, ...]:
    return () if num is None else to_shape(num, "Rotation")


class Rotation(NamedTuple):
    """One rotation or an array of them. `quat` holds unit quaternions, as `(x, y, z, w)`.

    >>> Rotation.from_euler("z", 90, degrees=True).apply(jnp.array([1, 2, 3])).round(3)
    Array([-2.,  1.,  3.], dtype=float32)
    """

    quat: Array

    @classmethod
    def identity(cls, num: int | None = None, dtype: DTypeLike = float) -> Rotation:
        """No rotation, or `num` of them."""
        return cls(jnp.broadcast_to(jnp.array([0, 0, 0, 1], dtype), (*_batch(num), 4)))

    @classmethod
    def random(cls, random_key: Array, num: int | None = None) -> Rotation:
        """A uniformly random rotation, or `num` of them."""
        return cls.from_quat(normal(random_key, (*_batch(num), 4)))

    @classmethod
    def concatenate(cls, rotations: Sequence[Rotation]) -> Rotation:
        """One array of all these rotations."""
        listed = [rotations] if isinstance(rotations, Rotation) else rotations
        return cls(jnp.concatenate([jnp.atleast_2d(rotation.quat) for rotation in listed]))

    @classmethod
    def from_quat(cls, quat: ArrayLike, *, scalar_first: bool = False) -> Rotation:
        """From quaternions of any length, as `(x, y, z, w)` or with `w` first."""
        return cls(quaternions.normalized(jnp.asarray(quat), scalar_first))

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> Rotation:
        """From rotation matrices."""
        return cls(quaternions.from_matrix(jnp.asarray(matrix)))

    @classmethod
    def from_rotvec(cls, rotvec: ArrayLike, degrees: bool = False) -> Rotation:
        """From vectors along the axis, whose length is the angle."""
        return cls(quaternions.from_rotvec(jnp.asarray(rotvec), degrees))

    @classmethod
    def from_mrp(cls, mrp: ArrayLike) -> Rotation:
        """From modified Rodrigues parameters: along the axis, of length `tan(angle / 4)`."""
        return cls(quaternions.from_mrp(jnp.asarray(mrp)))

    @classmethod
    def from_euler(cls, seq: str, angles: ArrayLike, degrees: bool = False) -> Rotation:
        """From turns about up to three axes: fixed ones from "xyz", or moving ones from "XYZ"."""
        return cls(quaternions.from_euler(seq, jnp.asarray(angles), degrees))

    def as_quat(self, canonical: bool = False, scalar_first: bool = False) -> Array:
        """The quaternions. Of the two for each rotation, the `canonical` has no negative `w`."""
        quat = quaternions.canonical(self.quat) if canonical else self.quat
        return jnp.roll(quat, 1, -1) if scalar_first else quat

    def as_matrix(self) -> Array:
        """The matrices that rotate column vectors."""
        return quaternions.to_matrix(self.quat)

    def as_rotvec(self, degrees: bool = False) -> Array:
        """The inverse of `from_rotvec`, with angles of at most half a circle."""
        return quaternions.to_rotvec(self.quat, degrees)

    def as_mrp(self) -> Array:
        """The inverse of `from_mrp`, with lengths of at most 1."""
        return quaternions.to_mrp(self.quat)

    def as_euler(self, seq: str, degrees: bool = False) -> Array:
        """The inverse of `from_euler` for three axes. In a gimbal lock, the last angle is 0."""
        return quaternions.to_euler(self.quat, seq, degrees)

    def apply(self, vectors: ArrayLike, inverse: bool = False) -> Array:
        """Rotate vectors, which are broadcast against the rotations."""
        return quaternions.rotate(self.quat, jnp.asarray(vectors), inverse)

    def inv(self) -> Rotation:
        """The rotations that undo these."""
        return Rotation(quaternions.inverse(self.quat))

    def magnitude(self) -> Array:
        """The angles, from 0 to pi."""
        return quaternions.magnitude(self.quat)

    def mean(self, weights: ArrayLike | None = None) -> Rotation:
        """The rotation whose matrix is nearest to these, in the weighted mean square."""
        quat = jnp.atleast_2d(self.quat)
        shares = jnp.ones(quat.shape[:1], quat.dtype) if weights is None else jnp.asarray(weights)
        if quat.ndim != 2 or shares.shape != quat.shape[:1]:
            raise ValueError(
                "Rotation.mean needs a vector of rotations and a weight for each, but got the "
                f"shapes {quat.shape[:-1]} and {shares.shape}."
            )
        return Rotation(quaternions.mean(quat, shares))

    @property
    def single(self) -> bool:
        """Whether this is one rotation, and no array of them."""
        return self.quat.ndim == 1

    def __mul__(self, other: Rotation) -> Rotation:  # type: ignore[override]
        """`other`, and then this."""
        if not isinstance(other, Rotation):
            raise TypeError(f"a Rotation can be multiplied only by another, not by {type(other)}.")
        return Rotation(quaternions.compose(self.quat, other.quat))

    def __len__(self) -> int:
        if self.single:
            raise TypeError("a single Rotation has no length.")
        return len(self.quat)

    def __getitem__(self, index: Any) -> Rotation:  # type: ignore[override]
        if self.single:
            raise TypeError("a single Rotation cannot be indexed.")
        return Rotation(self.quat[(*(index if isinstance(index, tuple) else [index]), slice(None))])


@fused()
def _between(knots: Array, starts: Array, turns: Array, times: Array) -> Array:
    index, share = cell_of(knots, times)
    turn = quaternions.from_rotvec(turns[index] * share[..., None], False)
    return quaternions.compose(starts[index], turn)


class Slerp(NamedTuple):
    """Rotations as a function of time, turning steadily from each to the next. `init` makes one."""

    times: Array
    timedelta: Array
    rotations: Rotation
    rotvecs: Array

    @classmethod
    def init(cls, times: ArrayLike, rotations: Rotation) -> Slerp:
        """Through at least two `rotations`, at `times` that ascend."""
        if not isinstance(rotations, Rotation):
            raise TypeError(f"Slerp needs a Rotation for `rotations`, not {type(rotations)}.")
        knots = jnp.asarray(times, rotations.quat.dtype)
        if knots.ndim != 1 or knots.shape != rotations.quat.shape[:-1] or len(knots) < 2:
            raise ValueError(
                "Slerp needs a vector of at least two rotations and a time for each, but got the "
                f"shapes {rotations.quat.shape[:-1]} and {knots.shape}."
            )
        gaps, starts = jnp.diff(knots), Rotation(rotations.quat[:-1])
        if not is_traced(gaps) and not np.all(static(gaps, "the times of Slerp") > 0):
            raise ValueError(f"Slerp needs times that ascend strictly as {knots.dtype}.")
        return cls(knots, gaps, starts, (starts.inv() * Rotation(rotations.quat[1:])).as_rotvec())

    def __call__(self, times: ArrayLike) -> Rotation:
        """The rotations at these times. Beyond the ends, the first or last turn goes on."""
        moments = jnp.asarray(times, self.times.dtype)
        return Rotation(_between(self.times, self.rotations.quat, self.rotvecs, moments))
