"""A model's two files: damaged ones, and saves that fail or are killed."""

import errno
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import zlib
from pathlib import Path

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from oracle import uniform
from saved_cases import save

HERE = Path(__file__).parent


def python(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, **options)


def generation(number):
    """A model whose graph and weights both tell its number."""
    weights = jnp.full(3, number)
    return fx.trace_program(lambda at: (weights[at], jnp.zeros(number)), 0)


def generation_at(prefix):
    from_weights, from_graph = fx.load_inference_model(prefix)[0](0)
    assert from_weights == len(from_graph)
    return len(from_graph)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_documented_example_loads(tmp_path):
    page = (HERE.parents[1] / "docs" / "model-format.md").read_text()
    text = re.search(r"```json\n(.*?)```", page, re.DOTALL)[1]
    weights = np.arange(-3, 3, dtype="<f4").tobytes()
    assert json.loads(text)["tensors"][0]["crc32"] == zlib.crc32(weights)
    header = {
        "__metadata__": {"ferrax.save_id": json.loads(text)["save_id"]},
        "tensor_0": {"dtype": "F32", "shape": [3, 2], "data_offsets": [0, 24]},
    }
    header = json.dumps(header).encode()
    (tmp_path / "m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + weights)
    # As an editor on Windows would leave it.
    (tmp_path / "m.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert fx.load_inference_model(tmp_path / "m")[0](np.eye(3)).tolist() == [
        [0, 0],
        [0, 0],
        [1, 2],
    ]


@pytest.fixture
def prefix(tmp_path):
    w = uniform(3, 2)
    save(fx.trace_program(lambda x: jnp.tanh(x @ w).T, fx.Spec((None, 3))), tmp_path / "m")
    return tmp_path / "m"


def test_files_of_two_saves_are_refused(prefix):
    save(fx.load_inference_model(prefix)[0], prefix.with_name("again"))
    shutil.copy(prefix.with_name("again.safetensors"), prefix.with_suffix(".safetensors"))
    with pytest.raises(ValueError, match=r"m\.json: .*m\.safetensors are from two different saves"):
        fx.load_inference_model(prefix)


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        (".json", lambda data: data[:-40], "truncated"),
        (".json", lambda data: b"", "truncated"),
        (".json", lambda data: b"\xff" + data, "damaged"),
        (".json", lambda data: b'{"a": 1}', "not a model"),
        (".json", lambda data: b'{"base_code": {}, "program": {}}', "Paddle"),
        (".json", lambda data: data + b" " * (65 << 20), "limit is 32 MiB"),
        (".json", lambda data: data.replace(b"[0,", b"[" * 100_000, 1), "damaged"),
        (".safetensors", lambda data: data[:-4], "truncated"),
        (".safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (".safetensors", lambda data: data.replace(b"[3,2]", b"[2,3]"), "the graph lists"),
    ],
)
def test_damage_is_named_with_its_file(prefix, suffix, change, message):
    path = prefix.with_suffix(suffix)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{re.escape(str(path))}: .*{message}"):
        fx.load_inference_model(prefix)


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        (".json", lambda path: path.write_text('{"rate": 0.1, "format": "csv"}')),
        (".json", lambda path: path.write_text('{"model": {"format": "ferrax-model"}}')),
        (".json", lambda path: path.write_bytes(b"\xff not JSON")),
        (".safetensors", lambda path: fx.save_weights(path, {"w": jnp.ones(2)})),
        (".safetensors", lambda path: path.write_text("notes")),
    ],
)
@pytest.mark.parametrize("beside_half_a_model", [False, True])
def test_a_save_spares_what_is_not_part_of_a_model(tmp_path, suffix, write, beside_half_a_model):
    path = tmp_path / f"m{suffix}"
    if beside_half_a_model:
        save(generation(1), tmp_path / "m")
        path.unlink()
    write(path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(FileExistsError, match=f"{re.escape(str(path))}: .*not part of a model"):
        save(generation(2), tmp_path / "m")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("suffix", "change"),
    [
        (".json", lambda data: data[:-40]),
        (".json", lambda data: b""),
        (".json", lambda data: json.dumps(json.loads(data), sort_keys=True).encode()),
        (".safetensors", lambda data: data[:-4]),
    ],
)
def test_a_save_replaces_a_damaged_or_rewritten_model(prefix, suffix, change):
    path = prefix.with_suffix(suffix)
    path.write_bytes(change(path.read_bytes()))
    save(generation(2), prefix)
    assert generation_at(prefix) == 2


