"""Printed output: complete, in order, and under the right cell."""

import json
import os
import time

import pytest
import zmq
from jupyter_client import KernelManager
from live_kernel import TIMEOUT, parent_id


@pytest.fixture(autouse=True, scope="module")
def imports(kernel):
    kernel.run("import ctypes, io, os, subprocess, sys, threading, time\nlibc = ctypes.CDLL(None)")


def test_c_output_with_the_gil_held(kernel):
    assert kernel.run("ctypes.PyDLL(None).printf(b'1' * 200_000);").stdout == "1" * 200_000


def test_python_c_and_subprocess_output_keep_their_order(kernel):
    cell = kernel.run(
        "for i in range(20):\n"
        "    print('a'); libc.printf(b'b\\n'); os.system('echo c'); libc.printf(b'd')\n"
        "    print('e'); os.write(1, b'f'); print('g', file=sys.__stdout__)\n"
        "subprocess.run(['echo', 'h'], stdout=sys.stdout); libc.printf(b'i');"
    )
    assert cell.stdout == "a\nb\nc\nde\nfg\n" * 20 + "h\ni"


@pytest.mark.parametrize(("rounds", "writes"), [(20_000, 2), (20, 60_000)], ids=["often", "rarely"])
def test_order_holds_in_the_tightest_loop(kernel, rounds, writes):
    cell = kernel.run(
        "def loop(text=sys.stdout.write, raw=os.write):\n"
        f"    for _ in range({rounds}):\n"
        f"        for _ in range({writes}): text('a')\n"
        "        raw(1, b'b'); text('c')\n"
        "loop()"
    )
    assert [len(run) for run in cell.stdout.split("bc")] == [writes] * rounds + [0]


def test_stdout_and_stderr_stay_apart_and_in_order(kernel):
    cell = kernel.run("print(1); print(2, file=sys.stderr); print(3); os.write(2, b'4');")
    streams = [(content["name"], content["text"]) for content in cell.contents("stream")]
    assert streams == [("stdout", "1\n"), ("stderr", "2\n"), ("stdout", "3\n"), ("stderr", "4")]


@pytest.mark.parametrize("write", ["sys.stdout.buffer.write(byte)", "os.write(1, byte)"])
def test_characters_written_a_byte_at_a_time(kernel, write):
    cell = kernel.run(
        "for value in 'é😀'.encode() + b'\\xff!\\xe2':\n"
        f"    byte = bytes([value]); {write}; sys.stdout.flush()"
    )
    assert cell.stdout == "é😀�!�"


def test_lone_surrogates_are_replaced_everywhere(kernel):
    cell = kernel.attempt(
        "text = 'a\\ud800b'; print(text)\n"
        "display({'text/plain': text}, raw=True); raise ValueError(text)"
    )
    assert cell.stdout == "a�b\n"
    assert cell.displays == [{"text/plain": "a�b"}]
    assert cell.content["evalue"] == cell.contents("error")[0]["evalue"] == "a�b"
    msg_id = kernel.send("execute_request", rb'{"code": "print(\"a\ud800b\")"}')
    assert kernel.finish(msg_id).stdout == "a�b\n"


@pytest.mark.parametrize("flush", [False, True])
def test_prints_are_coalesced(kernel, flush):
    cell = kernel.run(f"for i in range(50_000): print(i, flush={flush})")
    assert cell.stdout == "".join(f"{i}\n" for i in range(50_000))
    assert len(cell.outputs) < 1000


def test_one_long_write_goes_out_in_pieces(kernel):
    cell = kernel.run("print('€' * 2_000_000, end='')")
    assert cell.stdout.count("€") == len(cell.stdout) == 2_000_000
    assert len(cell.outputs) > 1


def test_output_shows_while_the_cell_still_runs(kernel):
    msg_id = kernel.client.execute("print('early'); time.sleep(600)")
    kernel.published(lambda m: parent_id(m) == msg_id and m["content"].get("text") == "early\n")
    kernel.interrupt()
    assert kernel.finish(msg_id).ename == "KeyboardInterrupt"


def test_a_rewrapped_stdout_works_and_does_not_close_the_real_one(kernel):
    cell = kernel.run("real = sys.stdout; sys.stdout = io.TextIOWrapper(real.buffer); print('a')")
    assert cell.stdout == "a\n"
    assert kernel.run("sys.stdout = real; print('b')").stdout == "b\n"


def test_displays_read_late_all_arrive(kernel):
    msg_id = kernel.client.execute(
        "for i in range(12_000): display({'text/plain': f'{i:1000}'}, raw=True)"
    )
    kernel.reply(msg_id)
    shown = [int(m["content"]["data"]["text/plain"]) for m in kernel.outputs(msg_id)]
    assert shown == list(range(12_000))


