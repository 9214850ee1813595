"""Another user of the machine, who is a child of these tests, reads nothing from their kernels."""

import json
import os
import socket
import subprocess
import sys
import tempfile

import psutil
import pytest
from live_kernel import TIMEOUT, eventually

OTHER = 54321
CHANNELS = ["shell", "control", "stdin", "iopub", "hb"]
# A kernel greets whomever it admits.
VISIT = """
import encodings.idna, json, os, socket, sys
uid, addresses, waits = json.loads(sys.argv[1])
os.setuid(uid)
for address in addresses:
    try:
        if isinstance(address, str):
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(address)
        else:
            connection = socket.create_connection(tuple(address))
        with connection:
            print("greeted" if waits and connection.recv(1) else "closed")
    except PermissionError:
        print("denied")
"""

needs_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="only root can act as another user"
)


def visit(uid, addresses, waits=True):
    command = [sys.executable, "-S", "-c", VISIT, json.dumps([uid, addresses, waits])]
    return set(subprocess.check_output(command, text=True, timeout=TIMEOUT).split())


def ports(kernel):
    return [getattr(kernel.manager, f"{channel}_port") for channel in CHANNELS]


def own_addresses(family):
    interfaces = psutil.net_if_addrs().values()
    return [x.address for addresses in interfaces for x in addresses if x.family == family]


@needs_root
def test_another_user_is_refused_on_every_port_and_address_and_logged_once(start_kernel):
    kernel = start_kernel(ip="0.0.0.0")
    hosts = ["127.0.0.2", *own_addresses(socket.AF_INET)]
    addresses = [(host, port) for host in hosts for port in ports(kernel)]
    assert visit(OTHER, addresses * 10) == {"closed"}
    assert visit(0, addresses) == {"greeted"}
    assert kernel.run("1").result == "1"
    assert kernel.log.count(f"another user, uid {OTHER}") == len(CHANNELS)


@needs_root
def test_another_user_is_refused_over_ipv6(tmp_path):
    hosts = own_addresses(socket.AF_INET6)
    if "::1" not in hosts:
        pytest.skip("this machine has no IPv6")
    # jupyter_client chooses ports for IPv4 only.
    holders = [socket.create_server(("::", 0), family=socket.AF_INET6) for _ in CHANNELS]
    chosen = {f"{x}_port": y.getsockname()[1] for x, y in zip(CHANNELS, holders, strict=True)}
    for holder in holders:
        holder.close()
    file = tmp_path / "kernel.json"
    file.write_text(json.dumps({"ip": "::", "key": "secret", **chosen}))
    command = [sys.executable, "-m", "ferrax.kernel", "-f", file]
    with subprocess.Popen(command, env=os.environ | {"IPYTHONDIR": str(tmp_path)}) as process:
        try:
            eventually(lambda: len(psutil.Process(process.pid).net_connections()) == len(CHANNELS))
            addresses = [(host, port) for host in [*hosts, "127.0.0.1"] for port in chosen.values()]
            assert visit(OTHER, addresses) == {"closed"}
            assert visit(0, addresses) == {"greeted"}
        finally:
            process.kill()


@needs_root
def test_an_ordinary_users_kernel_admits_that_user_and_root(start_kernel):
    kernel = start_kernel(arguments=["--HistoryManager.enabled=False"])
    kernel.run(f"import os; os.seteuid({OTHER})")
    addresses = [(kernel.manager.ip, port) for port in ports(kernel)]
    assert visit(OTHER, addresses) == visit(0, addresses) == {"greeted"}
    assert visit(OTHER + 1, addresses) == {"closed"}


@needs_root
def test_a_peer_that_closes_before_it_is_accepted_is_refused(start_kernel):
    kernel = start_kernel()
    process = psutil.Process(int(kernel.run("import os; os.getpid()").result))
    process.suspend()
    visit(OTHER, [(kernel.manager.ip, kernel.manager.shell_port)], waits=False)
    process.resume()
    eventually(lambda: "refused a peer on shell" in kernel.log)


def test_socket_files_and_history_are_private_whatever_the_umask(start_kernel):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        umask = os.umask(0)
        try:
            kernel = start_kernel(transport="ipc", ip=f"{folder}/k")
        finally:
            os.umask(umask)
        history = kernel.run("print(get_ipython().history_manager.hist_file)").stdout.strip()
        paths = [f"{folder}/k-{port}" for port in ports(kernel)]
        assert {os.stat(path).st_mode & 0o777 for path in [*paths, history]} == {0o600}
        if os.geteuid() == 0:
            assert visit(OTHER, paths) == {"denied"}
