"""Loads and runs seeded mutants of saved models: `python mutate.py FOLDER SEED COUNT`.

A crash, a panic or a load that hangs ends the process with an error, and leaves the mutant in
FOLDER. Feeds lie against memory that cannot be read, so that reading past either end crashes.
"""

import collections
import contextlib
import copy
import ctypes
import json
import math
import mmap
import random
import re
import signal
import sys
from pathlib import Path

import ferrax as fx
import numpy as np
from saved_cases import SAVED, save, traced

DTYPES = "bool uint8 int8 int32 uint32 int64 float16 float32 float64 complex64 threefry_key"
NUMBERS = [-(2**53), -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 63, 2**31, 2**53, 2**63]
SIZES = ["n", "m", {"sum": ["n", 1]}, {"sum": ["n", -1]}, {"product": ["n", "n"]}]
ROOM = 16 * mmap.PAGESIZE


def places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from places(value)


def mutate_graph(rng, document, words):
    """Mostly keeps the kind of a value, so that mutants get past the parser."""
    # Without checksums, changed weights get as far as the operations that read them.
    for tensor in document["tensors"]:
        tensor.pop("crc32", None)
    feeds = [{"shape": feed["shape"]} for feed in document["feeds"]] + document["feeds"]
    everywhere = [*places(document["nodes"]), *places(feeds)]
    attributes = [p for at, key in everywhere if key == "attributes" for p in places(at[key])]
    holder, key = rng.choice(attributes if attributes and rng.random() < 0.5 else everywhere)
    value = holder[key]
    if rng.random() < 0.1:
        other, at = rng.choice(everywhere)
        holder[key] = rng.choice([None, [], {}, "", 0.5, copy.deepcopy(other[at])])
    elif isinstance(value, bool):
        holder[key] = not value
    elif isinstance(value, int) or value in SIZES:
        near = [value + 1, value - 1, -value] if isinstance(value, int) else []
        holder[key] = copy.deepcopy(rng.choice(rng.choice([near or SIZES, NUMBERS, SIZES])))
    elif isinstance(value, list) and value:
        item = value.pop(rng.randrange(len(value)))
        value += copy.deepcopy([item] * rng.randrange(3))
    elif isinstance(value, str):
        holder[key] = rng.choice(DTYPES.split() if key == "dtype" else words.get(key, ["9"]))


def mutate_bytes(rng, data):
    data, at = bytearray(data), rng.randrange(len(data))
    data[at : at + rng.choice([1, 1, 1, 4, len(data)])] = rng.choice(
        [rng.randbytes(1), bytes([data[at] ^ 1 << rng.randrange(8)]), b"9", b"\xff" * 4, b""]
    )
    return data


def load(prefix, document):
    """Lists each fetch as whatever type the mutant gives it, so that more mutants run."""
    for _ in range(8):
        try:
            return fx.load_inference_model(prefix)[0]
        except ValueError as error:
            assert str(prefix) in str(error)
            found = re.search(r"fetch `(.*?)`: it is (\w+)\[([\dn,]*)\]", str(error))
            if not found or document is None:
                return None
        shape = [int(size) if size.isdigit() else size for size in found[3].split(",") if size]
        for fetch in document["fetches"]:
            if fetch["name"] == found[1]:
                fetch.update(dtype=found[2], shape=shape)
        prefix.with_suffix(".json").write_text(json.dumps(document))


def fenced_memory():
    memory = np.frombuffer(mmap.mmap(-1, ROOM + 2 * mmap.PAGESIZE), "u1")
    for start in (memory.ctypes.data, memory.ctypes.data + mmap.PAGESIZE + ROOM):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), mmap.PAGESIZE, 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


def fenced_feed(rng, symbol, size, memory):
    shape = [s if isinstance(s, int) else size for s in symbol.shape]
    if symbol.dtype.kind not in "biufc" or math.prod(shape) * symbol.dtype.itemsize > ROOM:
        return None
    length = math.prod(shape) * symbol.dtype.itemsize
    array = rng.choice([memory[:length], memory[ROOM - length :]]).view(symbol.dtype)
    array[:] = np.random.default_rng(rng.getrandbits(32)).uniform(-9, 9, array.size).astype("i4")
    return fx.from_dlpack(array.reshape(shape))


def out_of_time(*_):
    raise TimeoutError


def run(rng, program, memories):
    size = rng.choice([1, 3, 9])
    feeds = [
        fenced_feed(rng, x, size, m) for x, m in zip(program.feed_vars, memories, strict=False)
    ]
    if any(feed is None for feed in feeds):
        return "loaded"
    # A mutant may be a valid model of huge arrays, or one that loops until it is interrupted.
    signal.setitimer(signal.ITIMER_VIRTUAL, 2)
    with contextlib.suppress(ValueError, TypeError, MemoryError, TimeoutError):
        program(*feeds)
        return "ran"
    return "loaded"


def main(folder, seed, count):
    sources = [Path(__file__).parent / "version_1" / "forest"] * 8
    for number, case in enumerate(SAVED.values()):
        save(traced(case), folder / str(number))
        is_plain = (folder / f"{number}.json").read_text().count('"op"') == 1
        sources += [folder / str(number)] * (1 if is_plain else 4)
    files = {p: [p.with_suffix(s).read_bytes() for s in (".json", ".safetensors")] for p in sources}
    texts = b"".join(graph for graph, _ in files.values()).decode()
    words = {
        key: sorted(set(re.findall(rf'"{key}":"(\w+)"', texts)))
        for key in ("op", "combine", "kind", "signal", "link")
    }
    words["value"] = ["0", "-1", "inf", "2147483647", "-2147483648"]
    prefix, memories = folder / "mutant", [fenced_memory() for _ in range(8)]
    signal.signal(signal.SIGVTALRM, out_of_time)
    counts = collections.Counter()
    for turn in range(count):
        rng = random.Random(f"{seed} {turn}")
        graph, weights = files[rng.choice(sources)]
        document = json.loads(graph)
        if rng.random() < 0.1:
            document, graph = None, mutate_bytes(rng, graph)
        else:
            mutate_graph(rng, document, words)
            if rng.random() < 0.15:
                weights = mutate_bytes(rng, weights)
            graph = json.dumps(document).encode()
        prefix.with_suffix(".json").write_bytes(graph)
        prefix.with_suffix(".safetensors").write_bytes(weights)
        signal.setitimer(signal.ITIMER_VIRTUAL, 20)
        program = load(prefix, document)
        counts["refused" if program is None else run(rng, program, memories)] += 1
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(json.dumps(counts))


if __name__ == "__main__":
    with fx.enable_x64():
        main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