def test_a_thread_prints_to_the_latest_cell_unless_pinned(kernel):
    first = kernel.client.execute(
        "go, shell = threading.Event(), get_ipython()\n"
        "def talk(word, parent):\n"
        "    if parent: shell.kernel.set_parent(None, parent)\n"
        "    go.wait(); print(word)\n"
        "jobs = [('free', None), ('pinned', shell.kernel.get_parent())]\n"
        "threads = [threading.Thread(target=talk, args=job) for job in jobs]\n"
        "for thread in threads: thread.start()"
    )
    kernel.finish(first)
    assert kernel.run("go.set()\nfor thread in threads: thread.join()").stdout == "free\n"
    assert kernel.published(lambda m: parent_id(m) == first)["content"]["text"] == "pinned\n"


def test_completions_and_silent_runs_do_not_take_over_background_output(kernel):
    cue = kernel.folder / "cue"
    cell = kernel.client.execute(
        "job = subprocess.Popen('until [ -e cue ]; do sleep 0.01; done; echo late', shell=True)"
    )
    kernel.finish(cell)
    kernel.request("is_complete_request", code="1")
    kernel.run("1", silent=True)
    cue.touch()
    assert parent_id(kernel.published(lambda m: m["content"].get("text") == "late\n")) == cell


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_a_forked_child_prints_and_ends_with_its_cell(kernel, ending, status):
    cell = kernel.run(
        "if pid := os.fork():\n"
        "    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))\n"
        f"else:\n    print('child'); display([1]); print('part', end=' '); {ending}"
    )
    assert cell.stdout == f"child\n[1]\npart {status}\n"
    assert ("ZeroDivisionError" in cell.stderr) == (status == 1)


def test_pool_workers_print(kernel):
    cell = kernel.run(
        "import multiprocessing\n"
        "def square(x):\n    print('at', x); return x * x\n"
        "with multiprocessing.get_context('fork').Pool(3) as pool:\n"
        "    out = pool.map(square, range(9))\n"
        "sum(out)"
    )
    assert sorted(cell.stdout.splitlines()) == [f"at {x}" for x in range(9)]
    assert cell.result == "204"


def subscriber(kernel):
    """A second iopub socket that holds next to nothing by itself."""
    socket = kernel.manager.context.socket(zmq.SUB)
    socket.rcvhwm, socket.linger = 1, 0
    socket.subscribe(b"")
    socket.connect(f"tcp://{kernel.manager.ip}:{kernel.manager.iopub_port}")
    socket.recv_multipart()
    return socket


FLOOD = "for sent in range(100): print('x' * 999_999)"


def test_a_stalled_client_does_not_stall_another(start_kernel):
    kernel = start_kernel()
    with subscriber(kernel):
        assert len(kernel.run(FLOOD).stdout) == 100_000_000
    assert "stopped reading" in kernel.log


def test_a_lone_slow_reader_slows_the_cell_and_loses_nothing(start_kernel):
    kernel = start_kernel()
    kernel.run("pass")
    kernel.client.iopub_channel.socket.close()
    with subscriber(kernel) as socket:
        kernel.client.execute(FLOOD)
        time.sleep(2)
        assert not kernel.client.shell_channel.msg_ready()
        assert kernel.control("kernel_info_request")["status"] == "ok"
        printed = 0
        while printed < 100 * 999_999:
            assert socket.poll(60_000)
            content = socket.recv_multipart()[-1]
            printed += json.loads(content).get("text", "").count("x")
    assert printed == 100 * 999_999
    assert kernel.log == ""


def test_stop_works_while_a_reader_holds_the_cell_up(start_kernel):
    kernel = start_kernel()
    kernel.run("pass")
    kernel.client.iopub_channel.socket.close()
    with subscriber(kernel):
        msg_id = kernel.client.execute("while True: print('x' * 999_999)")
        time.sleep(1)
        kernel.interrupt()
        assert kernel.reply(msg_id)["content"]["ename"] == "KeyboardInterrupt"
        assert kernel.log == ""


def test_flushed_output_survives_a_crash(start_kernel):
    kernel = start_kernel()
    kernel.client.execute("import os; print('last words', flush=True); os.abort()")
    kernel.published(lambda m: m["content"].get("text") == "last words\n")
    kernel.manager.provisioner.process.wait()
    assert "Fatal Python error: Aborted" in kernel.log


def test_much_output_waits_for_the_first_subscriber(tmp_path):
    manager = KernelManager(kernel_name="ferrax")
    manager.start_kernel(env=os.environ | {"IPYTHONDIR": str(tmp_path)}, cwd=tmp_path)
    try:
        with manager.connect_shell() as shell:
            code = "print('x' * 5_000_000, flush=True); open('printed', 'w').close(); print('end')"
            manager.session.send(shell, "execute_request", {"code": code})
            deadline = time.monotonic() + 3
            while not (tmp_path / "printed").exists() and time.monotonic() < deadline:
                time.sleep(0.01)
            with manager.connect_iopub() as iopub:
                text, iopub.rcvtimeo = "", TIMEOUT * 1000
                while not text.endswith("end\n"):
                    text += manager.session.recv(iopub, 0)[1]["content"].get("text", "")
        assert text == "x" * 5_000_000 + "\nend\n"
    finally:
        manager.shutdown_kernel(now=True)
