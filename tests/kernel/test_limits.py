"""Bad bytes on the ports of a kernel that these tests start."""

import contextlib
import random
import socket
import time

import pytest
import zmq
from live_kernel import TIMEOUT, Client, eventually

CHANNELS = ["shell", "control", "stdin", "iopub", "hb"]
GREETING = b"\xff\0\0\0\0\0\0\0\x01\x7f\x03\x00NULL".ljust(64, b"\0")
HANDSHAKE = GREETING + b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER"


def connect(kernel, channel):
    port = getattr(kernel.manager, f"{channel}_port")
    return socket.create_connection((kernel.manager.ip, port), timeout=TIMEOUT)


def long_frame(size):
    return b"\x02" + size.to_bytes(8)


def await_hangup(connection):
    with contextlib.suppress(ConnectionError):
        while connection.recv(4096):
            pass


def frames_of(kernel, code):
    session = kernel.client.session
    return session.serialize(session.msg("execute_request", {"code": code}))


def test_bad_signatures_and_replays_are_dropped(start_kernel):
    kernel = start_kernel()
    kernel.run("runs = 0")
    shell, frames = kernel.client.shell_channel.socket, frames_of(kernel, "runs += 1")
    delimiter, signature, *parts = frames
    for wrong in (b"", b"0" * 64, signature[:32], b"\xff"):
        shell.send_multipart([delimiter, wrong, *parts])
    shell.send_multipart(frames[:-1])
    assert kernel.run("runs").result == "0"
    for spelling in (signature, signature, signature.upper()):
        shell.send_multipart([delimiter, spelling, *parts])
    assert kernel.run("runs").result == "1"
    assert "signature does not match" in kernel.log and "repeats an earlier" in kernel.log


def test_the_kernels_own_messages_cannot_be_sent_back(start_kernel):
    kernel = start_kernel()
    kernel.client.execute("import comm; c = comm.create_comm(); c.on_msg(lambda _: 1); c.send()")
    while b'"comm_msg"' not in (frames := kernel.client.iopub_channel.socket.recv_multipart())[3]:
        pass
    kernel.client.shell_channel.socket.send_multipart(frames)
    eventually(lambda: "repeats an earlier" in kernel.log)


def test_deep_json_is_dropped(start_kernel):
    kernel = start_kernel()
    deep = b'{"code": "ran = 1", "x": ' + b"[" * 1_000_000 + b"]" * 1_000_000 + b"}"
    kernel.send("execute_request", deep)
    assert kernel.attempt("ran").ename == "NameError"
    assert "nests deeper than 100" in kernel.log


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize(
    "data",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        GREETING + b"\x06" + (5000).to_bytes(8),
        HANDSHAKE + long_frame(2**30 + 1),
        HANDSHAKE + long_frame(2**46),
        HANDSHAKE + long_frame(2**64 - 1),
    ],
    ids=["http", "handshake", "1GiB", "64TiB", "most"],
)
def test_an_oversized_or_foreign_start_is_refused_at_its_header(kernel, channel, data):
    with connect(kernel, channel) as connection:
        connection.settimeout(5)  # Less than the time allowed for a handshake.
        connection.sendall(data)
        await_hangup(connection)
    assert kernel.run("1").result == "1"


def test_random_bytes_end_nothing(kernel):
    generator = random.Random(0)
    for _ in range(300):
        start = HANDSHAKE[: generator.choice([0, 11, 64, 70, len(HANDSHAKE), len(HANDSHAKE)])]
        noise = bytes(generator.choices([0, 1, 2, 3, 4, 5, 9, 255], k=generator.randrange(200)))
        with connect(kernel, generator.choice(CHANNELS)) as connection:
            connection.sendall(start + noise)
    assert kernel.run("1").result == "1"


def test_unfinished_messages_share_one_budget(start_kernel):
    kernel = start_kernel(env={"FERRAX_MAX_MESSAGE_BYTES": "4000000"})
    with contextlib.ExitStack() as stack, contextlib.suppress(ConnectionError):
        for _ in range(2):
            connection = stack.enter_context(connect(kernel, "shell"))
            connection.sendall(HANDSHAKE + long_frame(3_900_000) + bytes(3_000_000))
        eventually(lambda: "together passed the size limit" in kernel.log)
        assert kernel.run("1").result == "1"
    eventually(lambda: "together passed the size limit" in kernel.log)


def test_idle_connections_do_not_lock_clients_out(kernel):
    kernel.run("pass")
    with contextlib.ExitStack() as stack:
        for channel, data in [("shell", HANDSHAKE), ("iopub", b"")] * 120:
            stack.enter_context(connect(kernel, channel)).sendall(data)
        newcomer = Client(kernel.manager)
        stack.callback(newcomer.close)
        assert newcomer.run("1").result == kernel.run("1").result == "1"


def test_zmtp_pings_are_answered(kernel):
    with kernel.manager.context.socket(zmq.DEALER) as shell:
        shell.heartbeat_ivl, shell.heartbeat_timeout, shell.linger = 20, 500, 0
        with shell.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            shell.connect(f"tcp://{kernel.manager.ip}:{kernel.manager.shell_port}")
            time.sleep(0.8)
            shell.send_multipart(frames_of(kernel, "1"))
            assert shell.poll(TIMEOUT * 1000) and not monitor.poll(0)
            shell.disable_monitor()
