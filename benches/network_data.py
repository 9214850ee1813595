"""The weights, inputs and layouts that `networks.py` shares with its twins in PyTorch."""

import math

import numpy as np

# For each block, its output's channels and its stride.
RESNET_18 = [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]
SMALL_RESNET = [(24, 1), (24, 1), (48, 2), (48, 1), (96, 2), (96, 1)]
MOBILENET = [(24, 2), (24, 1), (32, 2), (32, 1), (64, 2), (64, 1), (96, 1), (160, 2), (160, 1)]


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "float32")


def matrix(inputs, outputs, seed=0):
    """Weights depend on a layer's sizes alone, so that two libraries need no common names."""
    weights = noise(inputs, outputs, seed=seed)
    weights /= math.sqrt(inputs)
    return weights


def bias(size):
    return 0.1 * noise(size)


def scale(size):
    return 1 + 0.1 * noise(size, seed=1)


def integers(limit, *shape):
    return np.random.default_rng(shape).integers(limit, size=shape)


def rotations(length, features):
    angles = np.arange(length)[:, None] * 1e4 ** -np.linspace(0, 1, features // 2)
    return np.cos(angles).astype("float32"), np.sin(angles).astype("float32")


def decoder_weights(convert):
    """Six layers of width 576, and 8,003 words: 57 MB in bfloat16."""
    shapes = {"qkv": (576, 1728), "out": (576, 576), "up": (576, 3072), "down": (1536, 576)}
    layers = [
        {name: convert(matrix(*shape, seed)) for name, shape in shapes.items()}
        | {name: convert(scale(576)) for name in ("norm1", "norm2")}
        for seed in range(6)
    ]
    return {"layers": layers, "embed": convert(matrix(576, 8003).T)}
