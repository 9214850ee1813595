"""Requests and replies, as frontends send and expect them."""

import json

import pytest
from live_kernel import TIMEOUT, Client, parent_id


def test_a_cell_publishes_in_order(kernel):
    msg_id = kernel.client.execute("print('a'); display(1); print('b'); 2")
    seen = []
    while "idle" not in seen:
        message = kernel.published(lambda m: parent_id(m) == msg_id)
        seen.append(message["content"].get("execution_state", message["msg_type"]))
    expected = "busy execute_input stream display_data stream execute_result idle"
    assert seen == expected.split()


def test_kernel_info_on_shell_and_control(kernel):
    cell = kernel.request("kernel_info_request")
    assert cell.content == kernel.control("kernel_info_request")
    assert cell.content["protocol_version"] == cell.reply["header"]["version"] == "5.4"
    assert cell.content["implementation"] == "ferrax"
    assert cell.content["supported_features"] == []
    assert cell.reply["header"]["session"] != kernel.client.session.session


def test_counts_and_silent_runs(kernel):
    first = kernel.run("1")
    count = first.content["execution_count"]
    assert first.contents("execute_result")[0]["execution_count"] == count
    silent = kernel.run("quiet = 5; quiet", silent=True)
    assert (silent.outputs, silent.content["execution_count"]) == ([], count)
    assert kernel.run("2", store_history=False).content["execution_count"] == count
    after = kernel.run("quiet")
    assert (after.result, after.content["execution_count"]) == ("5", count + 1)


def test_user_expressions(kernel):
    cell = kernel.run("x = 2", user_expressions={"good": "x * 3", "bad": "missing"})
    values = cell.content["user_expressions"]
    assert values["good"]["data"]["text/plain"] == "6"
    assert values["bad"]["ename"] == "NameError"


def test_payloads(kernel):
    cell = kernel.run("get_ipython().set_next_input('next', replace=True)")
    assert cell.content["payload"] == [
        {"source": "set_next_input", "text": "next", "replace": True}
    ]
    assert kernel.run("pass").content["payload"] == []


