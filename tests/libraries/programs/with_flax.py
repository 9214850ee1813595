"""Training and running models with flax, in both of its APIs."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from flax import nnx, serialization
from flax.training import train_state

TOLERANCES = {"everyday": 2e-5, "deeper": 2e-5}


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


IMAGES, LABELS = normal(0, 8, 6, 6, 1), np.arange(8) % 3
SEQUENCES = normal(1, 2, 4, 4)


def cross_entropy(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


class ConvNet(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(1, 4, (3, 3), use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(4, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.25, rngs=rngs)
        self.head = nnx.Linear(36, 3, rngs=rngs)

    def __call__(self, x):
        x = nnx.avg_pool(nnx.relu(self.norm(self.conv(x))), (2, 2), (2, 2))
        return self.head(self.dropout(x.reshape(len(x), -1)))


def nnx_classifier():
    model = nnx.jit(lambda: ConvNet(nnx.Rngs(0)))()
    optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
    metrics = nnx.MultiMetric(accuracy=nnx.metrics.Accuracy(), loss=nnx.metrics.Average("loss"))

    @nnx.jit
    def step(model, optimizer, metrics, images, labels):
        def loss_of(model):
            logits = model(images)
            return cross_entropy(logits, labels), logits

        (loss, logits), grads = nnx.value_and_grad(loss_of, has_aux=True)(model)
        optimizer.update(model, grads)
        metrics.update(loss=loss, logits=logits, labels=labels)
        return loss

    losses = [step(model, optimizer, metrics, IMAGES, LABELS) for _ in range(3)]
    model.eval()
    graph, state = nnx.split(model)
    logits = jax.jit(lambda state: nnx.merge(graph, state)(IMAGES))(state)
    return losses, metrics.compute(), logits, nnx.to_pure_dict(state)


class Cell(nn.Module):
    @nn.compact
    def __call__(self, carry, x):
        carry = jnp.tanh(nn.Dense(4)(carry) + x)
        return carry, carry


class Tagger(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train)(nn.Dense(4, use_bias=False)(x))
        x = nn.Dropout(0.25, deterministic=not train)(nn.gelu(x))
        options = {"variable_broadcast": "params", "split_rngs": {"params": False}}
        last, _ = nn.scan(Cell, in_axes=1, out_axes=1, **options)()(jnp.zeros_like(x[:, 0]), x)
        return nn.Dense(3)(last)


class State(train_state.TrainState):
    batch_stats: dict


def linen_classifier():
    model = Tagger()
    variables = jax.jit(model.init, static_argnums=2)(jax.random.key(0), SEQUENCES, False)
    state = State.create(apply_fn=model.apply, tx=optax.adamw(1e-2, eps=1e-3), **variables)

    @jax.jit
    def step(state, key):
        def loss_of(params):
            variables = {"params": params, "batch_stats": state.batch_stats}
            options = {"rngs": {"dropout": jax.random.fold_in(key, state.step)}}
            logits, changed = state.apply_fn(
                variables, SEQUENCES, True, mutable=["batch_stats"], **options
            )
            return cross_entropy(logits, LABELS[:2]), changed

        (loss, changed), grads = jax.value_and_grad(loss_of, has_aux=True)(state.params)
        return state.apply_gradients(grads=grads, **changed), loss

    losses = []
    for _ in range(3):
        state, loss = step(state, jax.random.key(1))
        losses.append(loss)
    restored = serialization.from_bytes(state, serialization.to_bytes(state))
    return losses, restored.params, restored.batch_stats, restored.step


def everyday():
    return {"nnx": nnx_classifier(), "linen": linen_classifier()}


@jax.jit
def nnx_decoding():
    """A token at a time, from the cache, beside the whole sequence under a causal mask."""
    attention = nnx.MultiHeadAttention(2, 4, decode=False, rngs=nnx.Rngs(0))
    whole = attention(SEQUENCES, mask=nnx.make_causal_mask(SEQUENCES[..., 0]))
    attention.init_cache(SEQUENCES.shape)

    @nnx.scan(in_axes=(nnx.Carry, 1), out_axes=(nnx.Carry, 1))
    def step(attention, token):
        return attention, attention(token[:, None], decode=True)[:, 0]

    return whole, step(attention, SEQUENCES)[1], attention.cache_index[...]


@jax.jit
def nnx_layers():
    """Stacked layers under scan and remat, a recurrent layer, and a gradient of one's own."""

    @nnx.split_rngs(splits=3)
    @nnx.vmap
    def stacked(rngs):
        return nnx.Linear(4, 4, rngs=rngs)

    @nnx.scan(in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
    @nnx.remat
    def through(x, layer):
        return x + jnp.tanh(layer(x))

    @nnx.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g[1], -0.1, 0.1),))
    rngs = nnx.Rngs(1)
    layers, rnn = stacked(rngs), nnx.RNN(nnx.GRUCell(4, 3, rngs=rngs), rngs=False)

    def loss_of(layers, rnn):
        features = clipped(through(SEQUENCES, layers))
        return (rnn(features, initial_carry=jnp.zeros((2, 3))) ** 2).sum()

    loss, grads = nnx.value_and_grad(loss_of, argnums=(0, 1))(layers, rnn)
    return loss, [nnx.to_pure_dict(grad) for grad in grads]


def nnx_refs():
    """Variables that hold refs are updated in place by a plain jit."""
    norm = nnx.with_vars(nnx.BatchNorm(4, momentum=0.5, rngs=nnx.Rngs(0)), ref=True)
    step = jax.jit(lambda norm, x: norm(x))
    return [step(norm, SEQUENCES + shift) for shift in (0, 1)], norm.mean[...], norm.var[...]


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        x = x + nn.MultiHeadDotProductAttention(2, use_bias=False)(nn.LayerNorm()(x))
        self.sow("intermediates", "size", jnp.abs(x).mean())
        return x, None


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x):
        axes = {"params": 0, "intermediates": 0}
        blocks = nn.scan(nn.remat(Block), variable_axes=axes, split_rngs={"params": True}, length=2)
        x, _ = blocks(name="blocks")(x, None)
        rnn = nn.RNN(nn.SimpleCell(3, recurrent_kernel_init=nn.initializers.normal(0.5)))
        return rnn(x, seq_lengths=jnp.array([4, 2]), return_carry=True)[0]


@jax.jit
def linen_layers():
    params = Encoder().init(jax.random.key(0), SEQUENCES)["params"]

    def loss_of(params):
        carry, sown = Encoder().apply({"params": params}, SEQUENCES, mutable="intermediates")
        return (carry**2).sum(), sown

    return jax.value_and_grad(loss_of, has_aux=True)(params)


def summaries():
    """Parameters and floating-point operations, as the tables count them."""
    tabulate = functools.partial(nn.tabulate, compute_flops=True, console_kwargs={"width": 200})
    tables = [
        tabulate(nn.Dense(5), jax.random.key(0))(SEQUENCES),
        nnx.tabulate(nnx.Conv(1, 4, (3, 3), rngs=nnx.Rngs(0)), IMAGES, compute_flops=True),
    ]
    plain = [re.sub(r"\x1b\[[\d;]*m", "", table) for table in tables]
    return [np.array(re.findall(r"\d+", table), "int32") for table in plain]


def deeper():
    parts = (nnx_decoding, nnx_layers, nnx_refs, linen_layers, summaries)
    return {part.__name__: part() for part in parts}
