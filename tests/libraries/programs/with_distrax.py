"""Distrax: fitting distributions and flows, and bijectors that are inverted from their jaxprs."""

import distrax
import jax
import jax.numpy as jnp

TOLERANCES = {"everyday": 1e-5, "deeper": 1e-5}


def everyday():
    def model(params):
        parts = distrax.MultivariateNormalDiag(params["means"], jnp.exp(params["log_scales"]))
        return distrax.MixtureSameFamily(distrax.Categorical(logits=params["logits"]), parts)

    @jax.jit
    def fit(key):
        truth = distrax.MultivariateNormalTri(jnp.ones(2), jnp.array([[1.0, 0.0], [0.5, 0.7]]))
        data, log_probs = truth.sample_and_log_prob(seed=key, sample_shape=32)

        def step(params, _):
            loss, grads = jax.value_and_grad(lambda p: -model(p).log_prob(data).mean())(params)
            return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads), loss

        start = {"means": jnp.eye(2), "log_scales": jnp.zeros((2, 2)), "logits": jnp.zeros(2)}
        params, losses = jax.lax.scan(step, start, length=10)
        policy = distrax.Categorical(logits=params["means"])
        squashed = distrax.Transformed(distrax.Normal(params["logits"], 0.5), distrax.Tanh())
        return {
            "data": (data, log_probs),
            "fitted": (params, losses),
            "actions": (policy.sample(seed=key, sample_shape=4), policy.entropy()),
            "squashed": squashed.sample_and_log_prob(seed=key),
            "divergence": truth.kl_divergence(distrax.MultivariateNormalDiag(jnp.zeros(2))),
        }

    return fit(jax.random.key(0))


def deeper():
    functions = [
        lambda x: 3.0 * x - 1.5,
        lambda x: 2.0 / (1.0 + jnp.exp(-x)),
        lambda x: jnp.log1p(jnp.sqrt(x) ** 3),
        lambda x: jnp.sinh(jnp.expm1(x)),
        jax.jit(lambda x: 0.5 * jax.lax.erf(x)),
    ]
    bijectors = [distrax.Lambda(function) for function in functions]

    def flow(weights):
        def spline(params):
            return distrax.RationalQuadraticSpline(params, range_min=-3.0, range_max=3.0)

        def conditioner(x):
            return jnp.tanh(x @ weights).reshape(*x.shape, 7)

        coupling = distrax.MaskedCoupling(jnp.array([True, False]), conditioner, spline)
        base = distrax.Independent(distrax.Normal(jnp.zeros(2), 1.0), 1)
        return distrax.Transformed(base, distrax.Chain([distrax.Block(bijectors[0], 1), coupling]))

    @jax.jit
    def run(key):
        x = jnp.linspace(0.2, 0.9, 4)
        weights = jax.random.normal(key, (2, 14))
        draws = flow(weights).sample(seed=key, sample_shape=5)
        chain = distrax.HMM(
            init_dist=distrax.Categorical(probs=jnp.array([0.6, 0.4])),
            trans_dist=distrax.Categorical(probs=jnp.array([[0.9, 0.1], [0.3, 0.7]])),
            obs_dist=distrax.Normal(jnp.array([0.0, 1.0]), 0.5),
        )
        return {
            "inverses": [b.inverse_and_log_det(b.forward(x)) for b in bijectors],
            "flow": (draws, jax.grad(lambda w: flow(w).log_prob(draws).sum())(weights)),
            "states": chain.forward_backward(x),
        }

    return run(jax.random.key(1)), [jnp.array(b.is_constant_jacobian) for b in bijectors]