@pytest.mark.parametrize(
    ("code", "ename"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("def f(:", "SyntaxError"),
        ("await f(:", "SyntaxError"),
        ("import sys; sys.exit(3)", "SystemExit"),
        ("raise ExceptionGroup('g', [ValueError()])", "ExceptionGroup"),
        ("import asyncio; raise asyncio.CancelledError", "CancelledError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("class E(Exception):\n def __str__(self): 1 / 0\nraise E", "E"),
        ("class R:\n def __repr__(self): raise KeyError\nR()", "KeyError"),
    ],
)
def test_an_error_is_shown_and_replied(kernel, code, ename):
    cell = kernel.attempt(code)
    assert (cell.status, cell.ename) == ("error", ename)
    assert [error["ename"] for error in cell.contents("error")] == [ename]
    assert cell.content["traceback"]


def test_a_panic_is_an_error_and_variables_survive(kernel):
    cell = kernel.attempt("kept = 1; import ferrax._core; ferrax._core.kernel.panic('boom')")
    assert (cell.ename, cell.content["evalue"]) == ("PanicException", "boom")
    assert kernel.run("kept").result == "1"


@pytest.mark.parametrize(("stop", "expected"), [(True, "aborted"), (False, "ok")])
def test_stop_on_error(kernel, stop, expected):
    failing = kernel.client.execute("import time; time.sleep(0.3); 1 / 0", stop_on_error=stop)
    queued = [
        kernel.client.execute("1"),
        kernel.client.is_complete("1"),
        kernel.client.execute("2"),
    ]
    statuses = [kernel.finish(msg_id).status for msg_id in [failing, *queued]]
    assert statuses == ["error", expected, "complete", expected]
    assert kernel.run("3").result == "3"


def test_display_updates_and_clearing(kernel):
    cell = kernel.run(
        "from IPython.display import clear_output\n"
        "handle = display('a', display_id='spot'); handle.update('b'); clear_output(wait=True)"
    )
    shown, updated, cleared = cell.outputs
    assert updated["msg_type"] == "update_display_data"
    assert (
        shown["content"]["transient"] == updated["content"]["transient"] == {"display_id": "spot"}
    )
    assert cleared["content"] == {"wait": True}


def test_a_display_hook_can_withhold_messages(kernel):
    cell = kernel.run(
        "caught, publisher = [], get_ipython().display_pub\n"
        "publisher.register_hook(caught.append); display(1)\n"
        "publisher.unregister_hook(caught.append); display(2)\n"
        "caught[0]['content']['data']"
    )
    assert (cell.displays, cell.result) == ([{"text/plain": "2"}], "{'text/plain': '1'}")


def test_bundles_arrive_unchanged(kernel):
    bundle = {"application/x-own": {"z": 2**70, "a": ["x", "y"]}, "text/x-lines": ["a", "b"]}
    (shown,) = kernel.run(f"display({bundle!r}, raw=True)").displays
    assert json.dumps(shown) == json.dumps(bundle)


def test_values_outside_json_are_converted(kernel):
    code = (
        "import numpy as np\n"
        "value = {'a': float('nan'), (1, 2): np.arange(2), 'c': np.float32(0.5)}\n"
        "display({'image/png': b'abc', 'application/json': value}, raw=True)"
    )
    assert kernel.run(code).displays == [
        {"image/png": "YWJj", "application/json": {"a": "nan", "(1, 2)": [0, 1], "c": 0.5}}
    ]


def test_completion_counts_code_points(kernel):
    kernel.run("long_name = 1")
    content = kernel.request("complete_request", code="'😀'; long_n + 1", cursor_pos=11).content
    assert content["matches"] == ["long_name"]
    assert (content["cursor_start"], content["cursor_end"]) == (5, 11)


def test_inspection(kernel):
    kernel.run("def documented():\n    'Its help.'\n    return 4321")
    brief, full = (
        kernel.request("inspect_request", code="documented(", detail_level=level).content["data"]
        for level in (0, 1)
    )
    assert "Its help." in brief["text/plain"] and "4321" not in brief["text/plain"]
    assert "4321" in full["text/plain"]
    assert not kernel.request("inspect_request", code="nowhere").content["found"]


def test_requests_may_omit_what_real_clients_omit(kernel):
    assert kernel.request("execute_request", code="6 * 7").result == "42"
    history = kernel.finish(kernel.client.history()).content["history"]
    assert history[-1][2] == "6 * 7"
    assert kernel.request("comm_info_request").status == "ok"
    session, message = kernel.client.session, kernel.client.session.msg("kernel_info_request", {})
    del message["header"]["username"], message["header"]["date"]
    session.send(kernel.client.shell_channel.socket, message)
    assert kernel.finish(message["msg_id"]).status == "ok"


@pytest.mark.parametrize(
    ("msg_type", "content", "ename"),
    [
        ("execute_request", {}, "InvalidRequest"),
        ("execute_request", {"code": 5}, "InvalidRequest"),
        ("complete_request", {"code": "a", "cursor_pos": -1}, "InvalidRequest"),
        ("history_request", {"hist_access_type": "all"}, "ValueError"),
        ("dance_request", {}, "UnsupportedRequest"),
    ],
)
def test_a_bad_request_gets_an_error_reply(kernel, msg_type, content, ename):
    assert kernel.request(msg_type, **content).ename == ename


def answer(client, value):
    request = client.client.get_stdin_msg(timeout=TIMEOUT)
    client.client.input(value)
    return request["content"]


def test_input_and_getpass(kernel):
    msg_id = kernel.client.execute("import getpass; input('Name? '), getpass.getpass()")
    assert answer(kernel, "Ada") == {"prompt": "Name? ", "password": False}
    assert answer(kernel, "secret") == {"prompt": "Password: ", "password": True}
    assert kernel.finish(msg_id).result == "('Ada', 'secret')"


def test_input_can_end_or_be_unavailable(kernel):
    msg_id = kernel.client.execute("input()")
    answer(kernel, "\x04")
    assert kernel.finish(msg_id).ename == "EOFError"
    assert kernel.attempt("input()", allow_stdin=False).ename == "StdinNotImplementedError"


def test_post_mortem_debugging(kernel):
    kernel.attempt("def f(x):\n    return 1 / (x - 77)\nf(77)")
    msg_id = kernel.client.execute("%debug")
    assert "ipdb>" in answer(kernel, "p x + 1000")["prompt"]
    answer(kernel, "quit")
    assert "1077" in kernel.finish(msg_id).stdout


def test_comms_carry_buffers_both_ways(kernel):
    kernel.run(
        "import comm\n"
        "def opened(channel, message):\n"
        "    channel.on_msg(lambda m: channel.send(m['content']['data'], buffers=m['buffers']))\n"
        "    channel.on_close(lambda m: print('closed'))\n"
        "comm.get_comm_manager().register_target('echo', opened)"
    )
    kernel.outputs(kernel.send("comm_open", {"comm_id": "c", "target_name": "echo"}))
    comms = kernel.request("comm_info_request", target_name="echo").content["comms"]
    assert comms == {"c": {"target_name": "echo"}}
    data, buffers = {"n": 2**70}, [bytes(range(256)) * 20_000, b""]
    (echo,) = kernel.outputs(
        kernel.send("comm_msg", {"comm_id": "c", "data": data}, buffers=buffers)
    )
    assert (echo["content"]["data"], [bytes(b) for b in echo["buffers"]]) == (data, buffers)
    (closed,) = kernel.outputs(kernel.send("comm_close", {"comm_id": "c"}))
    assert closed["content"]["text"] == "closed\n"


def test_a_comm_to_an_unknown_target_is_closed(kernel):
    outputs = kernel.outputs(kernel.send("comm_open", {"comm_id": "u", "target_name": "nobody"}))
    assert outputs[-1]["msg_type"] == "comm_close"


def test_several_clients_share_output_but_not_replies_or_prompts(kernel):
    other = Client(kernel.manager)
    try:
        msg_id = other.client.execute("print(input())")
        answer(other, "hello")
        assert other.finish(msg_id).stdout == "hello\n"
        assert kernel.outputs(msg_id)[0]["content"]["text"] == "hello\n"
        assert not kernel.client.stdin_channel.msg_ready()
        assert not kernel.client.shell_channel.msg_ready()
    finally:
        other.close()


def test_control_and_heartbeat_answer_while_a_cell_holds_the_gil(kernel):
    msg_id = kernel.start("import ctypes\nwhile True: ctypes.PyDLL(None).sleep(600)")
    assert kernel.control("kernel_info_request")["status"] == "ok"
    with kernel.manager.connect_hb() as heartbeat:
        heartbeat.send(b"ping")
        assert heartbeat.poll(TIMEOUT * 1000) and heartbeat.recv() == b"ping"
    kernel.interrupt()
    assert kernel.finish(msg_id).ename == "KeyboardInterrupt"
