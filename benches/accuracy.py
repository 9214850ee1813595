"""The worst error of each function over every float32, in ULPs: `python accuracy.py [NAME...]`.

The reference is the float64 function, which the CPU backend's tests hold to a few of its own ULPs
against libm. NaN, infinities and the signs of zeros must match exactly, or the error is infinite.
"""

import functools
import math
import sys

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
from ferrax import lax

FUNCTIONS = "exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
FUNCTIONS += " erf erfc erf_inv cbrt lgamma digamma"
# Beyond this, libm's float64 result is rounded, which is slow and leaves nothing to measure.
LARGEST = {"sin": 2e5, "cos": 2e5, "tan": 2e5, "asinh": 1e18, "acosh": 1e18, "sinh": 90, "cosh": 90}
# Among the negative numbers, lgamma is libm's, and digamma has zeros that it does not resolve.
POSITIVE = ("lgamma", "digamma")
TINY = np.finfo("float32").tiny
CHUNK = 1 << 23


def reference(name, x):
    wide = x.astype("float64")
    y = getattr(lax, name)(wide)
    if name != "erf_inv":
        return y
    # The argument's square is rounded, as in XLA. This is how far that moves the result.
    moved = ((x * x).astype("float64") - wide * wide) / (2 * wide)
    moved *= jnp.exp(y * y) * math.sqrt(math.pi) / 2
    return jnp.where((abs(x) >= 0.5) & jnp.isfinite(y), y + moved, y)


def worst_in_chunk(name, first):
    x = (first + jnp.arange(CHUNK, dtype="uint32")).view("float32")
    found, exact = getattr(lax, name)(x), reference(name, x)
    octave = (exact.view("uint64") & np.uint64(0x7FF << 52)).view("float64")
    error = abs(found - exact) / octave * 2.0**23
    rounded = exact.astype("float32")
    is_flushed = (found == 0) & (abs(exact) < float(TINY) * (1 + 1e-6))
    is_same = jnp.where(jnp.isinf(found), found == rounded, is_flushed)
    is_same = is_same & (jnp.signbit(found) == jnp.signbit(exact))
    is_same |= jnp.isnan(found) & jnp.isnan(exact)
    return jnp.where(is_same, 0, jnp.where(jnp.isnan(error), jnp.inf, error)).max()


def main():
    fx.config.update("jax_enable_x64", True)
    for name in sys.argv[1:] or FUNCTIONS.split():
        measure = fx.jit(functools.partial(worst_in_chunk, name))
        largest = int(np.float32(LARGEST.get(name, np.nan)).view("uint32"))
        # The first chunk holds the subnormal numbers, which count as zero.
        signs = (0,) if name in POSITIVE else (0, 1 << 31)
        starts = [sign + at for sign in signs for at in range(CHUNK, largest + 1, CHUNK)]
        print(f"{name:8}{max(float(measure(np.uint32(at))) for at in starts):6.2f}")


if __name__ == "__main__":
    main()
