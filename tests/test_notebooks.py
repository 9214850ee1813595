"""The notebooks run through the real kernel, and show what their text promises."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


def outputs_of(name):
    """All that a notebook shows, by MIME type."""
    notebook = NotebookClient(nbformat.read(NOTEBOOKS / name, 4), timeout=300).execute()
    shown = {"stdout": [], "stderr": [], "text/plain": [], "text/html": [], "image/png": []}
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        if output.output_type == "error":  # Only a cell that is tagged to raise gets this far.
            shown["stderr"].append(f"{output.ename}: {output.evalue}")
            continue
        for kind, content in (output.get("data") or {output.name: output.text}).items():
            if kind in shown:  # A first download also shows a widget.
                shown[kind].append(content)
    return {kind: "\n".join(contents) for kind, contents in shown.items()}


def percentage(label, shown):
    return float(re.search(rf"{label}: ([\d.]+)%", shown["stdout"])[1])


def check_tour(shown):
    assert percentage("accuracy", shown) > 88
    assert shown["text/html"].count("data:image/png") >= 4
    assert "compile" in shown["text/html"]
    assert "{'traces': 1, 'compiles': 0}" in shown["text/plain"]
    assert "the shape of x: (1400, 64) -> (100, 64)" in shown["text/plain"]


def check_debugging(shown):
    text, errors = shown["text/plain"], shown["stderr"]
    assert re.search(r"notice: `step` was traced \d+ times: axis 0 of `x`", text)
    assert "Line of 300 values" in shown["text/html"] and "<details open" in shown["text/html"]
    assert "FloatingPointError" in errors and "log(0.0) = -inf" in errors
    assert "the value of rate: 0.3 -> 0.05" in text
    assert "TracerBoolConversionError" in errors and "MemoryError" in errors
    assert re.search(r"^kernel .*\n.*sqrt +Cell In\[9\], line 5 ", text, re.M)
    assert re.search(r"Out\[13\] +float32\[500, 500\].*no variable holds this", text)
    assert percentage("accuracy", shown) > 95


def check_neural_network(shown):
    assert percentage("accuracy", shown) > 95


def check_cluster(shown):
    assert percentage("best accuracy", shown) > 88
    assert "traces on each worker: [1, 1]" in shown["stdout"]
    assert "largest difference from one process: 0.0\n" in shown["stdout"]


def check_boosted_trees(shown):
    assert "same as before saving: True" in shown["stdout"] and not shown["stderr"]
    assert percentage("error of the trees", shown) < 8 < percentage("error of the mean", shown)
    assert "['penguins.json', 'penguins.safetensors']" in shown["text/plain"]
    assert "of gain" in shown["text/html"] and "Tree 10" in shown["text/html"]


def check_fitting_an_ode(shown):
    assert percentage("largest error", shown) < 5


def check_flax_transformer(shown):
    assert percentage("accuracy", shown) > 90 and not shown["stderr"]
    assert ".attention.query.kernel" in shown["text/html"] and "9,354" in shown["text/html"]
    profile = shown["text/plain"].partition("Profile ·")[2]
    assert "Cell In[1]" in profile and ".py" not in profile and "notice" not in shown["text/plain"]


def check_numpyro_regression(shown):
    assert percentage("largest error", shown) < 8 and not shown["stderr"]
    assert float(re.search(r"largest r_hat: (\S+)", shown["stdout"])[1]) < 1.02
    assert "12,000 elements" in shown["text/html"] and "notice" not in shown["text/plain"]


def check_pretrained_gpt2(shown):
    # What Transformers 5.17 gives with PyTorch 2.13.
    likeliest = re.findall(r"([\d.]+)% ' (\w+)'", shown["stdout"])
    assert [word for _, word in likeliest] == ["learn", "read", "get", "take", "use"]
    expected = pytest.approx([17.68, 7.66, 3.88, 3.37, 3.01], abs=0.011)
    assert [float(share) for share, _ in likeliest] == expected
    greedy = (
        "is to learn" + " it from the experience of learning" * 4 + " it from the experience of\n"
    )
    assert shown["stdout"].count(greedy) == 1


def check_saving_a_model(shown):
    assert percentage("accuracy", shown) > 95
    gaps = re.findall(r"largest difference (\S+)", shown["stdout"])
    assert len(gaps) == 3 and max(map(float, gaps)) < 1e-5


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path):
    shown = outputs_of(path.name)
    assert shown["image/png"]
    globals()[f"check_{path.stem}"](shown)
