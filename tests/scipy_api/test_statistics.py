"""Distributions and statistics against JAX."""

import functools
import inspect
import pickle
import types

import ferrax as fx
import jax
import numpy as np
import pytest
import scipy.stats
from ferrax.scipy import stats
from oracle import agree, assert_same, staged, uniform, x64
from scipy_cases import find

POINTS = np.array([-3.0, -0.4, 0.3, 0.7, 1.1, 1.9, 2.6, 9.0])
COUNTS = np.array([-1.0, 0, 1, 2, 5, 9])
SHARES = np.array([0.001, 0.2, 0.5, 0.93])
PLACE = (0.2, 1.5)
PARAMETERS = {
    **dict.fromkeys(["cauchy", "expon", "gumbel_l", "gumbel_r"], PLACE),
    **dict.fromkeys(["laplace", "logistic", "norm", "uniform"], PLACE),
    **dict.fromkeys(["chi2", "gamma", "pareto", "t"], (2.5, *PLACE)),
    "beta": (2.5, 0.7, *PLACE),
    "truncnorm": (-0.5, 1.4, *PLACE),
    "gennorm": (1.5,),
    "vonmises": (2.0,),
    "wrapcauchy": (0.3,),
    "bernoulli": (0.3,),
    "betabinom": (4.0, 1.5, 2.5, 1.0),
    "binom": (6.0, 0.3, 1.0),
    "geom": (0.3, 1.0),
    "nbinom": (4.0, 0.3, 1.0),
    "poisson": (2.5, 1.0),
}
ROOT, DATA = uniform(3, 3, dtype="float64"), uniform(2, 9, dtype="float64")
COVARIANCE, TIES = ROOT @ ROOT.T + np.eye(3), np.round(uniform(6, 5, dtype="float64"))
SIMPLEX = np.array([[0.2, 0.5], [0.3, 0.1], [0.5, 0.9]])


def estimates(kde):
    wide, line = kde(DATA, "silverman", np.arange(1.0, 10)), kde(DATA[0], 0.4)
    integrals = wide.integrate_kde(kde(DATA)), wide.integrate_gaussian(DATA[:, 0], np.eye(2))
    return wide, wide(DATA + 1), line.logpdf(POINTS), line.integrate_box_1d(0.0, 1.0), integrals


OTHERS = {
    "dirichlet": lambda d: (d.logpdf(SIMPLEX, POINTS[2:5]), d.pdf(SIMPLEX[:2, 0], POINTS[2:5])),
    "gaussian_kde": estimates,
    "mode": lambda f: (
        f(TIES),
        f(TIES, None),
        f(TIES, 1, keepdims=True),
        f(np.array([1, np.nan, np.nan])),
    ),
    "multinomial": lambda d: [f(np.array([1, 0, 3]), 4, SIMPLEX[:, 0]) for f in (d.logpmf, d.pmf)],
    "multivariate_normal": lambda d: [
        d.logpdf(TIES[:, :3], ROOT[0], COVARIANCE),
        d.logpdf(ROOT[:2], ROOT[0], np.stack([COVARIANCE, 2 * COVARIANCE])),
        d.pdf(ROOT, ROOT[0], 2.0),
        d.pdf(POINTS, 0.5, 2.0),
    ],
    "rankdata": lambda f: [
        f(TIES),
        *(f(TIES, m, axis=1) for m in ("min", "max", "dense", "ordinal")),
    ],
    "sem": lambda f: (f(TIES), f(np.where(TIES > 1, np.nan, TIES), 1, nan_policy="omit")),
}


def test_every_name_has_a_case():
    assert set(stats.__all__) == {*PARAMETERS, *OTHERS}


@pytest.mark.parametrize("name", PARAMETERS)
def test_distribution(name):
    theirs = find(jax, f"stats:{name}")
    kinds = [kind for kind in getattr(stats, name).__all__ if hasattr(theirs, kind)]
    kinds = [kind for kind in kinds if kind != "entropy"]
    assert {kind for kind in dir(theirs) if kind[0] != "_"} - {"entropy"} == set(kinds)
    for kind in kinds:
        ours = list(inspect.signature(getattr(getattr(stats, name), kind)).parameters)
        expected = list(inspect.signature(getattr(theirs, kind)).parameters)
        assert ours[1 : len(expected)] == expected[1:]
    points = COUNTS if "pmf" in kinds else POINTS

    def values(library, *parameters):
        functions = {kind: find(library, f"stats:{name}.{kind}") for kind in kinds}
        return [
            f(SHARES if kind in ("ppf", "isf") else points, *parameters)
            for kind, f in functions.items()
        ]

    with x64():
        agree(
            lambda lib: staged(lib, functools.partial(values, lib))(*PARAMETERS[name]),
            tolerance=1e-9,
        )


@pytest.mark.parametrize("name", PARAMETERS)
def test_gradients_of_densities_against_differences(name):
    module, step = getattr(stats, name), 1e-6
    is_discrete = "pmf" in module.__all__
    density = module.logpmf if is_discrete else module.logpdf
    point = {"pareto": 1.8, "bernoulli": 1.0}.get(name, 3.0 if is_discrete else 1.0)
    arguments = np.array([point, *PARAMETERS[name]])
    # A count cannot move, and so neither can the `loc` of a discrete distribution.
    free = range(1, max(len(arguments) - 1, 2)) if is_discrete else range(len(arguments))
    with fx.enable_x64(True):
        for i, slope in zip(free, fx.grad(density, free)(*arguments), strict=True):
            change = step * np.eye(len(arguments))[i]
            rise = density(*arguments + change) - density(*arguments - change)
            np.testing.assert_allclose(slope, rise / (2 * step), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", OTHERS)
def test_others(name):
    with x64():
        agree(lambda lib: staged(lib, lambda: OTHERS[name](find(lib, f"stats:{name}")))())


def test_resampling_draws_the_same_points():
    def run(library):
        kde = find(library, "stats:gaussian_kde")
        return staged(library, lambda: kde(DATA).resample(library.random.key(0), (4,)))()

    agree(run)


def test_a_distribution_is_a_module_and_takes_keywords():
    from ferrax.scipy.stats.norm import logpdf

    assert isinstance(stats.norm, types.ModuleType)
    assert pickle.loads(pickle.dumps(logpdf)) is logpdf
    agree(lambda lib: find(lib, "stats:norm.logpdf")(x=np.arange(3), scale=-2))
    with pytest.raises(TypeError, match="mean"):
        logpdf(0.0, mean=1.0)


def test_the_upper_end_of_a_uniform_distribution_is_inside_it():
    agree(lambda lib, x: find(lib, "stats:uniform.pdf")(x, 0.1, 0.2), np.float32([0.1, 0.3, 0.4]))


def test_normal_quantiles_have_the_default_dtype():
    with fx.enable_x64(True):
        assert_same(stats.norm.isf(np.float32([0.25, 0.5])), scipy.stats.norm.isf([0.25, 0.5]))


def test_loc_moves_a_discrete_quantile():
    assert stats.bernoulli.ppf(np.array([0.2, 0.9]), 0.3, loc=5).tolist() == [5, 6]


def test_the_mode_of_nothing():
    agree(lambda lib, x: tuple(find(lib, "stats:mode")(x)), np.zeros((0, 2), "float32"))
