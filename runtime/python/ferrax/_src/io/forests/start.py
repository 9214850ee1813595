"""The constant margin that minimizes a loss, from which boosting starts."""

from collections.abc import Callable, Sequence

import numpy as np

from ferrax._src.io.tables.storage import Host

# Enough to double a step of 1 out to float32's range, and then to halve it to its precision.
_MOST_STEPS = 200
_PRECISION = 1e-7


def best_constant(evaluate: Callable[[Host], tuple[Host, Host]], guesses: Sequence[Host]) -> Host:
    """A minimum of a function that gives its value and gradient, from the best of the guesses.

    This is Rprop. Each output has a step of its own, which grows while its slope keeps its sign,
    and halves when that flips. It needs no curvature and no scale, which robust losses lack.
    """

    def at(margin: Host) -> tuple[float, Host]:
        value, gradient = evaluate(margin)
        is_usable = np.isfinite(value) and np.isfinite(gradient).all()
        return float(value) if is_usable else np.inf, np.sign(gradient)

    (first, signs), start = min(((at(x), x) for x in guesses), key=lambda tried: tried[0][0])
    if first == np.inf:
        return start
    margin, value = start, first
    steps, has_turned = np.maximum(abs(start) / 1024, np.ones_like(start)), signs == 0
    for _ in range(_MOST_STEPS):
        if np.all((signs == 0) | (steps <= _PRECISION * abs(margin))):
            break
        with np.errstate(over="ignore", invalid="ignore"):
            moved = margin - signs * steps
        new_value, new_signs = at(moved)
        if new_value == np.inf:
            steps = steps / 2
            continue
        turns = new_signs != signs
        has_turned |= turns
        # After the first turn, steps grow slowly, so that coupled outputs can follow each other.
        with np.errstate(over="ignore"):
            steps = steps * np.where(turns, 0.5, np.where(has_turned, 1.2, 2)).astype(start.dtype)
        margin, value, signs = moved, new_value, new_signs
    # Where the loss falls for ever, there is no best constant.
    margin = np.where(has_turned, margin, start)
    return margin if value <= first else start
