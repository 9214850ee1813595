"""Time neural networks beside JAX and PyTorch: `python networks.py [NAME...] --torch PYTHON`.

`networks_torch.py` has each one's twin, with the same weights and inputs.
"""

import math
from functools import partial

import network_data as data
from harness import Targets, main
from network_data import integers, noise

# Flax keeps apart what PyTorch joins: the projections of attention, and the gates of an LSTM.
SEEDS = {"key": 1, "value": 2, "if": 1, "ig": 2, "io": 3, "hi": 4, "hf": 5, "hg": 6, "ho": 7}


def flax_weights(tree):
    import jax

    def weight(path, leaf):
        *_, layer, name = ["", *(key.key for key in path if hasattr(key, "key"))]
        if name in ("bias", "mean"):
            values = data.bias(leaf.size)
        elif name in ("scale", "var"):
            values = data.scale(leaf.size)
        else:
            inputs = leaf.shape[0] if layer in ("query", *SEEDS) else math.prod(leaf.shape[:-1])
            values = data.matrix(inputs, leaf.size // inputs, SEEDS.get(layer, 0))
        return jax.numpy.asarray(values.reshape(leaf.shape))

    return jax.tree.map_with_path(weight, tree)


def linen_variables(model, x):
    import jax

    return flax_weights(jax.eval_shape(model.init, jax.random.key(0), x))


def equinox_weights(build):
    import equinox as eqx
    import jax
    import numpy as np

    def weight(path, leaf):
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            return leaf
        if path[-1].name == "bias":
            values = data.bias(leaf.size)
        elif leaf.ndim == 1:
            values = data.scale(leaf.size)
        else:
            outputs, inputs, *window = leaf.shape
            values = data.matrix(leaf.size // outputs, outputs).reshape(*window, inputs, outputs)
            values = np.ascontiguousarray(np.moveaxis(values, (-1, -2), (0, 1)))
        return jax.numpy.asarray(values.reshape(leaf.shape))

    return jax.tree.map_with_path(weight, eqx.filter_eval_shape(build, jax.random.key(0)))


def trainer(step, *state):
    """Calls `step`, which returns a loss and the next state."""

    def call():
        nonlocal state
        loss, *state = step(*state)
        return loss

    return call


def gpt_step():
    """An AdamW step of four blocks of width 192, on 9 sequences of 127 tokens. Flax NNX."""
    import jax.numpy as jnp
    import optax
    from flax import nnx

    yield

    class Block(nnx.Module):
        def __init__(self, rngs):
            self.norm1, self.norm2 = nnx.LayerNorm(192, rngs=rngs), nnx.LayerNorm(192, rngs=rngs)
            self.attention = nnx.MultiHeadAttention(6, 192, decode=False, rngs=rngs)
            self.up, self.down = nnx.Linear(192, 768, rngs=rngs), nnx.Linear(768, 192, rngs=rngs)

        def __call__(self, x, mask):
            x = x + self.attention(self.norm1(x), mask=mask)
            return x + self.down(nnx.gelu(self.up(self.norm2(x))))

    class GPT(nnx.Module):
        def __init__(self, rngs):
            self.words = nnx.Embed(2003, 192, rngs=rngs)
            self.places = nnx.Embed(127, 192, rngs=rngs)
            self.blocks = nnx.List([Block(rngs) for _ in range(4)])
            self.norm, self.head = nnx.LayerNorm(192, rngs=rngs), nnx.Linear(192, 2003, rngs=rngs)

        def __call__(self, tokens):
            x = self.words(tokens) + self.places(jnp.arange(tokens.shape[1]))
            mask = nnx.make_causal_mask(tokens)
            for block in self.blocks:
                x = block(x, mask)
            return self.head(self.norm(x))

    @nnx.jit
    def step(model, optimizer, tokens):
        def loss(model):
            logits = model(tokens[:, :-1])
            return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

        value, gradients = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        return value

    model = GPT(nnx.Rngs(0))
    nnx.update(model, flax_weights(nnx.state(model)))
    optimizer = nnx.Optimizer(model, optax.adamw(3e-4, weight_decay=0.01), wrt=nnx.Param)
    tokens = jnp.asarray(integers(2003, 9, 128))
    yield lambda: step(model, optimizer, tokens)


def vit_forward():
    """Six blocks of width 192 on the 197 tokens of each of 7 images. Flax Linen."""
    import flax.linen as nn
    import jax
    import jax.numpy as jnp

    yield

    class ViT(nn.Module):
        @nn.compact
        def __call__(self, images):
            x = nn.Conv(192, (16, 16), 16, "VALID")(images).reshape(len(images), -1, 192)
            token = self.param("token", nn.initializers.zeros, (1, 1, 192))
            x = jnp.concatenate([jnp.tile(token, (len(x), 1, 1)), x], axis=1)
            x = x + self.param("places", nn.initializers.zeros, (1, 197, 192))
            for _ in range(6):
                x = x + nn.MultiHeadDotProductAttention(3)(nn.LayerNorm()(x))
                hidden = nn.gelu(nn.Dense(768)(nn.LayerNorm()(x)), approximate=False)
                x = x + nn.Dense(192)(hidden)
            return nn.Dense(1000)(nn.LayerNorm()(x)[:, 0])

    images = jnp.asarray(noise(7, 224, 224, 3))
    yield partial(jax.jit(ViT().apply), linen_variables(ViT(), images), images)


def causal_attention():
    """Four heads of 64 features at 3,000 tokens, with the gradients of all three operands."""
    import jax
    import jax.numpy as jnp

    yield

    def loss(q, k, v):
        return jnp.sum(jax.nn.dot_product_attention(q, k, v, is_causal=True) ** 2)

    operands = [jnp.asarray(noise(1, 3000, 4, 64, seed=seed)) for seed in range(3)]
    yield partial(jax.jit(jax.grad(loss, (0, 1, 2))), *operands)


def conv_norm(x, features, size, stride=1, groups=1, train=False):
    import flax.linen as nn

    options = {"padding": size // 2, "feature_group_count": groups, "use_bias": False}
    x = nn.Conv(features, (size, size), stride, **options)(x)
    return nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)


def residual_blocks(x, blocks, train):
    import flax.linen as nn

    for features, stride in blocks:
        y = nn.relu(conv_norm(x, features, 3, stride, train=train))
        y = conv_norm(y, features, 3, train=train)
        x = nn.relu(y + (x if stride == 1 else conv_norm(x, features, 1, stride, train=train)))
    return x


def resnet_forward():
    """ResNet-18 on 5 images of 200². Flax Linen."""
    import flax.linen as nn
    import jax

    yield

    class ResNet(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.max_pool(nn.relu(conv_norm(x, 64, 7, 2)), (3, 3), (2, 2), ((1, 1), (1, 1)))
            return nn.Dense(1000)(residual_blocks(x, data.RESNET_18, False).mean((1, 2)))

    images = jax.numpy.asarray(noise(5, 200, 200, 3))
    yield partial(jax.jit(ResNet().apply), linen_variables(ResNet(), images), images)


def resnet_step():
    """A step of SGD with momentum, of 14 layers with batch norm, on 50 images of 32². Linen."""
    import flax.linen as nn
    import jax
    import optax

    yield

    class ResNet(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.relu(conv_norm(x, 24, 3, train=True))
            return nn.Dense(10)(residual_blocks(x, data.SMALL_RESNET, True).mean((1, 2)))

    @jax.jit
    def step(params, stats, state, images, labels):
        def loss(params):
            variables = {"params": params, "batch_stats": stats}
            logits, new = ResNet().apply(variables, images, mutable="batch_stats")
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), new

        (value, new), gradients = jax.value_and_grad(loss, has_aux=True)(params)
        updates, state = optimizer.update(gradients, state)
        return value, optax.apply_updates(params, updates), new["batch_stats"], state

    images, labels = map(jax.numpy.asarray, (noise(50, 32, 32, 3), integers(10, 50)))
    variables, optimizer = linen_variables(ResNet(), images), optax.sgd(0.01, momentum=0.9)
    state = (variables["params"], variables.pop("batch_stats"), optimizer.init(variables["params"]))
    yield trainer(partial(step, images=images, labels=labels), *state)


def mobilenet_forward():
    """Nine inverted residual blocks, as in MobileNetV2, on 11 images of 180². Flax Linen."""
    import flax.linen as nn
    import jax

    yield

    class MobileNet(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.relu6(conv_norm(x, 16, 3, 2))
            for features, stride in data.MOBILENET:
                wide = 6 * x.shape[-1]
                y = nn.relu6(conv_norm(nn.relu6(conv_norm(x, wide, 1)), wide, 3, stride, wide))
                y = conv_norm(y, features, 1)
                x = x + y if x.shape == y.shape else y
            return nn.Dense(1000)(nn.relu6(conv_norm(x, 1280, 1)).mean((1, 2)))

    images = jax.numpy.asarray(noise(11, 180, 180, 3))
    yield partial(jax.jit(MobileNet().apply), linen_variables(MobileNet(), images), images)


def unet_forward():
    """Three levels with group norm and SiLU, on 3 images of 92 by 116, channels first. Equinox."""
    import equinox as eqx
    import jax
    import jax.numpy as jnp

    yield

    def block(inputs, outputs, key):
        layers = []
        for size in (inputs, outputs):
            conv = eqx.nn.Conv2d(size, outputs, 3, padding=1, key=key)
            layers += [conv, eqx.nn.GroupNorm(8, outputs), eqx.nn.Lambda(jax.nn.silu)]
        return eqx.nn.Sequential(layers)

    class UNet(eqx.Module):
        down: list
        up: list
        head: eqx.nn.Conv2d

        def __init__(self, key):
            self.down = [block(3, 32, key), block(32, 64, key), block(64, 128, key)]
            self.up = [block(192, 64, key), block(96, 32, key)]
            self.head = eqx.nn.Conv2d(32, 3, 1, key=key)

        def __call__(self, x):
            x, skipped = self.down[0](x), []
            for layer in self.down[1:]:
                skipped.append(x)
                x = layer(eqx.nn.MaxPool2d(2, 2)(x))
            for layer in self.up:
                x = jax.image.resize(x, (len(x), *skipped[-1].shape[1:]), "nearest")
                x = layer(jnp.concatenate([x, skipped.pop()]))
            return self.head(x)

    forward = eqx.filter_jit(lambda model, images: jax.vmap(model)(images))
    yield partial(forward, equinox_weights(UNet), jnp.asarray(noise(3, 3, 92, 116)))


def lstm_step():
    """An Adam step of two layers of 250 units, on 30 sequences of 70 characters. Flax Linen."""
    import flax.linen as nn
    import jax
    import optax

    yield

    class Model(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            x = nn.Embed(97, 100)(tokens)
            for _ in range(2):
                x = nn.RNN(nn.OptimizedLSTMCell(250))(x)
            return nn.Dense(97)(x)

    @jax.jit
    def step(params, state, tokens):
        def loss(params):
            logits = Model().apply(params, tokens[:, :-1])
            return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

        value, gradients = jax.value_and_grad(loss)(params)
        updates, state = optimizer.update(gradients, state)
        return value, optax.apply_updates(params, updates), state

    tokens, optimizer = jax.numpy.asarray(integers(97, 30, 71)), optax.adam(1e-3)
    params = linen_variables(Model(), tokens)
    yield trainer(partial(step, tokens=tokens), params, optimizer.init(params))


def vae_step():
    """An Adam step of six dense layers of up to 784 by 1,000, on 300 examples. Equinox."""
    import equinox as eqx
    import jax
    import jax.numpy as jnp
    import optax

    yield

    def build(key):
        return eqx.nn.MLP(784, 100, 1000, 2, key=key), eqx.nn.MLP(50, 784, 1000, 2, key=key)

    def example_loss(model, x, draw):
        mean, log_variance = jnp.split(model[0](x), 2)
        logits = model[1](mean + jnp.exp(log_variance / 2) * draw)
        divergence = jnp.sum(jnp.exp(log_variance) + mean**2 - 1 - log_variance) / 2
        return optax.sigmoid_binary_cross_entropy(logits, x).sum() + divergence

    @eqx.filter_jit
    def step(model, state, x, draws):
        def loss(model):
            return jax.vmap(partial(example_loss, model))(x, draws).mean()

        value, gradients = eqx.filter_value_and_grad(loss)(model)
        updates, state = optimizer.update(gradients, state)
        return value, eqx.apply_updates(model, updates), state

    model, optimizer = equinox_weights(build), optax.adam(1e-4)
    x, draws = jnp.asarray(noise(300, 784) > 0.5, "float32"), jnp.asarray(noise(300, 50))
    state = optimizer.init(eqx.filter(model, eqx.is_array))
    yield trainer(partial(step, x=x, draws=draws), model, state)


def decode_bfloat16():
    """20 tokens, one a call, through a Llama's layers with a cache of 300 keys. Plain JAX."""
    import jax
    import jax.numpy as jnp
    import ml_dtypes

    yield
    cosines, sines = map(jnp.asarray, data.rotations(300, 64))

    def norm(x, scale):
        wide = x.astype("float32")
        return (wide * jax.lax.rsqrt(jnp.mean(wide**2) + 1e-6)).astype(x.dtype) * scale

    def rotate(x, at):
        (a, b), cos, sin = jnp.split(x, 2, axis=-1), cosines[at], sines[at]
        return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1).astype(x.dtype)

    @partial(jax.jit, donate_argnames="cache")
    def decode(weights, cache, token, at):
        x, written = weights["embed"][token], []
        for layer, (keys, values) in zip(weights["layers"], cache, strict=True):
            q, k, v = (norm(x, layer["norm1"]) @ layer["qkv"]).reshape(3, 9, 64)
            keys, values = keys.at[:, at].set(rotate(k, at)), values.at[:, at].set(v)
            scores = jnp.einsum("hd,htd->ht", rotate(q, at), keys).astype("float32") / 8
            shares = jax.nn.softmax(jnp.where(jnp.arange(300) <= at, scores, -jnp.inf))
            x += jnp.einsum("ht,htd->hd", shares.astype(x.dtype), values).ravel() @ layer["out"]
            gate, up = jnp.split(norm(x, layer["norm2"]) @ layer["up"], 2)
            x += (jax.nn.silu(gate) * up) @ layer["down"]
            written.append((keys, values))
        return (weights["embed"] @ x).astype("float32"), written

    def narrow(x):
        return jnp.asarray(x.astype(ml_dtypes.bfloat16, order="C"))

    weights, tokens = data.decoder_weights(narrow), integers(8003, 20).tolist()
    cache = [tuple(narrow(noise(9, 300, 64, seed=seed)) for seed in (0, 1)) for _ in range(6)]

    def call():
        nonlocal cache
        for at, token in enumerate(tokens, 270):
            logits, cache = decode(weights, cache, token, at)
        return logits

    yield call


WORKLOADS = {
    gpt_step: 2e-4,
    vit_forward: 2e-4,
    causal_attention: 2e-4,
    resnet_forward: 2e-4,
    resnet_step: 2e-4,
    mobilenet_forward: 2e-4,
    unet_forward: 2e-4,
    lstm_step: 2e-4,
    vae_step: 2e-4,
    decode_bfloat16: 4e-2,  # each library rounds to eight bits in other places
}

if __name__ == "__main__":
    main(WORKLOADS, Targets(each=1, mean=1.3, memory=True), twins="networks_torch")
