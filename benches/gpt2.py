"""Tokens a second from DistilGPT2: `python gpt2.py [ferrax] [jax]`.

Both libraries run the cells tagged "model" in notebooks/pretrained_gpt2.ipynb, each in a process of
its own, and must choose the same tokens.
"""

import functools
import importlib
import json
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "pretrained_gpt2.ipynb"
PROMPT = [464, 1266, 835, 284, 2193, 257, 649, 3303, 318, 284]
TOKENS = 64
REPEATS = 3


def load_model(library):
    """The notebook's names, defined over `library`, and the weights as its arrays."""
    fx = importlib.import_module(library)
    model = {"fx": fx, "jnp": fx.numpy, "functools": functools}
    model |= {name: getattr(fx, name) for name in ("lax", "nn", "random")}
    for cell in json.loads(NOTEBOOK.read_text())["cells"]:
        if "model" in cell["metadata"].get("tags", []):
            exec("".join(cell["source"]), model)
    stored = load_file(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
    return model, {k.removeprefix("transformer."): fx.device_put(v) for k, v in stored.items()}


def measure(library):
    model, weights = load_model(library)
    fx, jnp = model["fx"], model["jnp"]
    prompt, key = jnp.array(PROMPT), fx.random.key(0)
    forward = fx.jit(model["forward"], donate_argnums=2)

    def one_compiled_loop():
        return model["generate"](weights, prompt, key, count=TOKENS, top=1).tolist()

    def a_call_for_each_token():
        logits, caches = forward(weights, prompt, model["empty_caches"](len(PROMPT) + TOKENS), 0)
        tokens = []
        for position in range(len(PROMPT), len(PROMPT) + TOKENS):
            token = logits.argmax(keepdims=True)
            logits, caches = forward(weights, token, caches, position)
            tokens += token.tolist()
        logits.block_until_ready()
        return tokens

    results = {}
    for way in one_compiled_loop, a_call_for_each_token:
        times = []
        for _ in range(1 + REPEATS):
            start = time.perf_counter()
            tokens = way()
            times.append(time.perf_counter() - start)
        results[way.__name__.replace("_", " ")] = times[0], statistics.median(times[1:]), tokens
    return results


def main():
    texts = set()
    print(f"{'':8}{'':24}{'first call, s':>14}{'tokens a second':>17}")
    for library in sys.argv[1:] or ["ferrax", "jax"]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            for way, (first, later, tokens) in process.submit(measure, library).result().items():
                print(f"{library:8}{way:24}{first:14.2f}{TOKENS / later:17.1f}")
                texts.add(tuple(tokens))
    if len(texts) > 1:
        sys.exit("the runs chose different tokens")


if __name__ == "__main__":
    main()
