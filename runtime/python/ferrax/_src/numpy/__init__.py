"""The implementation of `ferrax.numpy`, one topic to a module."""


def _modules(*topics: str) -> tuple[str, ...]:
    return tuple(f"{__name__}.{topic}" for topic in topics)


# The methods of arrays load these in any case.
COMMON_TOPICS = _modules(
    "arithmetic", "creation", "joining", "logic", "products", "reductions", "scalar_types",
    "shaping", "transcendental", "ufuncs",
)  # fmt: skip
# These load on demand, the most used first.
RARE_TOPICS = _modules(
    "sorting", "searching", "matrices", "einsum", "selection", "editing", "nans", "mapping",
    "statistics", "padding", "grids", "signals", "sets", "histograms", "exchange", "polynomials",
    "bits", "array_api",
)  # fmt: skip
