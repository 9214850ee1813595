"""This layer's part of `ferrax.numpy`, which the layers above import as `jnp`."""

# ruff: noqa: F403

import typing as _typing

from ferrax._src import lazy as _lazy
from ferrax._src import numpy as _numpy
from ferrax._src.numpy.arithmetic import *
from ferrax._src.numpy.creation import *
from ferrax._src.numpy.joining import *
from ferrax._src.numpy.logic import *
from ferrax._src.numpy.products import *
from ferrax._src.numpy.reductions import *
from ferrax._src.numpy.scalar_types import *
from ferrax._src.numpy.shaping import *
from ferrax._src.numpy.transcendental import *
from ferrax._src.numpy.ufuncs import *

if _typing.TYPE_CHECKING:
    from ferrax._src.numpy.array_api import *
    from ferrax._src.numpy.bits import *
    from ferrax._src.numpy.editing import *
    from ferrax._src.numpy.einsum import *
    from ferrax._src.numpy.exchange import *
    from ferrax._src.numpy.grids import *
    from ferrax._src.numpy.histograms import *
    from ferrax._src.numpy.mapping import *
    from ferrax._src.numpy.matrices import *
    from ferrax._src.numpy.nans import *
    from ferrax._src.numpy.padding import *
    from ferrax._src.numpy.polynomials import *
    from ferrax._src.numpy.searching import *
    from ferrax._src.numpy.selection import *
    from ferrax._src.numpy.sets import *
    from ferrax._src.numpy.signals import *
    from ferrax._src.numpy.sorting import *
    from ferrax._src.numpy.statistics import *

_lazy.attach(__name__, later=_numpy.RARE_TOPICS)
