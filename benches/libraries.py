"""Time JAX's libraries on ferrax and on JAX: `python libraries.py [NAME...]`."""

import numpy as np
from harness import Targets, main, normal


def flax_transformer():
    """An AdamW step of four blocks of width 128, on 8 sequences of 64 tokens."""
    import jax.numpy as jnp
    import optax
    from flax import nnx

    yield

    class Block(nnx.Module):
        def __init__(self, rngs):
            self.norms = nnx.List([nnx.LayerNorm(128, rngs=rngs) for _ in range(2)])
            self.attention = nnx.MultiHeadAttention(4, 128, decode=False, rngs=rngs)
            self.up, self.down = nnx.Linear(128, 512, rngs=rngs), nnx.Linear(512, 128, rngs=rngs)

        def __call__(self, x, mask):
            x = x + self.attention(self.norms[0](x), mask=mask)
            return x + self.down(nnx.gelu(self.up(self.norms[1](x))))

    class Transformer(nnx.Module):
        def __init__(self, rngs):
            self.embed = nnx.Embed(256, 128, rngs=rngs)
            self.blocks = nnx.List([Block(rngs) for _ in range(4)])

        def __call__(self, tokens):
            x, mask = self.embed(tokens), nnx.make_causal_mask(tokens)
            for block in self.blocks:
                x = block(x, mask)
            return self.embed.attend(x)

    @nnx.jit
    def step(model, optimizer, tokens):
        def loss(model):
            logits = model(tokens[:, :-1])
            return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

        value, gradients = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        return value

    model = Transformer(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adamw(1e-3), wrt=nnx.Param)
    tokens = jnp.asarray(np.random.default_rng(0).integers(256, size=(8, 65)), "int32")
    yield lambda: step(model, optimizer, tokens)


def equinox_cnn():
    """An Adam step of two convolutions with pooling and two dense layers, on 64 images of 28²."""
    import equinox as eqx
    import jax
    import optax

    yield
    keys = jax.random.split(jax.random.key(0), 4)
    relu, pool = eqx.nn.Lambda(jax.nn.relu), eqx.nn.MaxPool2d(2, 2)
    layers = [
        *(eqx.nn.Conv2d(1, 16, 3, key=keys[0]), relu, pool),
        *(eqx.nn.Conv2d(16, 32, 3, key=keys[1]), relu, pool, eqx.nn.Lambda(jax.numpy.ravel)),
        *(eqx.nn.Linear(800, 128, key=keys[2]), relu, eqx.nn.Linear(128, 10, key=keys[3])),
    ]
    model, optimizer = eqx.nn.Sequential(layers), optax.adam(1e-3)
    state = optimizer.init(eqx.filter(model, eqx.is_array))

    @eqx.filter_jit
    def step(model, state, images, labels):
        def loss(model):
            logits = jax.vmap(model)(images)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        value, gradients = eqx.filter_value_and_grad(loss)(model)
        updates, state = optimizer.update(gradients, state)
        return value, eqx.apply_updates(model, updates), state

    images, labels = jax.numpy.asarray(normal(64, 1, 28, 28)), jax.numpy.arange(64) % 10
    yield lambda: step(model, state, images, labels)[0]


def diffrax_gradient():
    """The gradient of a Lotka-Volterra fit at 50 times, through adaptive steps."""
    import diffrax
    import jax
    import jax.numpy as jnp

    yield

    def field(t, y, p):
        return jnp.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]])

    def loss(p):
        solution = diffrax.diffeqsolve(
            *(diffrax.ODETerm(field), diffrax.Tsit5(), 0.0, 10.0, 0.1, jnp.ones(2), p),
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 10, 50)),
            stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-6),
        )
        return jnp.mean((solution.ys - 2) ** 2)

    gradient, p = jax.jit(jax.grad(loss)), jnp.array([1.5, 1.0, 3.0, 1.0])
    yield lambda: gradient(p)


def numpyro_nuts():
    """500 warm-up steps and 1,000 samples of a logistic regression with 500 rows of 10 features."""
    import jax
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    yield

    def model(x, y):
        scale = numpyro.sample("scale", dist.HalfNormal(1.0))
        weights = numpyro.sample("weights", dist.Normal(0.0, scale).expand([10]).to_event(1))
        numpyro.sample("y", dist.Bernoulli(logits=x @ weights), obs=y)

    x = normal(500, 10)
    y = (x @ normal(10) + 2 * normal(500) > 0).astype("int32")
    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False)

    def run():
        mcmc.run(jax.random.key(0), x, y)
        return mcmc.get_samples()["weights"].mean(0)

    yield run


# With the share of its norm by which a result may differ. Rounding moves the steps of an adaptive
# solver, and sends a chain elsewhere.
WORKLOADS = {flax_transformer: 2e-4, equinox_cnn: 2e-4, diffrax_gradient: 2e-3, numpyro_nuts: 3e-2}

if __name__ == "__main__":
    main(WORKLOADS, Targets(first_mean=10))
