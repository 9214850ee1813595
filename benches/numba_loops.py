"""The workloads that one would write as loops, for peers.py. All use threads and fast math."""

import numpy as np
from numba import njit, prange

f32 = np.float32
compiled = njit(parallel=True, fastmath=True, error_model="numpy")


@compiled
def chain(x, y):
    out = np.empty_like(x)
    for i in prange(len(x)):
        out[i] = f32(1.5) * x[i] * x[i] + f32(0.7) * y[i] * x[i] + f32(0.3) * y[i] + f32(2)
    return out


@compiled
def gelu(x):
    out = np.empty_like(x)
    for i in prange(len(x)):
        inner = f32(0.7978846) * (x[i] + f32(0.044715) * x[i] * x[i] * x[i])
        out[i] = f32(0.5) * x[i] * (f32(1) + np.tanh(inner))
    return out


@compiled
def softmax(x):
    out = np.empty_like(x)
    for i in prange(len(x)):
        top, total = x[i].max(), f32(0)
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total
    return out


@compiled
def layernorm(x, gain, bias):
    out, width = np.empty_like(x), x.shape[1]
    for i in prange(len(x)):
        mean, square = f32(0), f32(0)
        for j in range(width):
            mean += x[i, j] / f32(width)
        for j in range(width):
            square += (x[i, j] - mean) * (x[i, j] - mean)
        scale = f32(1) / np.sqrt(square / f32(width) + f32(1e-5))
        for j in range(width):
            out[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]
    return out


@compiled
def nbody(position, mass):
    out = np.empty_like(position)
    xs, ys, zs = position[:, 0].copy(), position[:, 1].copy(), position[:, 2].copy()
    for i in prange(len(mass)):
        ax, ay, az = f32(0), f32(0), f32(0)
        for j in range(len(mass)):
            dx, dy, dz = xs[j] - xs[i], ys[j] - ys[i], zs[j] - zs[i]
            r2 = dx * dx + dy * dy + dz * dz + f32(0.01)
            pull = mass[j] / (r2 * np.sqrt(r2))
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az
    return out


@compiled
def stencil(u):
    out = np.empty((len(u) - 2, u.shape[1] - 2), u.dtype)
    for i in prange(len(out)):
        above, row, below = u[i], u[i + 1], u[i + 2]
        for j in range(out.shape[1]):
            around = above[j + 1] + below[j + 1] + row[j] + row[j + 2]
            out[i, j] = row[j + 1] + f32(0.1) * (around - f32(4) * row[j + 1])
    return out


@njit(fastmath=True)
def ode_scan(state):
    out, (x, y, z), step = np.empty((100_000, 3), state.dtype), state, f32(1e-3)
    for i in range(len(out)):
        dx, dy, dz = f32(10) * (y - x), x * (f32(10) - z) - y, x * y - f32(8 / 3) * z
        x, y, z = x + step * dx, y + step * dy, z + step * dz
        out[i, 0], out[i, 1], out[i, 2] = x, y, z
    return out


@njit(fastmath=True)
def embedding_grad(table, rows):
    out = np.zeros_like(table)
    for row in rows:
        for j in range(table.shape[1]):
            out[row, j] += f32(2) * table[row, j]
    return out
