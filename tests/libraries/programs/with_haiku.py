"""Haiku: a small network with state, and its own forms of control flow and transformations."""

import haiku as hk
import jax
import jax.numpy as jnp
import optax

TOLERANCES = {"everyday": 1e-4, "deeper": 1e-4}


def everyday():
    @hk.transform_with_state
    def network(images, is_training):
        x = hk.Conv2D(4, 3, with_bias=False)(images)
        x = hk.BatchNorm(True, True, 0.9)(x, is_training)
        x = hk.Flatten()(hk.max_pool(jax.nn.relu(x), 2, 2, "VALID", channel_axis=-1))
        if is_training:
            x = hk.dropout(hk.next_rng_key(), 0.25, x)
        return hk.nets.MLP([8, 3])(x)

    optimizer = optax.sgd(0.05, momentum=0.9)

    @jax.jit
    def train(key):
        images, labels = jax.random.normal(key, (6, 4, 4, 2)), jnp.arange(6) % 3
        params, state = network.init(key, images, True)

        def loss(params, state, key):
            logits, state = network.apply(params, state, key, images, True)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), state

        def step(carry, key):
            params, state, moments = carry
            (value, state), grads = jax.value_and_grad(loss, has_aux=True)(params, state, key)
            updates, moments = optimizer.update(grads, moments)
            return (optax.apply_updates(params, updates), state, moments), value

        start = params, state, optimizer.init(params)
        (params, state, _), losses = jax.lax.scan(step, start, jax.random.split(key, 4))
        return params, state, losses, network.apply(params, state, None, images, False)[0]

    return train(jax.random.PRNGKey(0))


def deeper():
    def block(x):
        # The gradient of a bias of the keys would be nothing but rounding errors.
        scaling = hk.initializers.VarianceScaling()
        attention = hk.MultiHeadAttention(2, 2, w_init=scaling, with_bias=False)
        return hk.LayerNorm(-1, True, True)(x + attention(x, x, x))

    def count(x):
        calls = hk.get_state("calls", (), jnp.int32, jnp.zeros)
        hk.set_state("calls", calls + 1)
        return jnp.tanh(x)

    @hk.transform_with_state
    def network(tokens):
        x = hk.experimental.layer_stack(2)(block)(hk.Embed(5, 4)(tokens))
        core = hk.LSTM(4)
        x, _ = hk.dynamic_unroll(core, x, core.initial_state(None))
        x = hk.remat(count)(x)
        x = hk.cond(x.sum() > 0, count, lambda x: count(-x), x)
        noisy = hk.vmap(lambda x: hk.dropout(hk.next_rng_key(), 0.5, x), split_rng=True)
        return jnp.sum(noisy(x) ** 2)

    tokens, key = jnp.array([1, 4, 0]), jax.random.PRNGKey(1)

    @jax.jit
    def run():
        params, state = network.init(key, tokens)
        return jax.value_and_grad(network.apply, has_aux=True)(params, state, key, tokens)

    calls = hk.experimental.eval_summary(network)(tokens)
    return run(), jnp.array([len(calls)])