def test_weights_do_not_replace_half_of_a_model(tmp_path):
    save(generation(1), tmp_path / "m")
    (tmp_path / "link").symlink_to("m.safetensors")
    for name in "m.safetensors", "m.json", "link":
        with pytest.raises(FileExistsError, match="half of a saved model"):
            fx.save_weights(tmp_path / name, jnp.ones(2))
    assert generation_at(tmp_path / "m") == 1


SQUARES = {"product": [{"sum": [f"a{i}", f"b{i}"]} for i in range(60)]}


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("version", 3, "format version 3.*\n.*newer ferrax"),
        ("comment", "", "unknown field `comment`"),
        ("nodes 1 op", "system", r"node 1 \(system\): .* no operation `system`.\n.*upgrade"),
        ("nodes 1 op", "callback", "needs the parameter `function`"),
        ("nodes 1 op", "scan", "needs the parameter `body`"),
        ("nodes 1 attributes", {"body": {"function": 0}}, "no function 0"),
        ("nodes 1 inputs 0", 2, "nothing before it has the id 2"),
        ("nodes 1 outputs 0", 0, "id 0 is taken"),
        ("nodes 1 outputs", [], "0 ids to 1 arrays"),
        ("nodes 1 attributes", {"fast": True}, "`tanh` has no attribute `fast`.\n.*upgrade"),
        ("nodes 2 attributes permutation", [0, 0], "each axis"),
        ("nodes 0 inputs 1 tensor", "w", "no tensor `w`"),
        ("nodes 0 inputs 1", {"dtype": "int8", "value": "300"}, "300 does not fit int8"),
        ("feeds 0 shape 1", 4, r"node 0 \(dot_general\)"),
        ("feeds 0 shape", [1] * 65, "at most 64 axes"),
        ("feeds 0 shape", [2**40, 2**40], r"over 2\*\*56"),
        ("feeds 0 shape 0", SQUARES, "over 64 terms"),
        ("feeds 0 shape", SQUARES["product"], "over 64 terms"),
        ("feeds 0 shape 0", {"floordiv": ["batch", 0]}, "positive"),
        ("fetches 0 dtype", "int32", "is listed as int32"),
    ],
)
def test_a_graph_is_verified_before_any_code_is_made(prefix, place, value, message):
    path = prefix.with_suffix(".json")
    holder = document = json.loads(path.read_text())
    *keys, last = (int(key) if key.isdigit() else key for key in place.split())
    for key in keys:
        holder = holder[key]
    holder[last] = value
    path.write_text(json.dumps(document))
    compiles = fx.stats().compiles
    with pytest.raises(ValueError, match=rf"m\.json: .*{message}"):
        fx.load_inference_model(prefix)
    assert fx.stats().compiles == compiles


def edited(prefix, **parts):
    path = prefix.with_suffix(".json")
    path.write_text(json.dumps(json.loads(path.read_text()) | parts))
    return prefix


def calling(*positions):
    """A function of one scalar, which calls those at `positions` in turn."""
    nodes = [
        {"op": "call", "inputs": [at], "outputs": [at + 1], "attributes": {"body": {"function": f}}}
        for at, f in enumerate(positions)
    ]
    inputs = [{"dtype": "float32", "shape": [], "id": 0}]
    return {"inputs": inputs, "nodes": nodes, "outputs": [len(nodes)]}


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ([calling(0)], "no function 0 before it"),
        ([calling(1), calling(0)], "no function 1 before it"),
        ([calling(), *(calling(at) for at in range(5000))], "nest over 64 deep"),
        ([calling(), *(calling(at, at) for at in range(50))], "written out, the graph has over"),
    ],
    ids=["itself", "each other", "a chain", "doubling"],
)
def test_functions_cannot_grow_without_end(prefix, functions, message):
    with pytest.raises(ValueError, match=message):
        fx.load_inference_model(edited(prefix, functions=functions))


def test_a_rule_cannot_be_made_a_callback(prefix):
    attributes = {"function": {"rule": 0}, "results": [], "effects": True, "batching": "io"}
    nodes = [{"op": "callback", "inputs": [], "outputs": [], "attributes": attributes}]
    rules = [{"name": "f", "kind": "jvp", "cases": []}]
    with pytest.raises(ValueError, match="callback cannot take function="):
        fx.load_inference_model(edited(prefix, nodes=nodes, rules=rules))


