"""`%memory`, and running out of it."""

import re

import pytest

MIB = 2**20
SETUP = """
import numpy as np, ferrax as fx, ferrax.numpy as jnp
def mib(count): return jnp.zeros(int(count * 2**20), 'uint8')
"""


@pytest.fixture
def fresh(kernel):
    kernel.run(f"%reset -f\n{SETUP}\n%memory free")
    return kernel


def report(kernel):
    return kernel.run("%memory all").displays[0]["text/plain"]


def rows(kernel):
    """The size and the note of each holder."""
    found = re.findall(r"^(.+?)  .* (?:cpu:0|NumPy) +(\S+ \w+) *(.*)$", report(kernel), re.M)
    return {name: (size, note) for name, size, note in found}


def live_mib(kernel):
    return int(kernel.run("print(fx.stats().live_bytes)").stdout) // MIB


@pytest.mark.parametrize("name", ["ferrax", "python3"])
def test_an_output_and_a_traceback_are_named_and_freed(start_kernel, name):
    kernel = start_kernel(name=name)
    kernel.run(SETUP)
    kernel.run("kept = mib(1); kept")
    kernel.run("'an output with no arrays'")
    kernel.run("big = mib(2); big")
    assert rows(kernel)["big"] == ("2 MiB", "shared with Out[4]")
    kernel.run("del big")
    kernel.attempt("def fail():\n    local = mib(4)\n    1 / 0\nfail()")
    assert rows(kernel) == {
        "the last traceback": ("4 MiB", "no variable holds this"),
        "Out[4]": ("2 MiB", "no variable holds this"),
        "kept": ("1 MiB", "shared with Out[2]"),
    }
    assert "`%memory free` releases 6 MiB" in report(kernel) and live_mib(kernel) == 7
    assert "Forgot the last traceback, Out[4]. Freed 6 MiB." in kernel.run("%memory free").stdout
    assert live_mib(kernel) == 1
    assert kernel.run("sorted(Out), '_4' in globals()").result == "([2, 3], False)"
    assert kernel.run("_").result == "([2, 3], False)"


def test_underscore_alone_and_the_users_own_underscore(fresh):
    fresh.run("mib(1)")
    fresh.run("Out.clear()")
    assert rows(fresh) == {"_": ("1 MiB", "no variable holds this")}
    fresh.run("_ = mib(2)\n%memory free")
    assert rows(fresh) == {"_": ("2 MiB", "")} and live_mib(fresh) == 2


@pytest.mark.parametrize(
    "holder",
    [
        "{'a': [(mib(1), mib(2))], 'n': 5}",
        "type('Box', (), {'__slots__': ['x']})(); held.x = mib(3)",
        "(lambda x: lambda: x)(mib(3))",
        "(x for x in [mib(3)])",
        "np.asarray(mib(3))[5:]",
        "np.zeros(3 * 2**20, 'uint8')[::2]",
        "fx.new_ref(mib(3))",
        "fx.vjp(jnp.sin, jnp.ones(3 * 2**18))[1]",
        "fx.jit(lambda x: x + table); table = mib(3); held(1); del table",
        "[mib(3)]; held.append(held)",
    ],
)
def test_arrays_are_found_wherever_a_variable_keeps_them(fresh, holder):
    fresh.run(f"held = {holder}")
    assert rows(fresh) == {"held": ("3 MiB", "")}


def test_shared_buffers_and_those_that_no_variable_reaches(fresh):
    fresh.run("a = mib(2); view = a.reshape(4, -1); np.hidden = mib(1)")
    fresh.run("def plain(x): return x + table\ntable = mib(3); fx.jit(plain)(1); del table")
    assert {name: size for name, (size, _) in rows(fresh).items()} == {
        "cached traces": "3 MiB",
        "a": "2 MiB",
        "view": "2 MiB",
        "somewhere else": "1 MiB",
    }
    assert rows(fresh)["view"][1] == "shared with a"
    fresh.run("del np.hidden; fx.clear_caches()")
    assert set(rows(fresh)) == {"a", "view"}
    assert "all, free or nothing" in fresh.attempt("%memory lots").stderr


def test_looking_runs_none_of_the_users_code(fresh):
    fresh.run(
        "class Touchy:\n"
        "    def __init__(self): object.__setattr__(self, 'x', mib(1))\n"
        "    def __getattribute__(self, name): raise SystemError(name)\n"
        "touchy = Touchy()"
    )
    assert rows(fresh) == {"touchy": ("1 MiB", "")}
    fresh.run("del touchy")


def test_memory_is_taken_on_demand_and_given_back(start_kernel):
    kernel = start_kernel()
    resident = "print(psutil.Process().memory_info().rss)"
    kernel.run(f"import psutil\n{SETUP}\njnp.ones(1);")
    before = int(kernel.run(resident).stdout)
    assert before < 200 * MIB and live_mib(kernel) == 0
    assert int(kernel.run(f"big = mib(64)\n{resident}").stdout) > before + 60 * MIB
    kernel.run("del big\n%memory free")
    assert int(kernel.run(resident).stdout) < before + 20 * MIB


def test_more_than_the_machine_has_lists_the_largest_variables(fresh):
    fresh.run("small, params = mib(1), {'w': mib(2), 'b': mib(1)}")
    cell = fresh.attempt("def f():\n    batch = mib(2)\n    jnp.ones((2**24, 2**24))\nf()")
    assert cell.ename == "MemoryError"
    first, _, *listed, fix = cell.content["evalue"].splitlines()
    assert first.startswith("cannot allocate 1 PiB") and fix.startswith("Fix: ")
    assert [" ".join(line.split()) for line in listed] == [
        "params 3 MiB dict of 2 arrays",
        "batch in f() 2 MiB uint8[2097152]",
        "small 1 MiB uint8[1048576]",
    ]
    assert fresh.run("int(small[0] + 1)").result == "1"


