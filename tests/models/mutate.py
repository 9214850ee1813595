"""Loads and runs seeded mutants of saved models: `python mutate.py FOLDER SEED COUNT`.

A crash, a panic or a load that hangs ends the process with an error, and leaves the mutant in
FOLDER. Those that run are differentiated too. Feeds lie against memory that cannot be read, so that
reading past either end crashes.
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
import resource
import signal
import sys
from pathlib import Path

import ferrax as fx
import numpy as np
from ferrax import _core
from saved_cases import SAVED, save, traced

DTYPES = "bool uint8 int8 int32 uint32 int64 float16 float32 float64 complex64 key<fry> float0"
NUMBERS = [-(2**53), -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 63, 2**31, 2**53, 2**63]
SIZES = ["n", "m", {"sum": ["n", 1]}, {"sum": ["n", -1]}, {"product": ["n", "n"]}]
ERRORS = (
    ValueError, TypeError, NameError, OverflowError, NotImplementedError, MemoryError, TimeoutError
)  # fmt: skip
ROOM = 16 * mmap.PAGESIZE


def places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from places(value)


def nodes_of(document):
    graphs = [document, *document.get("functions", ())]
    return [node for graph in graphs for node in graph["nodes"]]


def mutate_graph(rng, document, words, operations):
    """Mostly keeps the kind of a value, so that mutants get past the parser."""
    # Without checksums, changed weights get as far as the operations that read them.
    for tensor in document["tensors"]:
        tensor.pop("crc32", None)
    if rng.random() < 0.15 and (nodes := nodes_of(document)):
        node, other = rng.choice(nodes), rng.choice(operations)
        node.update(op=other["op"], attributes=copy.deepcopy(other.get("attributes", {})))
        return
    feeds = [{"shape": feed["shape"]} for feed in document["feeds"]] + document["feeds"]
    graph = [document.get(key, []) for key in ("nodes", "functions", "rules", "forests")]
    everywhere = [place for part in (*graph, feeds) for place in places(part)]
    attributes = [p for at, key in everywhere if key == "attributes" for p in places(at[key])]
    holder, key = rng.choice(attributes if attributes and rng.random() < 0.5 else everywhere)
    is_attribute = any(holder is at for at, _ in attributes) and document["version"] > 1
    sizes = [{"size": size} for size in SIZES] if is_attribute and key != "size" else SIZES
    value = holder[key]
    if rng.random() < 0.1:
        other, at = rng.choice(everywhere)
        holder[key] = rng.choice([None, [], {}, "", 0.5, {"rule": 0}, copy.deepcopy(other[at])])
    elif isinstance(value, bool):
        holder[key] = not value
    elif isinstance(value, int) or value in sizes:
        near = [value + 1, value - 1, -value] if isinstance(value, int) else []
        holder[key] = copy.deepcopy(rng.choice(rng.choice([near or sizes, NUMBERS, sizes])))
    elif isinstance(value, list) and value:
        item = value.pop(rng.randrange(len(value)))
        value += copy.deepcopy([item] * rng.randrange(3))
    elif isinstance(value, str):
        holder[key] = rng.choice(DTYPES.split() if value in DTYPES else words.get(key, ["9"]))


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


def differentiate(rng, program, feeds):
    varying = [at for at, x in enumerate(feeds) if x.dtype.kind in "fc" and rng.random() < 0.8]

    def function(*values):
        given = dict(zip(varying, values, strict=True))
        results = program(*(given.get(at, x) for at, x in enumerate(feeds)))
        return [y for y in fx.tree.leaves(results) if y.dtype.kind in "fc"]

    values = [feeds[at] for at in varying]
    if rng.random() < 0.3:
        return fx.jvp(function, values, values)
    results, pull = fx.vjp(function, *values)
    return pull(results)


def run(rng, program, memories):
    size = rng.choice([1, 3, 9])
    feeds = [
        fenced_feed(rng, x, size, m) for x, m in zip(program.feed_vars, memories, strict=False)
    ]
    if any(feed is None for feed in feeds):
        return "loaded"
    # A mutant may be a valid model of huge arrays, or one that loops until it is interrupted.
    signal.setitimer(signal.ITIMER_VIRTUAL, 2)
    outcome = "loaded"
    with contextlib.suppress(*ERRORS):
        program(*feeds)
        outcome = "ran"
        differentiate(rng, program, feeds)
        outcome = "differentiated"
    return outcome


def main(folder, seed, count):
    # A valid mutant may ask for more memory than others can spare.
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    old = Path(__file__).with_name("version_1")
    save(fx.load_inference_model(old / "forest")[0], folder / "forest")
    sources = [old / "forest", old / "rules", folder / "forest"] * 8
    for number, case in enumerate(SAVED.values()):
        save(traced(case), folder / str(number))
        is_plain = (folder / f"{number}.json").read_text().count('"op"') == 1
        sources += [folder / str(number)] * (1 if is_plain else 4)
    files = {p: [p.with_suffix(s).read_bytes() for s in (".json", ".safetensors")] for p in sources}
    texts = b"".join(graph for graph, _ in files.values()).decode()
    words = collections.defaultdict(list)
    for key, word in sorted(set(re.findall(r'"(\w+)":"(\w+)"', texts))):
        words[key].append(word)
    operations = [node for graph, _ in files.values() for node in nodes_of(json.loads(graph))]
    operations = list({json.dumps([x["op"], x.get("attributes")]): x for x in operations}.values())
    words["op"] = _core.primitive_names()
    words["float"] = ["0", "-1", "inf", "NaN"]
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
            mutate_graph(rng, document, words, operations)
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