def test_a_rule_that_does_not_fit_its_call_is_an_error(tmp_path):
    save(fx.trace_program(fx.nn.softplus, fx.Spec(())), tmp_path / "m")
    [rule] = json.loads((tmp_path / "m.json").read_text())["rules"]
    for change in {"gives": []}, {"gives": [1]}, {"takes": [0, 1, 2]}, {"function": 0}:
        rules = [rule | {"cases": [case | change for case in rule["cases"]]}]
        model = fx.load_inference_model(edited(tmp_path / "m", rules=rules))[0]
        with pytest.raises(ValueError, match="the model is damaged: the rule of"):
            fx.grad(model)(0.0)


def test_mutated_models_are_refused_or_run_safely(tmp_path):
    process = python(HERE / "mutate.py", tmp_path, 0, 2000)
    counts = process.communicate(timeout=600)[0]
    assert process.returncode == 0, (tmp_path / "mutant.json").read_text(errors="replace")
    counts = json.loads(counts)
    assert counts["refused"] > 1000 and counts["differentiated"] > 150


SAVER = """
import os, resource, shutil, signal, sys
import ferrax as fx, ferrax.numpy as jnp
def generation(number, size=3):
    weights = jnp.full(size, number)
    return fx.trace_program(lambda at: (weights[at], jnp.zeros(number)), 0)
def save(program):
    fx.save_inference_model(sys.argv[1], program.feed_vars, program.fetch_vars, program=program)
"""

KILLED = """
def is_killed(model, call):
    if not (child := os.fork()):
        os.environ["KILL_AT"] = str(call)
        save(model)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0
def keep(name):
    for suffix in (".json", ".safetensors"):
        shutil.copy(sys.argv[1] + suffix, f"{sys.argv[2]}/{name}{suffix}")
models = [generation(number, 5000) for number in (1, 2, 3)]
for call in range(1, 99):
    save(models[0])
    killed = is_killed(models[1], call)
    keep(f"first_{call:02}")
    # The next save starts from whatever that one left.
    is_killed(models[2], call)
    keep(f"second_{call:02}")
    if not killed:
        break
"""


def test_a_save_that_is_killed_at_any_step_leaves_the_old_model_or_the_new(tmp_path, monkeypatch):
    killer = tmp_path / "kill_at.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", killer, HERE / "kill_at.c"], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(killer))
    with python("-c", SAVER + KILLED, tmp_path / "live" / "m", tmp_path) as saver:
        assert saver.wait() == 0
    # Copies of the two files are enough, whatever else the save left behind.
    states = []
    for path in sorted(tmp_path.glob("first_*.json")):
        number = generation_at(path.with_suffix(""))
        states.append((number, "either" in json.loads(path.read_text())))
        assert generation_at(tmp_path / path.stem.replace("first", "second")) in (number, 3)
    in_turn = [state for state, _ in itertools.groupby(states)]
    assert in_turn == [(1, False), (1, True), (2, True), (2, False)]
    assert names_in(tmp_path / "live") == ["m.json", "m.safetensors"]


FULL = """
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
try:
    save(generation(2, int(sys.argv[3])))
except OSError as error:
    print(error.errno, os.path.basename(error.filename))
"""


@pytest.mark.parametrize(
    ("room", "size", "failing"),
    [(0.5, 3, "m.json"), (1.5, 3, "m.json"), (9, 100_000, "m.safetensors")],
    ids=["the graph", "both graphs", "the weights"],
)
def test_a_save_that_runs_out_of_room_leaves_the_old_model(tmp_path, room, size, failing):
    save(generation(1), tmp_path / "m")
    limit = int(room * (tmp_path / "m.json").stat().st_size)
    report = python("-c", SAVER + FULL, tmp_path / "m", limit, size).communicate()[0]
    assert report.split() == [str(errno.EFBIG), failing]
    assert generation_at(tmp_path / "m") == 1
    assert names_in(tmp_path) == ["m.json", "m.safetensors"]


def test_savers_and_loaders_at_once(tmp_path):
    models = [generation(number) for number in (1, 2)]
    save(models[0], tmp_path / "m")

    def keep_saving(model):
        for _ in range(40):
            save(model, tmp_path / "m")

    threads = [threading.Thread(target=keep_saving, args=[model]) for model in models]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        assert generation_at(tmp_path / "m") in (1, 2)
    assert generation_at(tmp_path / "m") in (1, 2)
    assert names_in(tmp_path) == ["m.json", "m.safetensors"]
