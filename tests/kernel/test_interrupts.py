"""Stop, by signal and by message."""

import random
import time

import pytest
from live_kernel import TIMEOUT

BLOCKERS = [
    "while True: pass",
    "time.sleep(99)",
    "await asyncio.sleep(99)",
    "await asyncio.sleep(0); time.sleep(99)",
    "async def hog(): time.sleep(99)\nawait asyncio.gather(hog())",
    "input()",
    "!sleep 99",
    "lines = !sleep 99",
    "threading.Event().wait()",
]


@pytest.fixture(autouse=True, scope="module")
def imports(kernel):
    kernel.run("import asyncio, signal, threading, time\n!true")


@pytest.mark.parametrize("mode", ["signal", "message"])
@pytest.mark.parametrize("blocker", BLOCKERS)
def test_stop_raises_and_keeps_variables(kernel, blocker, mode):
    kernel.run("progress = 0")
    msg_id = kernel.start(f"progress = 1\n{blocker}\nprogress = 2")
    time.sleep(0.15)
    if mode == "signal":
        kernel.interrupt()
    else:
        assert kernel.control("interrupt_request") == {"status": "ok"}
    cell = kernel.finish(msg_id)
    assert cell.ename == "KeyboardInterrupt"
    assert [error["ename"] for error in cell.contents("error")] == ["KeyboardInterrupt"]
    assert "ferrax/kernel" not in "".join(cell.content["traceback"])
    assert kernel.run("progress").result == "1"


def test_stop_is_ignored_when_idle(kernel):
    for _ in range(20):
        time.sleep(0.005)
        kernel.interrupt()
        assert kernel.run("time.sleep(0.001); 1").result == "1"


def test_a_cell_may_catch_the_interrupt_and_go_on(kernel):
    msg_id = kernel.client.execute(
        "try:\n print(flush=True); time.sleep(99)\nexcept KeyboardInterrupt:\n pass\n'went on'"
    )
    kernel.published(lambda m: m["content"].get("text") == "\n")
    kernel.interrupt()
    assert kernel.finish(msg_id).result == "'went on'"


def test_a_handler_lasts_for_its_own_cell_only(kernel):
    kernel.run("signal.signal(signal.SIGINT, signal.SIG_IGN)\nsignal.raise_signal(signal.SIGINT)")
    assert kernel.attempt("signal.raise_signal(signal.SIGINT)").ename == "KeyboardInterrupt"


def test_stop_in_a_callback_also_stops_the_cell(kernel):
    kernel.run(
        "def slow(info):\n"
        "    get_ipython().events.unregister('pre_run_cell', slow)\n"
        "    signal.raise_signal(signal.SIGINT)\n"
        "get_ipython().events.register('pre_run_cell', slow)"
    )
    assert kernel.attempt("time.sleep(99)").ename == "KeyboardInterrupt"


def test_stop_frees_a_kernel_blocked_by_a_background_task(kernel):
    kernel.run(
        "def hog(): print('hogging', flush=True); time.sleep(99)\n"
        "asyncio.get_running_loop().call_later(0.05, hog)"
    )
    kernel.published(lambda m: m["content"].get("text") == "hogging\n")
    msg_id = kernel.client.execute("1")
    time.sleep(0.2)
    kernel.interrupt()
    assert kernel.finish(msg_id).result == "1"


def test_stop_leaves_the_debugger(start_kernel):
    kernel = start_kernel()
    msg_id = kernel.client.execute("def f():\n    breakpoint()\n    return 1\nf()")
    assert "ipdb>" in kernel.client.get_stdin_msg(timeout=TIMEOUT)["content"]["prompt"]
    kernel.interrupt()
    assert "KeyboardInterrupt" in kernel.finish(msg_id).stdout
    assert kernel.run("2").result == "2"


def test_interrupts_at_random_moments_lose_no_reply(kernel):
    generator = random.Random(0)
    cells = ["sum(range(20_000))", "print(1); display(2)", "await asyncio.sleep(0.001)"]
    for _ in range(150):
        msg_id = kernel.client.execute(generator.choice(cells), stop_on_error=False)
        time.sleep(generator.uniform(0, 0.002))
        kernel.interrupt()
        cell = kernel.finish(msg_id)
        assert cell.status == "ok" or cell.ename == "KeyboardInterrupt"
    time.sleep(0.05)
    assert kernel.run("await asyncio.sleep(0); 1").result == "1"
