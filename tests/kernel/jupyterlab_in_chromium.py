"""Real JupyterLab in a real browser. `make test-lab` runs it; plain `pytest` does not."""

import json
import os
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
from live_kernel import TIMEOUT, eventually
from playwright.sync_api import expect, sync_playwright

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def notebook_url(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()])
    notebook.metadata.kernelspec = {"name": "ferrax", "display_name": "", "language": "python"}
    nbformat.write(notebook, tmp_path / "trial.ipynb")
    folders = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    env = {**os.environ, **{name: str(tmp_path / name) for name in folders}}
    # JupyterLab gives up on a completion after a second, which a busy machine can exceed.
    settings = tmp_path / "JUPYTER_CONFIG_DIR/lab/user-settings/@jupyterlab/completer-extension"
    settings.mkdir(parents=True)
    patience = json.dumps({"providerTimeout": TIMEOUT * 1000})
    (settings / "manager.jupyterlab-settings").write_text(patience)
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=env)
    try:
        record = tmp_path / "JUPYTER_RUNTIME_DIR" / f"jpserver-{server.pid}.json"
        eventually(lambda: record.exists() and record.read_text().endswith("}"))
        info = json.loads(record.read_text())
        yield f"{info['url']}lab/tree/trial.ipynb?token={info['token']}"
    finally:
        server.terminate()
        server.wait(TIMEOUT)


@pytest.fixture
def page(notebook_url, tmp_path):
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert chromium, "install Chromium, or name a browser in CHROMIUM"
    expect.set_options(timeout=TIMEOUT * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1200, "height": 1800})
        page.goto(notebook_url)
        yield page
        page.screenshot(path=tmp_path / "lab.png")
        browser.close()


def last_editor(page):
    return page.locator(".jp-Notebook .jp-CodeCell .cm-content").last


def run(page, code):
    """Run code in the last cell, and return that cell's output area."""
    cells = page.locator(".jp-Notebook .jp-CodeCell")
    count = cells.count()
    last_editor(page).fill(code)
    page.keyboard.press("Shift+Enter")
    expect(cells).to_have_count(count + 1)
    return cells.nth(count - 1).locator(".jp-OutputArea").first


def expect_idle(page):
    expect(page.get_by_text("Python (ferrax) | Idle")).to_be_visible()


def test_a_session_in_jupyterlab(page):
    expect_idle(page)
    expect(run(page, "remembered_value = 6 * 7; remembered_value")).to_contain_text("42")

    array = run(page, "import ferrax.numpy as jnp; jnp.arange(10000.).reshape(100, 100)")
    expect(array).to_contain_text("float32")
    expect(array.locator("img").first).to_be_visible()
    assert array.locator("img").first.evaluate("img => img.decode().then(() => img.naturalWidth)")

    timing = run(page, "%timing on").get_by_text("cache hits")
    expect(timing).to_have_css("opacity", "0.65")
    expect(run(page, "%timing off\n'quiet'")).to_contain_text("quiet")

    last_editor(page).fill("remembered_v")
    page.keyboard.press("Tab")
    expect(page.locator(".jp-Completer-item").first).to_contain_text("remembered_value")
    page.keyboard.press("Enter")
    expect(last_editor(page)).to_have_text("remembered_value")

    widget = run(page, "import ipywidgets as w; w.interact(lambda x: f'x is {x}', x=(0, 10));")
    expect(widget).to_contain_text("x is 5")
    slider = widget.locator(".noUi-base").bounding_box()
    widget.locator(".noUi-handle").hover()
    page.mouse.down()
    page.mouse.move(slider["x"] + slider["width"], slider["y"], steps=5)
    page.mouse.up()
    expect(widget).to_contain_text("x is 10")

    endless = run(page, "print('looping')\nwhile True: pass")
    expect(endless).to_contain_text("looping")
    page.get_by_role("button", name="Interrupt the kernel").click()
    expect(endless).to_contain_text("KeyboardInterrupt")
    expect(run(page, "remembered_value + 1")).to_contain_text("43")

    page.get_by_role("button", name=re.compile("^Restart the kernel$")).click()
    with page.expect_response(re.compile("/restart")):
        page.locator(".jp-Dialog .jp-mod-accept").click()
    expect_idle(page)
    expect(run(page, "remembered_value")).to_contain_text("NameError")
