"""The windows that SciPy knows by name. They are constants, so NumPy computes them in double.

Each formula takes a number of points, at least 2, and gives the symmetric window.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float64]
Formula = Callable[..., Any]


def _offsets(count: int) -> Samples:
    """How far each point is from the middle."""
    return np.abs(np.arange(count, dtype=float) - (count - 1) / 2)


def _reach(count: int) -> Samples:
    """From 1 at the ends to 0 in the middle."""
    return _offsets(count) / ((count - 1) / 2)


def _cosines(count: int, weights: Sequence[float]) -> Any:
    return np.cos(math.pi * np.outer(_reach(count), range(len(weights)))) @ np.asarray(weights)


def _cosine_sum(*weights: float) -> Formula:
    return lambda count: _cosines(count, weights)


def _bohman(count: int) -> Any:
    angle = math.pi * (1 - _reach(count))
    return (np.sin(angle) - angle * np.cos(angle)) / math.pi


def _parzen(count: int) -> Any:
    x = 2 * _offsets(count) / count
    return np.where(x < 0.5, 1 - 6 * x * x * (1 - x), 2 * (1 - x) ** 3)


def _tukey(count: int, alpha: float = 0.5) -> Any:
    if alpha <= 0:
        return np.ones(count)
    return np.sin(math.pi / 2 * np.minimum((1 - _reach(count)) / min(alpha, 1), 1)) ** 2


def _exponential(count: int, center: float | None = None, tau: float = 1.0) -> Any:
    return np.exp(-(_offsets(count) if center is None else abs(np.arange(count) - center)) / tau)


def _kaiser(count: int, beta: float) -> Any:
    return np.i0(beta * np.sqrt(1 - _reach(count) ** 2)) / np.i0(beta)


def _kaiser_bessel_derived(count: int, beta: float) -> Any:
    sums = np.cumsum(_kaiser(count // 2 + 1, beta))
    half = np.sqrt(sums[:-1] / sums[-1])
    return np.concatenate([half, half[::-1]])


def _chebyshev(count: int, decibels: float) -> Any:
    """Its spectrum is a Chebyshev polynomial, so all side lobes are `decibels` down."""
    degree, angles = count - 1, math.pi / count * np.arange(count)
    x = math.cosh(math.acosh(10 ** (abs(decibels) / 20)) / degree) * np.cos(angles)
    spectrum = np.cos(degree * np.arccos(x + 0j)).real
    window = np.fft.fft(spectrum * np.exp(1j * degree * angles)).real
    return window / window.max()


def _taylor(count: int, lobes: int = 4, decibels: float = 30, norm: bool = True) -> Any:
    m = np.arange(1, lobes)
    roots = (math.acosh(10 ** (decibels / 20)) / math.pi) ** 2 + (np.arange(lobes) + 0.5) ** 2
    moved = 1 - m[:, None] ** 2 * roots[-1] / (lobes**2 * roots[:-1])
    uniform = 1 - (m[:, None] / m) ** 2 + np.eye(lobes - 1)
    weights = -((-1) ** m) * np.prod(moved / uniform, 1)
    window = 1 + np.cos(math.tau / count * np.outer(_offsets(count), m)) @ weights
    return window / (1 + weights.sum()) if norm else window


def _slepian(count: int, half_bandwidth: float) -> Any:
    """The top eigenvector of Slepian's tridiagonal matrix, by Noda's inverse iteration. Its shifts
    stay above the eigenvalue, so the vector stays positive and elimination needs no pivots."""
    if not 0 < half_bandwidth < count / 2:
        raise ValueError(f"dpss needs a half bandwidth below {count / 2}, not {half_bandwidth}.")
    k = np.arange(count)
    diagonal = _offsets(count) ** 2 * math.cos(math.tau * half_bandwidth / count)
    beside = k * (count - k) / 2
    # No eigenvalue exceeds the largest sum of a row.
    shift, vector = float(np.max(diagonal + beside + np.roll(beside, -1))) + 1, np.ones(count)
    links = [*beside.tolist(), 0.0]
    for _ in range(100):
        pivots, solution = (shift - diagonal).tolist(), [*vector.tolist(), 0.0]
        for i in range(1, count):
            pivots[i] -= links[i] ** 2 / pivots[i - 1]
            solution[i] += links[i] / pivots[i - 1] * solution[i - 1]
        for i in reversed(range(count)):
            solution[i] = (solution[i] + links[i + 1] * solution[i + 1]) / pivots[i]
        found = np.maximum(solution[:-1], 1e-300)
        shift -= max(float(np.min(vector / found)) - 1e-9 * count**2, 0)
        vector, before = found / found.max(), vector
        if np.max(abs(vector - before)) < 1e-14:
            break
    # With no point in the middle, SciPy estimates the peak between the two.
    return vector if count % 2 else vector * count**2 / (count**2 + half_bandwidth)


_NAMED: dict[str, Formula] = {
    "barthann brthan bth": lambda n: _cosines(n, (0.62, 0.38)) - 0.24 * _reach(n),
    "bartlett bart brt": lambda n: 1 - _reach(n),
    "blackman black blk": _cosine_sum(0.42, 0.5, 0.08),
    "blackmanharris blackharr bkh": _cosine_sum(0.35875, 0.48829, 0.14128, 0.01168),
    "bohman bman bmn": _bohman,
    "boxcar box ones rect rectangular": _cosine_sum(1),
    "chebwin cheb": _chebyshev,
    "cosine halfcosine": lambda n: np.cos(math.pi / n * _offsets(n)),
    "dpss": _slepian,
    "exponential poisson": _exponential,
    "flattop flat flt": _cosine_sum(0.21557895, 0.41663158, 0.277263158, 0.083578947, 0.006947368),
    "gaussian gauss gss": lambda n, std: np.exp(-0.5 * (_offsets(n) / std) ** 2),
    "general_cosine": _cosines,
    "general_gaussian general_gauss ggs": (
        lambda n, power, width: np.exp(-0.5 * (_offsets(n) / abs(width)) ** (2 * power))
    ),
    "general_hamming": lambda n, alpha: _cosines(n, (alpha, 1 - alpha)),
    "hamming hamm ham": _cosine_sum(0.54, 0.46),
    "hann han": _cosine_sum(0.5, 0.5),
    "kaiser ksr": _kaiser,
    "kaiser_bessel_derived kbd": _kaiser_bessel_derived,
    "lanczos sinc": lambda n: np.sinc(_reach(n)),
    "nuttall nutl nut": _cosine_sum(0.3635819, 0.4891775, 0.1365995, 0.0106411),
    "parzen parz par": _parzen,
    "taylor taylorwin": _taylor,
    "triang triangle tri": lambda n: 1 - 2 * _offsets(n) / (n + n % 2),
    "tukey tuk": _tukey,
}
_FORMULAS = {name: formula for names, formula in _NAMED.items() for name in names.split()}


def named_window(window: str | tuple[Any, ...], size: int) -> Samples:
    """`window` is a name, or a name and parameters. It is periodic, unless the name ends in
    "_symmetric"."""
    full_name, *parameters = window if isinstance(window, tuple) and window else (window,)
    name = str(full_name).replace(" ", "_").removesuffix("_periodic").removesuffix("_symmetric")
    if name not in _FORMULAS:
        raise ValueError(
            f"there is no window called {full_name!r}.\nFix: pass its values, or one of "
            f"{', '.join(names.split()[0] for names in _NAMED)}."
        )
    formula, is_symmetric = _FORMULAS[name], full_name.endswith("_symmetric")
    signature = inspect.signature(formula)
    try:
        signature.bind(size, *parameters)
    except TypeError:
        wanted = ", ".join([repr(name), *list(signature.parameters)[1:]])
        raise ValueError(f"the window must be given as ({wanted}), not {window!r}.") from None
    if formula is _kaiser_bessel_derived and (size % 2 or not is_symmetric):
        raise ValueError(f"{name} exists only as '{name}_symmetric', with an even size.")
    samples: Samples = formula(size + (not is_symmetric), *parameters) if size > 1 else np.ones(1)
    return samples[:size]
