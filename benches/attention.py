"""Time attention beside PyTorch's: `python attention.py [NAME...] --torch PYTHON`.

Each case is timed forward, and with the gradients of the query, key and value. ferrax runs it both
by name and spelled out as products and a softmax. Exits 1 if any misses the target.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

TARGET = 1.3
# Examples, queries, keys, heads, key heads, features, and what hides or biases the keys.
CASES = {
    "short": (32, 50, 50, 4, 4, 16, None),
    "short_causal": (9, 127, 127, 6, 6, 32, "causal"),
    "patches": (7, 197, 197, 3, 3, 64, None),
    "padded": (4, 300, 300, 8, 8, 40, "padding"),
    "masked": (2, 512, 512, 6, 6, 64, "mask"),
    "biased": (2, 384, 384, 8, 8, 64, "bias"),
    "added_mask": (2, 700, 700, 4, 4, 48, "added"),
    "grouped": (1, 1000, 1000, 8, 2, 128, "causal"),
    "narrow": (1, 2000, 2000, 3, 3, 16, None),
    "long": (1, 4000, 4000, 1, 1, 64, "causal"),
    "few_queries": (4, 7, 1500, 8, 8, 64, None),
    "decoding": (2, 1, 2000, 12, 12, 64, "padding"),
    "grouped_decoding": (1, 1, 4000, 16, 4, 128, None),
    "tiny": (200, 9, 9, 4, 4, 16, None),
}


def operands(examples, queries, keys, heads, key_heads, features, kind):
    """The query, key, value and cotangent, and a mask or a bias if there is one."""
    rng = np.random.default_rng(0)
    sizes = [(queries, heads), (keys, key_heads), (keys, key_heads), (queries, heads)]
    arrays = [rng.standard_normal((examples, *x, features), "float32") for x in sizes]
    if kind == "padding":
        return arrays, np.arange(keys) < np.linspace(keys, keys / 2, examples).reshape(-1, 1, 1, 1)
    if kind == "bias":
        return arrays, rng.standard_normal((1, heads, queries, keys), "float32")
    earlier = np.tri(queries, keys, dtype=bool)[None, None]
    if kind == "added":
        return arrays, np.where(earlier, np.float32(0), np.float32(-1e9))
    return arrays, earlier if kind else None


def milliseconds(call):
    call()
    times, end = [], time.perf_counter() + 0.04
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def time_torch(case):
    import torch

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    (arrays, term), is_causal = operands(*case), case[-1] == "causal"
    *inputs, cotangent = (torch.from_numpy(x).transpose(1, 2) for x in arrays)
    attend = partial(
        torch.nn.functional.scaled_dot_product_attention,
        attn_mask=None if term is None or is_causal else torch.from_numpy(term),
        is_causal=is_causal,
        enable_gqa=case[3] != case[4],
    )
    forward = milliseconds(lambda: attend(*inputs))
    inputs = [x.requires_grad_() for x in inputs]
    return [forward, milliseconds(lambda: torch.autograd.grad(attend(*inputs), inputs, cotangent))]


def time_ferrax(case):
    import ferrax as fx
    import ferrax.numpy as jnp

    def by_name(term, q, k, v):
        if case[-1] == "causal":
            return fx.nn.dot_product_attention(q, k, v, is_causal=True)
        is_mask = term is not None and term.dtype == bool
        return fx.nn.dot_product_attention(q, k, v, **{"mask" if is_mask else "bias": term})

    def spelled(term, q, k, v):
        k, v = (jnp.repeat(x, case[3] // case[4], axis=2) for x in (k, v))
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[-1])
        if term is not None:
            scores = jnp.where(term, scores, -jnp.inf) if term.dtype == bool else scores + term
        return jnp.einsum("bhqk,bkhd->bqhd", fx.nn.softmax(scores), v)

    def both(attend, term, cotangent, *inputs):
        result, pull = fx.vjp(partial(attend, term), *inputs)
        return result, pull(cotangent)

    (*inputs, cotangent), term = fx.tree.map(jnp.asarray, operands(*case))
    times = []
    for attend in (by_name, spelled):
        times.append(milliseconds(partial(fx.jit(attend), term, *inputs)))
        times.append(milliseconds(partial(fx.jit(partial(both, attend)), term, cotangent, *inputs)))
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CASES)}; all if none")
    parser.add_argument("--torch", metavar="PYTHON", help="time PyTorch with this")
    parser.add_argument("--saved", type=Path, help="keep PyTorch's times here, or read them")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"no case is called {unknown[0]}; choose from {', '.join(CASES)}")
    names = args.names or list(CASES)
    if args.worker:
        return print(json.dumps({name: time_torch(CASES[name]) for name in names}))
    peer = json.loads(args.saved.read_text()) if args.saved and args.saved.exists() else {}
    if args.torch:
        peer |= json.loads(subprocess.check_output([args.torch, __file__, "--worker", *names]))
        if args.saved:
            args.saved.write_text(json.dumps(peer))
    columns = (f"{way} {x}" for way in ("named", "spelled") for x in ("forward", "both"))
    print(f"{'ms, and speed-up':18}", *(f"{column:>16}" for column in columns))
    is_met = True
    for name in names:
        pairs = list(zip(time_ferrax(CASES[name]), peer.get(name, [math.nan] * 2) * 2, strict=True))
        print(f"{name:18}", *(f"{ours:10.3f}{theirs / ours:6.2f}" for ours, theirs in pairs))
        is_met &= not any(theirs < TARGET * ours for ours, theirs in pairs)
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
