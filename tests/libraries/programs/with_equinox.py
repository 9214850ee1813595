import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import optax

TOLERANCES = {"everyday": 1e-4, "deeper": 1e-4}


def arrays(tree):
    return jax.tree.leaves(eqx.filter(tree, eqx.is_array))


def everyday():
    """Trains a small network that has convolution, batch statistics and dropout."""

    class Network(eqx.Module):
        conv: eqx.nn.Conv2d
        norm: eqx.nn.BatchNorm
        dropout: eqx.nn.Dropout
        head: eqx.nn.MLP

        def __call__(self, image, state, key):
            x, state = self.norm(self.conv(image), state)
            x = eqx.nn.MaxPool2d(2, 2)(jax.nn.relu(x)).ravel()
            return self.head(self.dropout(x, key=key)), state

    def make(keys):
        return Network(
            eqx.nn.Conv2d(1, 3, 3, use_bias=False, key=keys[0]),
            eqx.nn.BatchNorm(3, "batch", mode="batch"),
            eqx.nn.Dropout(0.2),
            eqx.nn.MLP(27, 4, 8, 1, key=keys[1]),
        )

    def predict(model, state, images, key):
        batched = jax.vmap(model, (0, None, 0), (0, None), axis_name="batch")
        return batched(images, state, jax.random.split(key, len(images)))

    @eqx.filter_jit
    def step(model, state, moments, key):
        @eqx.filter_value_and_grad(has_aux=True)
        def loss(model):
            logits, new = predict(model, state, images, key)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), new

        (value, state), gradients = loss(model)
        updates, moments = optimizer.update(gradients, moments)
        return value, eqx.apply_updates(model, updates), state, moments

    keys = jax.random.split(jax.random.key(0), 8)
    images, labels = jax.random.normal(keys[2], (12, 1, 8, 8)), jnp.arange(12) % 4
    model, state = eqx.nn.make_with_state(make)(keys)
    optimizer = optax.sgd(0.05, momentum=0.9)
    moments, losses = optimizer.init(eqx.filter(model, eqx.is_array)), []
    for key in keys[3:]:
        value, model, state, moments = step(model, state, moments, key)
        losses.append(value)
    logits, _ = eqx.filter_jit(predict)(eqx.nn.inference_mode(model), state, images, keys[0])
    return losses, arrays(model), logits


def deeper():
    """Its own primitives: loops with a condition, under grad and vmap, and runtime errors."""
    cells = eqx.filter_jit(eqx.filter_vmap(lambda key: eqx.nn.GRUCell(2, 3, key=key)))(
        jax.random.split(jax.random.key(1), 3)
    )

    def run(cell, limit, kind):
        def advance(carry):
            count, hidden, history = carry
            hidden = cell(jnp.sin(count + jnp.arange(2.0)), hidden)
            return count + 1, hidden, history.at[count].set(hidden.sum())

        _, hidden, history = eqxi.while_loop(
            lambda carry: carry[0] < limit,
            advance,
            (jnp.array(0), jnp.zeros(3), jnp.zeros(8)),
            max_steps=8,
            buffers=lambda carry: carry[2],
            kind=kind,
        )
        return jnp.sum(hidden**2) + jnp.sum(history**2)

    def ensemble(kind):
        gradient = eqx.filter_value_and_grad(lambda cell, limit: run(cell, limit, kind))
        return arrays(eqx.filter_jit(eqx.filter_vmap(gradient))(cells, jnp.array([2, 7, 4])))

    @eqx.filter_jit
    @jax.vmap
    def checked_log(x):
        return jnp.log(eqx.error_if(x, x <= 0, "x must be positive"))

    try:
        checked_log(jnp.array([1.0, -1.0]))
        was_refused = False
    except eqx.EquinoxRuntimeError as error:
        was_refused = "x must be positive" in str(error)

    @eqx.filter_jit
    def through_a_closure(scale, x):
        converted = eqx.filter_closure_convert(lambda x: jnp.tanh(scale * x + 0.5).sum(), x)
        return eqx.filter_hessian(converted)(x), arrays(eqx.filter_grad(lambda f: f(x))(converted))

    return (
        ensemble("checkpointed"),
        ensemble("bounded"),
        checked_log(jnp.array([1.0, 2.0])),
        was_refused,
        through_a_closure(jnp.array([1.0, 2.0]), jnp.array([0.3, -0.4])),
    )
