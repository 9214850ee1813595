"""Optimal transport with ott-jax."""

import jax
import numpy as np
from ott.geometry import pointcloud
from ott.problems.linear import linear_problem
from ott.problems.quadratic import quadratic_problem
from ott.solvers import linear
from ott.solvers.linear import sinkhorn, sinkhorn_lr
from ott.solvers.quadratic import gromov_wasserstein

TOLERANCES = {"everyday": 1e-4, "deeper": 1e-11}

X, Y = (np.random.default_rng(n).uniform(size=(n, 2)).astype("float32") for n in (7, 9))


def everyday():
    """Sinkhorn, with the gradient of its cost, and an implicit one of its plan."""

    def solve(x):
        out = linear.solve(pointcloud.PointCloud(x, Y, epsilon=0.1))
        return out.reg_ot_cost + (out.matrix**2).sum(), (out.matrix, out.n_iters, out.converged)

    return jax.jit(jax.value_and_grad(solve, has_aux=True))(X)


@jax.enable_x64(True)
@jax.jit
def deeper():
    """A plan of low rank, and Gromov-Wasserstein. Their descents amplify float32's rounding."""
    x, y = X.astype("float64"), Y.astype("float64")
    problem = linear_problem.LinearProblem(pointcloud.PointCloud(x, y))
    low_rank = sinkhorn_lr.LRSinkhorn(rank=2, max_iterations=20)(problem)
    inner = sinkhorn.Sinkhorn(max_iterations=50)
    solver = gromov_wasserstein.GromovWasserstein(inner, epsilon=0.1, max_iterations=5)
    shapes = quadratic_problem.QuadraticProblem(pointcloud.PointCloud(x), pointcloud.PointCloud(y))
    return low_rank.matrix, solver(shapes).matrix
