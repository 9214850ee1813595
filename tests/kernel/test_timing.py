"""Timing in each reply, and the line under slow cells."""

import re

import pytest

PHASES = ("trace_ms", "compile_ms", "run_ms", "transfer_ms")
# Tracing counts as time in the runtime, so this is slow there on any machine.
SLOW = """
@fx.jit
def slow(x):
    time.sleep(0.12)
    return x + 1
kept = [slow(ones), slow(ones), slow(ones)]
"""


@pytest.fixture(autouse=True)
def arrays(kernel):
    kernel.run(
        "import time, ferrax as fx, numpy as np\n"
        "ones, kept = fx.device_put(np.ones(2**20, 'float32')), None\n%timing auto"
    )


def test_every_reply_has_figures_and_python_time_shows_no_line(kernel):
    for code in ("time.sleep(0.12)", "time.sleep(0.12); 1 / 0"):
        cell = kernel.attempt(code)
        assert set(cell.timing) == {"wall_ms", *PHASES}
        assert cell.timing["wall_ms"] >= 120
        assert [cell.timing[phase] for phase in PHASES] == [0, 0, 0, 0]
        assert cell.displays == []


def test_a_slow_cell_shows_a_line_that_adds_up(kernel):
    cell = kernel.run(SLOW)
    assert cell.timing["trace_ms"] >= 120 and cell.timing["run_ms"] > 0
    assert sum(cell.timing[phase] for phase in PHASES) <= cell.timing["wall_ms"]
    (shown,) = cell.displays
    times, counts, memory = shown["text/plain"].split(" · ")
    wall, *parts = map(int, re.findall(r"\d+", times.replace(",", "")))
    assert len(parts) == 5 and sum(parts) == wall == pytest.approx(cell.timing["wall_ms"], abs=0.51)
    assert counts.startswith("2 cache hits, 1 miss,")
    assert memory == "memory +12.0 MiB"
    assert "color" not in shown["text/html"]


def test_phases_of_several_threads_are_not_passed_off_as_wall_time(kernel):
    cell = kernel.run(
        "import threading\n"
        "together = threading.Barrier(4)\n"
        "def work(): fx.jit(lambda x: (together.wait(), time.sleep(0.3), x)[2])(ones)\n"
        "threads = [threading.Thread(target=work) for _ in range(4)]\n"
        "[t.start() for t in threads], [t.join() for t in threads];"
    )
    assert "over all threads" in cell.displays[0]["text/plain"]


def test_the_timing_magic(kernel):
    kernel.run("%timing on")
    assert "0 cache hits" in kernel.run("pass").displays[0]["text/plain"]
    assert kernel.run("pass", silent=True).displays == []
    kernel.run("%timing off")
    assert kernel.run(SLOW).displays == []
    assert "on, auto or off" in kernel.attempt("%timing loud").stderr
    assert kernel.run("%timing").stdout == "timing is off\n"


def test_time_and_timeit_include_the_work(kernel):
    kernel.run("a = ones.reshape(1024, 1024)[:400]; a @ a.T;")
    cell = kernel.run("%time product = a @ a.T")
    number, unit = re.search(r"Wall time: ([\d.]+) (\S+)", cell.stdout).groups()
    shown_ms = float(number) * {"s": 1000, "ms": 1, "μs": 0.001}[unit]
    assert 0 < cell.timing["run_ms"] <= shown_ms * 1.01
    cell = kernel.run("%timeit -q -n 2 -r 2 -v measured a @ a.T\nprint(sum(measured.all_runs))")
    assert 0 < cell.timing["run_ms"] <= float(cell.stdout) * 1000


@pytest.mark.parametrize("name", ["ferrax", "python3"])
def test_time_and_timeit_wait_for_queued_work(start_kernel, name):
    """A stand-in for a GPU's queue, which takes time only when it is waited for."""
    kernel = start_kernel(name=name)
    kernel.run(
        "import time, ferrax.numpy, ferrax._core\n"
        "queue = []\n"
        "def wait():\n"
        "    while queue: time.sleep(queue.pop())\n"
        "ferrax._core.synchronize = wait"
    )
    assert re.search(r"Wall time: \S+ m?s", kernel.run("%time queue.append(0.02)").stdout)
    best = kernel.run("%timeit -q -n 1 -r 2 -v measured queue.append(0.02)\nmeasured.best").result
    assert float(best) >= 0.02
