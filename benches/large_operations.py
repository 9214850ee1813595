"""Named operations, checkpoints and refs under transformations, as workloads for versus_jax.py."""

import numpy as np
from versus_jax import workload


def normal(*shape):
    return np.random.standard_normal(shape).astype("float32")


def convolve(jax, x, kernel):
    return jax.nn.relu(jax.lax.conv(x[None], kernel, (1, 1), "SAME")[0])


@workload(target=1.5)
def mapped_conv_grad(jax, jnp):
    def loss(kernel, images):
        return jax.vmap(lambda x: convolve(jax, x, kernel).mean())(images).sum()

    return jax.grad(loss), (normal(40, 24, 5, 5) / 25, normal(50, 24, 27, 27))


@workload(target=1.5)
def per_example_conv_grad(jax, jnp):
    slope = jax.grad(lambda kernel, x: convolve(jax, x, kernel).mean())
    return jax.vmap(slope, (None, 0)), (normal(40, 24, 3, 3) / 15, normal(50, 24, 27, 27))


@workload(target=1.5, name="layer_3x3_grad", image=(8, 25, 25, 128), kernel=(3, 3, 128, 128))
@workload(target=1.5, name="layer_3x3_deep_grad", image=(1, 7, 7, 512), kernel=(3, 3, 512, 512))
@workload(target=1.5, name="first_layer_grad", image=(8, 99, 99, 3), kernel=(7, 7, 3, 64), stride=2)
@workload(target=1.5, name="depthwise_grad", image=(8, 28, 28, 192), kernel=(7, 7, 1, 192))
def layer_grad(jax, jnp, image, kernel, stride=1):
    options = {
        "dimension_numbers": ("NHWC", "HWIO", "NHWC"),
        "feature_group_count": image[3] // kernel[2],
    }

    def loss(x, w):
        return (jax.lax.conv_general_dilated(x, w, (stride, stride), "SAME", **options) ** 2).mean()

    return jax.grad(loss, (0, 1)), (normal(*image), normal(*kernel))


@workload(target=1.5)
def max_pool_grad(jax, jnp):
    def loss(x):
        pooled = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        return (pooled**2).sum()

    return jax.grad(loss), (normal(20, 55, 55, 40),)


@workload(target=1.5, name="causal_attention_grad", shape=(1, 3000, 4, 48), is_causal=True)
@workload(target=1.5, name="full_attention_grad", shape=(2, 700, 6, 48), is_causal=False)
@workload(target=1.5, name="short_attention_grad", shape=(6, 50, 4, 24), is_causal=True)
def attention_grad(jax, jnp, shape, is_causal):
    def loss(q, k, v):
        return (jax.nn.dot_product_attention(q, k, v, is_causal=is_causal) ** 2).sum()

    return jax.grad(loss, (0, 1, 2)), (normal(*shape), normal(*shape), normal(*shape))


@workload(target=1.5)
def solves_and_slogdet(jax, jnp):
    def f(a, x, y, z):
        return [jnp.linalg.solve(a, b) for b in (x, y, z)], jnp.linalg.slogdet(a)[1]

    return f, (normal(450, 450) + 60 * np.eye(450, dtype="float32"), *normal(3, 450))


@workload(target=1.5, name="checkpoint_nothing", policy="nothing_saveable")
@workload(target=1.5, name="checkpoint_dots", policy="dots_saveable")
def checkpointed_layers(jax, jnp, policy):
    policy = getattr(jax.checkpoint_policies, policy)
    layer = jax.checkpoint(lambda x, w: x + jax.nn.gelu(x @ w) @ w.T, policy=policy)

    def loss(weights, x):
        for w in weights:
            x = layer(x, w)
        return (x * x).mean()

    return jax.grad(loss), (list(normal(6, 150, 600) / 40), normal(700, 150))


@workload(target=1.5, jit=False)
def ref_write(jax, jnp):
    cache = jax.new_ref(jnp.zeros((20_000, 300)))

    @jax.jit
    def step(position, row):
        cache[position] = row
        return cache[position - 1] + cache[position]

    return step, (np.int32(77), normal(300))


@workload(target=1.5)
def ref_loop(jax, jnp):
    def running_mean(rows):
        means = jax.new_ref(rows)

        def step(i, _):
            means[i] = 0.9 * means[i - 1] + 0.1 * means[i]

        jax.lax.fori_loop(1, len(rows), step, None)
        return jax.freeze(means)

    return running_mean, (normal(5000, 70),)
