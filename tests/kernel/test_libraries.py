"""Libraries that look for ipykernel behave as under it, whether or not it is installed."""

import base64

import pytest
from live_kernel import LiveKernel, parent_id

WIDGET = "application/vnd.jupyter.widget-view+json"
HIDE_IPYKERNEL = """
import sys
class Missing:
    def find_spec(self, name, path=None, target=None):
        if name == "ipykernel":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Missing())
"""
IMPORT_IPYKERNEL = "import ipykernel.kernelapp, ipykernel.zmqshell"


@pytest.fixture(scope="module", params=[HIDE_IPYKERNEL, IMPORT_IPYKERNEL], ids=["absent", "loaded"])
def kernel(request, tmp_path_factory):
    live = LiveKernel(tmp_path_factory.mktemp("kernel"))
    live.run(request.param)
    yield live
    live.close()


def test_matplotlib_draws_inline(kernel):
    for magic in ("", "%matplotlib inline\n"):
        (figure,) = kernel.run(
            f"{magic}import matplotlib.pyplot as plt; plt.plot([1, 2]);"
        ).displays
        assert base64.b64decode(figure["image/png"]).startswith(b"\x89PNG")


def test_pandas_shows_a_table(kernel):
    assert (
        "<table" in kernel.run("import pandas as pd; pd.DataFrame({'a': [1]})").bundle["text/html"]
    )
    assert kernel.run("pd.get_option('display.max_columns')").result == "20"


def test_rich_prints_html(kernel):
    (shown,) = kernel.run("import rich; rich.print('[bold]hi[/]')").displays
    assert "font-weight: bold" in shown["text/html"]


def test_tqdm_uses_a_widget(kernel):
    cell = kernel.run("from tqdm.auto import tqdm\nfor _ in tqdm(range(3)): pass")
    assert WIDGET in cell.displays[0] and cell.stderr == ""


def test_plotly_sends_only_its_own_mime_type(kernel):
    cell = kernel.run("import plotly.graph_objects as go; go.Figure(go.Bar(y=[1])).show()")
    assert [list(shown) for shown in cell.displays] == [["application/vnd.plotly.v1+json"]]


def slide(kernel, cell, value):
    (slider,) = (
        content["comm_id"]
        for content in cell.contents("comm_open")
        if content["data"]["state"]["_model_name"] == "IntSliderModel"
    )
    update = {"method": "update", "state": {"value": value}, "buffer_paths": []}
    return kernel.send("comm_msg", {"comm_id": slider, "data": update})


def test_interact_runs_under_the_sliders_message(kernel):
    cell = kernel.run("import ipywidgets as w; w.interact(lambda x: print(x * 2), x=(0, 9));")
    msg_id = slide(kernel, cell, 7)
    steps = [
        m["content"].get("text") or m["content"].get("data", {}).get("state", {}).get("msg_id")
        for m in kernel.outputs(msg_id)
    ]
    # The Output widget claims the request, the text is printed, and the widget lets go.
    assert [step for step in steps if step is not None] == [msg_id, "14\n", ""]


def test_an_output_widget_captures_without_failing_the_cell(kernel):
    cell = kernel.run("import ipywidgets as w\nwith w.Output(): 1 / 0")
    claim, error, release = cell.outputs[-3:]
    assert claim["content"]["data"]["state"] == {"msg_id": parent_id(cell.reply)}
    assert error["msg_type"] == "error"
    assert release["content"]["data"]["state"] == {"msg_id": ""}


def test_a_cell_can_await_a_widget(kernel):
    cell = kernel.run("import asyncio, ipywidgets as w; slider = w.IntSlider()")
    msg_id = kernel.start(
        "moved = asyncio.Event(); slider.observe(lambda _: moved.set())\n"
        "await moved.wait(); slider.value"
    )
    slide(kernel, cell, 5)
    assert kernel.finish(msg_id).result == "5"


def test_a_real_ipykernel_still_works(start_kernel):
    kernel = start_kernel()
    cell = kernel.run(
        "import ipykernel.zmqshell\n"
        "from ipykernel.zmqshell import ZMQDisplayPublisher, ZMQInteractiveShell\n"
        "from ipykernel.comm import Comm\n"
        "old_style = Comm(target_name='t')\n"
        "assert ipykernel.zmqshell.ZMQDisplayPublisher.register_hook\n"
        "isinstance(get_ipython(), ZMQInteractiveShell), 'IPKernelApp' in get_ipython().config"
    )
    assert cell.result == "(True, True)"
    assert cell.contents("comm_open")[0]["target_name"] == "t"
    assert kernel.manager.connection_file in kernel.run("ipykernel.get_connection_file()").result
