"""`ferrax serve`, through Jupyter Server's own REST and WebSocket interfaces."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import websocket
from live_kernel import TIMEOUT

SERVE = [sys.executable, "-m", "ferrax", "serve"]
SQUARES = "import ferrax as fx, ferrax.numpy as jnp\nf = fx.jit(lambda x: (x * x).sum())"


class Server:
    def __init__(self, url, home):
        parts, self.home = urlsplit(url), home
        self.host, (self.token,) = parts.netloc, parse_qs(parts.query)["token"]

    def connections(self):
        return [json.loads(path.read_text()) for path in self.home.glob("kernel-*.json")]

    def request(self, path, body=None, token=None):
        headers = {"Authorization": f"token {self.token if token is None else token}"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://{self.host}/api/{path}", data, headers)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=TIMEOUT) as response:
            return json.load(response)


class Kernel:
    def __init__(self, server, **options):
        self.server, self.session = server, uuid.uuid4().hex
        self.model = server.request("kernels", options)
        self.connect()

    def connect(self, token=None):
        query = f"session_id={self.session}&token={self.server.token if token is None else token}"
        url = f"ws://{self.server.host}/api/kernels/{self.model['id']}/channels?{query}"
        self.socket = websocket.create_connection(url, TIMEOUT, http_no_proxy=["*"])

    def send(self, code):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
        header |= {"session": self.session, "username": "", "date": ""}
        message = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
        self.socket.send(json.dumps({**message, "content": {"code": code, "silent": False}}))
        self.request = header["msg_id"]

    def printed(self, until=None):
        """What the last request prints, up to the text `until` or else to its end."""
        text = ""
        while until is None or until not in text:
            message = json.loads(self.socket.recv())
            if message["parent_header"].get("msg_id") != self.request:
                continue
            assert message["msg_type"] != "error", message["content"]
            text += message["content"].get("text", "")
            if message["content"].get("execution_state") == "idle":
                break
        return text

    def run(self, code):
        self.send(code)
        return self.printed()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    # Its path is too long for a socket's.
    home = tmp_path_factory.mktemp("server") / ("long" * 30)
    home.mkdir()
    # A careless configuration must not open the server.
    careless = "c.IdentityProvider.token = ''\nc.KernelManager.transport = 'tcp'\n"
    (home / "jupyter_server_config.py").write_text(careless)
    names = ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR", "TMPDIR")
    folders = dict.fromkeys(names, str(home))
    options = ["--threads", "2", "--kernel", "small,device=cpu,threads=1,memory=500MB,jax"]
    command = [*SERVE, "--port", "0", "--root", home, *options, "--", "--allow-root"]
    with subprocess.Popen(
        command, env=os.environ | folders, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            server = Server(process.stdout.readline().split()[-1], home)
            yield server
            sockets = {Path(connection["ip"]).parent for connection in server.connections()}
        finally:
            process.terminate()
    assert process.returncode == 0
    assert not any(folder.exists() for folder in sockets)


@pytest.fixture(scope="module")
def kernels(server):
    with ThreadPoolExecutor(4) as pool:
        kernels = list(pool.map(lambda _: Kernel(server), range(4)))
        list(pool.map(lambda kernel: kernel.run(SQUARES), kernels))
    yield kernels
    for kernel in kernels:
        kernel.socket.close()


def test_four_kernels_run_at_once(server, kernels, tmp_path):
    assert server.host.startswith("127.0.0.1:")
    assert {kernel.model["name"] for kernel in kernels} == {"ferrax"}
    for number, kernel in enumerate(kernels):
        # None gets past this until all four are running.
        kernel.send(
            f"import os, time\nos.mkdir('{tmp_path}/{number}')\n"
            f"while len(os.listdir('{tmp_path}')) < 4: time.sleep(0.01)\n"
            f"print(f(jnp.full(100_000, {number})))"
        )
    assert [int(kernel.printed()) for kernel in kernels] == [0, 100_000, 400_000, 900_000]


def test_output_waits_for_a_client_that_reconnects(server, kernels, tmp_path):
    kernel, gone, written = kernels[0], tmp_path / "gone", tmp_path / "written"
    kernel.send(
        "import os, time\nprint('before', flush=True)\n"
        f"while not os.path.exists('{gone}'): time.sleep(0.01)\n"
        f"for i in range(50): print(f(jnp.asarray(i)), flush=True)\nos.mkdir('{written}')\n"
        f"while os.path.exists('{gone}'): time.sleep(0.01)\nprint('after')"
    )
    assert kernel.printed(until="\n") == "before\n"
    kernel.socket.close()
    wait_until(lambda: server.request(f"kernels/{kernel.model['id']}")["connections"] == 0)
    gone.mkdir()
    wait_until(written.exists)
    kernel.connect()
    gone.rmdir()
    assert kernel.printed().split() == [*(str(i * i) for i in range(50)), "after"]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("token", ["", "wrong"])
def test_nothing_is_served_without_the_token(server, kernels, token):
    with pytest.raises(urllib.error.HTTPError, match="403"):
        server.request("kernels", token=token)
    with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
        kernels[0].connect(token)


@pytest.mark.parametrize("name", ["ferrax", "python3"])
def test_every_kernel_listens_only_in_a_private_folder(server, name):
    kernel = Kernel(server, name=name)
    probe = (
        "import os, psutil\n"
        "print(os.getpid(), *{x.laddr for x in psutil.Process().net_connections('unix')})"
    )
    with contextlib.closing(kernel.socket):
        before, *paths = kernel.run(probe).split()
    server.request(f"kernels/{kernel.model['id']}/restart", {})
    kernel.connect()
    with contextlib.closing(kernel.socket):
        after, *same = kernel.run(probe).split()
    assert before != after and len(paths) == 5 and sorted(paths) == sorted(same)
    assert {Path(path).parent.stat().st_mode & 0o777 for path in paths} == {0o700}
    assert {connection["transport"] for connection in server.connections()} == {"ipc"}


def test_no_other_user_can_read_the_token_or_a_key(server, kernels):
    secrets = [server.token, *(connection["key"] for connection in server.connections())]
    files = [path for path in server.home.iterdir() if path.is_file()]
    holders = [path for path in files if any(x.encode() in path.read_bytes() for x in secrets)]
    assert {path.stat().st_mode & 0o077 for path in holders} == {0}


def test_the_others_carry_on_when_one_is_killed(kernels, tmp_path):
    *others, victim = kernels
    pid = int(victim.run("import os; print(os.getpid())"))
    for kernel in kernels:
        kernel.send(
            f"import os\nprint('running', flush=True)\nwhile not os.listdir('{tmp_path}'): "
            "f(jnp.ones(9)); os.sched_yield()\nprint(f(jnp.arange(4)))"
        )
        kernel.printed(until="running\n")
    os.kill(pid, signal.SIGKILL)
    (tmp_path / "killed").touch()
    assert [kernel.printed() for kernel in others] == ["14\n"] * 3


def test_each_kernel_has_its_own_resources(server, kernels):
    probe = (
        "import os, ferrax.numpy as jnp\nprint(os.environ['FERRAX_NUM_THREADS'])\n"
        "try: print(jnp.ones(150_000_000).device)\nexcept MemoryError: print('refused')"
    )
    small = Kernel(server, name="small")
    with contextlib.closing(small.socket):
        assert small.run(probe).split() == ["1", "refused"]
        assert (
            small.run("import jax; print(jax.__name__, os.environ['FERRAX_DEVICE'])")
            == "ferrax cpu\n"
        )
    assert kernels[0].run(probe).split() == ["2", "cpu:0"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--threads 0", "from 1 to 1024"),
        ("--memory lots", "4GB"),
        ("--kernel a,device=tpu", "cuda:1"),
        ("--kernel a,cores=2", "threads="),
        ("--kernel ../a", "must start with"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(options, complaint):
    result = subprocess.run([*SERVE, *options.split()], capture_output=True, text=True)
    assert result.returncode == 2
    assert complaint in result.stderr
