"""Starting, restarting and ending."""

import json
import os
import socket
import subprocess
import sys

import psutil
import pytest
from jupyter_client import BlockingKernelClient, write_connection_file
from live_kernel import TIMEOUT, eventually

KERNEL = [sys.executable, "-m", "ferrax.kernel"]


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def restart(kernel, now):
    kernel.manager.restart_kernel(now=now)
    kernel.published(lambda message: message["msg_type"] == "iopub_welcome")


def test_shutdown_replies_runs_exit_handlers_and_ends_children(start_kernel):
    kernel = start_kernel()
    cell = kernel.run(
        "import atexit, subprocess; atexit.register(print, 'goodbye')\n"
        "subprocess.Popen(\"trap '' INT; echo; exec sleep 600\", shell=True).pid"
    )
    kernel.start("import time; time.sleep(600)")
    assert kernel.control("shutdown_request", restart=True) == {"status": "ok", "restart": True}
    kernel.published(lambda message: message["content"].get("text") == "goodbye\n")
    assert kernel.manager.provisioner.process.wait(TIMEOUT) == 0
    eventually(lambda: has_ended(int(cell.result)))
    assert kernel.log == ""


def test_exit_ends_the_kernel(start_kernel):
    kernel = start_kernel()
    assert kernel.run("exit").content["payload"] == [{"source": "ask_exit", "keepkernel": False}]
    assert kernel.manager.provisioner.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize("now", [False, True], ids=["asked", "killed"])
@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_restart(start_kernel, tmp_path_factory, transport, now):
    address = {"ip": str(tmp_path_factory.mktemp("ipc") / "k")} if transport == "ipc" else {}
    kernel = start_kernel(transport=transport, **address)
    kernel.run("x = 1")
    restart(kernel, now)
    cell = kernel.attempt("x")
    assert (cell.ename, cell.content["execution_count"]) == ("NameError", 1)


def test_a_forked_child_does_not_hold_the_ports(start_kernel):
    kernel = start_kernel()
    cell = kernel.run(
        "import os, time\nif not (pid := os.fork()): os.setsid(); time.sleep(99)\npid"
    )
    child = int(cell.result)
    try:
        eventually(lambda: os.getsid(child) == child)
        restart(kernel, now=True)
        assert kernel.run("1").result == "1"
    finally:
        psutil.Process(child).kill()


def test_an_empty_key(start_kernel):
    assert start_kernel(key=b"").run("1").result == "1"


@pytest.fixture
def launch(tmp_path):
    """Launch a kernel as an editor does: without a kernelspec."""
    path, _ = write_connection_file(
        str(tmp_path / "with space.json"), ip="127.0.0.1", key=b"k", signature_scheme="hmac-sha512"
    )
    client = BlockingKernelClient(connection_file=path)
    client.load_connection_file()
    processes = []

    def start(command, *arguments):
        env = {**os.environ, "IPYTHONDIR": str(tmp_path)}
        command = [*command, *(argument.format(path) for argument in arguments)]
        processes.append(subprocess.Popen(command, env=env, start_new_session=True))
        client.start_channels(hb=False)
        client.wait_for_ready(TIMEOUT)
        return processes[-1], client

    yield start
    client.stop_channels()
    for process in processes:
        process.kill()
        process.wait()


def test_vs_codes_command_line(launch):
    _, client = launch(KERNEL, "--ip=127.0.0.1", '--Session.key=b"k"', '--f="{}"')
    assert client.execute_interactive("1", timeout=TIMEOUT)["content"]["status"] == "ok"


UNSTOPPABLE = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(600)"


@pytest.mark.parametrize("cell", ["pass", UNSTOPPABLE], ids=["idle", "unstoppable"])
def test_the_kernel_exits_when_its_launcher_dies(launch, cell):
    script = (
        "import os, subprocess, sys\n"
        "subprocess.run(sys.argv[1:], env={**os.environ, 'JPY_PARENT_PID': str(os.getpid())})"
    )
    launcher, client = launch([sys.executable, "-c", script, *KERNEL], "-f", "{}")
    (kernel,) = psutil.Process(launcher.pid).children()
    client.execute(cell)
    launcher.kill()
    eventually(lambda: has_ended(kernel.pid))


PORTS = {f"{name}_port": 1 for name in ("shell", "iopub", "stdin", "control", "hb")}


def failure(*arguments):
    result = subprocess.run([*KERNEL, *arguments], capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "cannot read the connection file"),
        ("{", "line 1"),
        (json.dumps({"key": ""}), "shell_port"),
        (json.dumps(PORTS), "key"),
        (json.dumps({**PORTS, "key": "", "hb_port": 70000}), "hb_port is 70000"),
        (json.dumps({**PORTS, "key": "", "transport": "udp"}), "udp"),
        (json.dumps({**PORTS, "key": "k", "signature_scheme": "hmac-md5"}), "hmac-md5"),
    ],
)
def test_a_bad_connection_file_gets_one_line(tmp_path, text, complaint):
    path = tmp_path / "kernel.json"
    if text is not None:
        path.write_text(text)
    assert complaint in failure("-f", str(path))


def test_a_missing_option_or_a_taken_port_gets_one_line(tmp_path):
    assert "usage" in failure()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        path = tmp_path / "kernel.json"
        path.write_text(json.dumps({"key": "", **dict.fromkeys(PORTS, taken.getsockname()[1])}))
        assert "cannot listen on" in failure("-f", str(path))