def test_a_limit_counts_the_whole_process_and_the_kernel_lives(start_kernel):
    kernel = start_kernel(env={"FERRAX_MEMORY_LIMIT": "400MiB"})
    kernel.run(f"import psutil\n{SETUP}\nother = np.ones(150 * 2**20, 'uint8')")
    for step in (1 / 16, 30):
        cell = kernel.attempt(f"history = []\nwhile True: history.append(mib({step}))")
        assert "400 MiB that FERRAX_MEMORY_LIMIT allows" in cell.content["evalue"]
        assert re.search(r"^  history .* list of [\d,]+ arrays$", cell.content["evalue"], re.M)
        written = kernel.run("m = psutil.Process().memory_info(); print(m.rss - m.shared)").stdout
        assert 330 * MIB < int(written) < 400 * MIB
    # Each result fits, and none is written until all are allocated.
    kernel.run("del history")
    several = "fx.jit(lambda x: [jnp.full(50 * 2**20, x + i, 'uint8') for i in range({})])(1);"
    assert "the same computation" in kernel.attempt(several.format(5)).content["evalue"]
    kernel.run(several.format(2))
    # Having been listed must not keep a local variable alive.
    kernel.run(
        "def retry():\n"
        "    first = mib(100)\n"
        "    try: mib(100)\n"
        "    except MemoryError: del first\n"
        "    else: return False\n"
        "    return mib(100).size > 0\n"
        "assert retry()"
    )


@pytest.mark.parametrize("array", ["x + i", "x[0] + i", "x[:2]", "jnp.asarray(row)", "halve(x)"])
def test_small_arrays_and_views_count_against_the_limit(start_kernel, array):
    kernel = start_kernel(env={"FERRAX_MEMORY_LIMIT": "160MiB"})
    kernel.run(f"import psutil\n{SETUP}\nx, row = jnp.ones(250), np.ones(9, 'f4')")
    kernel.run("halve = fx.jit(lambda x: x / 2); halve(x)")
    # Only the last few MiB are left to the small arrays, which is quicker.
    kernel.run("ballast = mib(fx._core.host_memory()['free'] / 2**20 - 8)")
    cell = kernel.attempt(f"kept = []\nfor i in range(300_000): kept.append({array})")
    assert cell.ename == "MemoryError" and "FERRAX_MEMORY_LIMIT allows" in cell.content["evalue"]
    written = kernel.run("m = psutil.Process().memory_info(); print(m.rss - m.shared)").stdout
    assert int(written) < 160 * MIB
    assert kernel.run("float(x.sum())").result == "250.0"
    kernel.run("del kept, ballast")
    assert kernel.run(f"len([{array} for i in range(5000)])").result == "5000"


def test_running_out_of_small_arrays_keeps_a_donated_state(start_kernel):
    kernel = start_kernel(env={"FERRAX_MEMORY_LIMIT": "160MiB"})
    kernel.run(f"{SETUP}\nstep = fx.jit(lambda x: (x + 1, x / 2), donate_argnums=0)")
    kernel.run("state, kept = step(jnp.full(200, -1.0))[0], []")
    kernel.run("ballast = mib(fx._core.host_memory()['free'] / 2**20 - 8)")
    cell = kernel.attempt("for _ in range(300_000): state, half = step(state); kept.append(half)")
    assert cell.ename == "MemoryError"
    assert kernel.run("int(state[0]) == len(kept)").result == "True"


def test_a_limit_that_cannot_be_read_is_reported(start_kernel):
    cell = start_kernel(env={"FERRAX_MEMORY_LIMIT": "plenty"}).attempt(f"{SETUP}\nmib(1)")
    assert (
        cell.ename == "ValueError" and 'FERRAX_MEMORY_LIMIT is "plenty"' in cell.content["evalue"]
    )


def test_a_gpu_is_reported_beside_the_cpu(start_kernel):
    """The GPU is a stand-in with only the figures of one."""
    kernel = start_kernel(env={"FERRAX_DEVICE": "cpu"})
    kernel.run(
        f"{SETUP}\nfrom ferrax._src.base import devices as _devices\n"
        "class Card(_devices._Gpu):\n"
        "    device_kind = 'Card <1>'\n"
        "    def memory_stats(self):\n"
        "        assert self is used, 'an unused GPU was started'\n"
        "        sizes = dict(in_use=1, reserved=3, free=4, limit=8)\n"
        "        return {f'bytes_{name}': size * 2**30 for name, size in sizes.items()}\n"
        "used, unused = Card(0), Card(1)\n"
        "_devices.used_devices = lambda: [_devices.CPU, used]\n"
        "_devices.all_devices = lambda: [_devices.CPU, used, unused]"
    )
    (shown,) = kernel.run("%devices").displays
    text = " ".join(shown["text/plain"].split())
    assert "cuda:0 Card <1> 1 GiB 2 GiB 4 GiB 8 GiB cuda:1 Card <1> not used yet" in text
    assert "Card &lt;1&gt;" in shown["text/html"]
    assert "1 GiB in arrays on cuda:0" in report(kernel)
    refusal = kernel.attempt("mib(2**30)").content["evalue"]
    assert "4 GiB is free of the 8 GiB that cuda:0 allows" in refusal
