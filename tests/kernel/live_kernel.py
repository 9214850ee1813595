"""A real ferrax kernel behind jupyter_client, for tests in any folder.

`pyproject.toml` loads this module as a pytest plugin, so a test only names a fixture:

    def test_sum(kernel):
        assert kernel.run("1 + 1").result == "2"
"""

import os
import time
from dataclasses import dataclass

import pytest
import zmq
from jupyter_client.manager import KernelManager

TIMEOUT = 60


@dataclass
class Cell:
    """What one request produced."""

    reply: dict
    outputs: list

    @property
    def content(self):
        return self.reply["content"]

    @property
    def status(self):
        return self.content["status"]

    @property
    def ename(self):
        return self.content.get("ename")

    @property
    def timing(self):
        return self.reply["metadata"]["ferrax"]

    def contents(self, msg_type):
        return [m["content"] for m in self.outputs if m["msg_type"] == msg_type]

    def _stream(self, name):
        return "".join(c["text"] for c in self.contents("stream") if c["name"] == name)

    @property
    def stdout(self):
        return self._stream("stdout")

    @property
    def stderr(self):
        return self._stream("stderr")

    @property
    def bundle(self):
        """The MIME bundle of the cell's last expression."""
        (result,) = self.contents("execute_result")
        return result["data"]

    @property
    def result(self):
        return self.bundle["text/plain"]

    @property
    def displays(self):
        return [content["data"] for content in self.contents("display_data")]


def parent_id(message):
    return message["parent_header"].get("msg_id")


class Client:
    """One frontend. Messages for other requests are kept until a test asks for them."""

    def __init__(self, manager):
        self.manager = manager
        self.client = manager.client(context=manager.context, session=manager.session.clone())
        self.client.session.session = os.urandom(8).hex()
        self.client.start_channels(hb=False)
        self._unclaimed = {"shell": [], "iopub": []}
        self.published(lambda message: message["msg_type"] == "iopub_welcome")

    def _next(self, channel, matches):
        unclaimed = self._unclaimed[channel]
        for index, message in enumerate(unclaimed):
            if matches(message):
                return unclaimed.pop(index)
        while not matches(message := getattr(self.client, f"get_{channel}_msg")(timeout=TIMEOUT)):
            unclaimed.append(message)
        return message

    def published(self, matches):
        """Wait for an iopub message."""
        return self._next("iopub", matches)

    def reply(self, msg_id):
        return self._next("shell", lambda message: parent_id(message) == msg_id)

    def outputs(self, msg_id):
        """Wait for a request's idle status, and return what came before it."""
        outputs = []
        while True:
            message = self.published(lambda message: parent_id(message) == msg_id)
            if message["content"].get("execution_state") == "idle":
                return outputs
            if message["msg_type"] not in ("status", "execute_input"):
                outputs.append(message)

    def finish(self, msg_id):
        outputs = self.outputs(msg_id)
        return Cell(self.reply(msg_id), outputs)

    def attempt(self, code, **options):
        """Run a cell that may fail."""
        return self.finish(self.client.execute(code, **options))

    def run(self, code, **options):
        """Run a cell that must succeed."""
        cell = self.attempt(code, **options)
        assert cell.status == "ok", "\n".join([cell.stderr, *cell.content.get("traceback", [])])
        return cell

    def start(self, code):
        """Send a cell, and return its id once it is running."""
        msg_id = self.client.execute(f"print('started', flush=True)\n{code}")
        self.published(lambda m: parent_id(m) == msg_id and m["msg_type"] == "stream")
        return msg_id

    def send(self, msg_type, content, channel="shell", buffers=None):
        """Send any message, and return its id."""
        socket = getattr(self.client, f"{channel}_channel").socket
        return self.client.session.send(socket, msg_type, content, buffers=buffers)["msg_id"]

    def request(self, msg_type, **content):
        return self.finish(self.send(msg_type, content))

    def control(self, msg_type, **content):
        self.send(msg_type, content, "control")
        return self.client.get_control_msg(timeout=TIMEOUT)["content"]

    def close(self):
        self.client.stop_channels()


class LiveKernel(Client):
    """A kernel process with its first client, and its own IPython folder and log."""

    def __init__(self, folder, name="ferrax", arguments=(), env=None, key=None, **manager_options):
        context = zmq.Context()
        context.setsockopt(zmq.RECONNECT_IVL, 5)
        manager = KernelManager(kernel_name=name, context=context, **manager_options)
        # With orjson installed, the client would read a long integer as a float.
        manager.session.packer = "json"
        if key is not None:
            manager.session.key = key
        environment = {**os.environ, "IPYTHONDIR": str(folder / "ipython"), **(env or {})}
        # It would hide faults in the capture of buffered C output.
        environment.pop("PYTHONUNBUFFERED", None)
        self.folder = folder
        self._log = (folder / "kernel.log").open("ab")
        manager.start_kernel(
            extra_arguments=list(arguments), env=environment, cwd=folder, stderr=self._log
        )
        super().__init__(manager)

    @property
    def log(self):
        return (self.folder / "kernel.log").read_text()

    def interrupt(self):
        self.manager.interrupt_kernel()

    def close(self):
        super().close()
        if self.manager.has_kernel:
            self.manager.shutdown_kernel(now=True)
        self.manager.context.destroy(linger=0)
        self._log.close()


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One kernel for all tests of a module."""
    live = LiveKernel(tmp_path_factory.mktemp("kernel"))
    yield live
    live.close()


@pytest.fixture
def start_kernel(tmp_path):
    """Start kernels of a test's own, in its `tmp_path`. Takes the options of `LiveKernel`."""
    started = []

    def start(**options):
        started.append(LiveKernel(tmp_path, **options))
        return started[-1]

    yield start
    for live in started:
        live.close()
