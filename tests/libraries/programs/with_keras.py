"""Keras 3, on its JAX backend."""

import jax
import keras
import numpy as np
from keras import layers, ops

TOLERANCES = {"everyday": 1e-4, "deeper": 1e-4, "mixed_precision": 2e-2}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def everyday():
    """A convolutional classifier: fit, evaluate, predict, save and load."""
    keras.utils.set_random_seed(0)
    images, labels = normal(32, 8, 8, 1), np.arange(32) % 3
    scaling = layers.Normalization()
    scaling.adapt(images)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            scaling,
            layers.Conv2D(4, 3, use_bias=False),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dropout(0.25),
            layers.Dense(3, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    callbacks = [
        keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 / (epoch + 1)),
    ]
    fitted = model.fit(
        images, labels, 8, epochs=2, validation_split=0.25, callbacks=callbacks, verbose=0
    )
    model.summary()
    model.save("model.keras")
    loaded = keras.models.load_model("model.keras")
    return {
        "history": fitted.history,
        "weights": model.get_weights(),
        "scores": model.evaluate(images, labels, 8, verbose=0),
        "predictions": loaded.predict(images, 8, verbose=0),
    }


class Positions(layers.Layer):
    """It does not give its shape, so Keras traces it with symbolic sizes."""

    def build(self, shape):
        self.table = self.add_weight((16, shape[-1]))

    def call(self, x):
        return x + ops.take(self.table, ops.arange(ops.shape(x)[1]), axis=0)


class Clipped(keras.Model):
    """A subclass with a training step of its own."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, x):
        return self.inner(x)

    def train_step(self, state, data):
        weights, others, moments, metrics = state
        x, y = data

        def loss_of(weights):
            predicted, changed = self.stateless_call(weights, others, x)
            return ops.mean(keras.losses.huber(y, predicted)), changed

        (loss, others), grads = jax.value_and_grad(loss_of, has_aux=True)(weights)
        grads = [ops.clip(grad, -0.1, 0.1) for grad in grads]
        weights, moments = self.optimizer.stateless_apply(moments, grads, weights)
        return {"loss": loss}, (weights, others, moments, metrics)


def deeper():
    """A functional model over padded sequences of any length, trained by a custom step."""
    keras.utils.set_random_seed(1)
    tokens = np.random.default_rng(0).integers(1, 9, (8, 5)) * (np.arange(5) < 4)
    given = keras.Input((None,), dtype="int32")
    x = layers.Embedding(9, 4, mask_zero=True)(given)
    states = [layers.LSTM(4)(x), layers.GRU(4, go_backwards=True)(x)]
    x = Positions()(layers.Embedding(9, 4)(given))
    # The gradient of a bias on the keys would be nothing but rounding.
    attention = layers.MultiHeadAttention(2, 2, use_bias=False)
    x = layers.LayerNormalization()(x + attention(x, x, use_causal_mask=True))
    joined = layers.Concatenate()([*states, layers.GlobalAveragePooling1D()(x)])
    model = Clipped(keras.Model(given, layers.Dense(1)(joined)))
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9))
    fitted = model.fit(tokens, normal(8, 1), 4, epochs=2, verbose=0)
    return {
        "shape": [size or -1 for size in x.shape],
        "history": fitted.history,
        "weights": model.get_weights(),
    }


def mixed_precision():
    keras.utils.set_random_seed(2)
    keras.config.set_dtype_policy("mixed_bfloat16")
    model = keras.Sequential([keras.Input((4,)), layers.Dense(8, "tanh"), layers.Dense(1)])
    keras.config.set_dtype_policy("float32")
    model.compile(keras.optimizers.SGD(0.05), "mse", steps_per_execution=2)
    fitted = model.fit(normal(16, 4), normal(16, 1), 4, epochs=2, verbose=0)
    return fitted.history, model.get_weights()[::2]
