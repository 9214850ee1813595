"""Arrays, pytrees, Programs and devices, as a frontend receives them from either kernel."""

import html
import json
import re
import time

import pytest
from live_kernel import LiveKernel

SETUP = """
import collections, dataclasses, numpy as np, ferrax as fx, ferrax.numpy as jnp
def noise(*shape):
    return jnp.asarray(np.random.default_rng(0).standard_normal(shape, "float32"))
w, b = noise(30, 20), jnp.arange(20.0)
bad = w.at[7, 3].set(np.nan)
"""


@pytest.fixture(scope="module", params=["ferrax", "python3"])
def shell(request, tmp_path_factory):
    live = LiveKernel(tmp_path_factory.mktemp("kernel"), name=request.param)
    live.run(SETUP)
    yield live
    live.close()


def markup(shell, code):
    return shell.run(code).bundle["text/html"]


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def test_a_pytree_is_a_table_with_totals(shell):
    bundle = shell.run(
        "tree = {'w': w, 'layers': [(b, 'relu')], 'step': jnp.int32(7)}; tree"
    ).bundle
    text = words(bundle["text/html"])
    assert text.startswith("dict · 3 arrays · 621 elements · 2.43 KiB · cpu:0 path shape dtype")
    assert "(20,) float32 80 B 0 19 9.5 5.766" in text
    assert "['layers'][0][1] 'relu'" in text and "['step'] () int32 4 B 7" in text
    both = "both = np.concatenate([np.ravel(w), b]); print(*(f'{x:.4g}' for x in"
    pooled = shell.run(f"{both} (both.min(), both.max(), both.mean(), both.std())))").stdout
    assert text.endswith(f"total 3 arrays 2.43 KiB {pooled.strip()}")
    assert "<details open" not in bundle["text/html"]
    assert bundle["text/plain"].startswith("{'w': Array([[")


def test_leaves_with_nan_start_open_however_many_there_are(shell):
    shown = markup(shell, "{'good': w, 'bad': bad}")
    (opened,) = re.findall("<details open>.*?</details>", shown, re.DOTALL)
    assert words(opened).startswith("['bad']") and "1 NaN at [7, 3]" in words(opened)
    shell.run("deep = [{f'p{j}': bad if (i, j) == (61, 50) else b for j in range(99)}"
              " for i in range(99)]")  # fmt: skip
    opened = re.findall("<details open>(.*?)</summary>", markup(shell, "deep"))
    assert list(map(words, opened)) == ["[61]", "[61]['p50']"]


@pytest.mark.parametrize(
    ("code", "path"),
    [
        ("w, b", "[1]"),
        ("collections.namedtuple('State', 'w b')(w, b)", ".b"),
        ("collections.OrderedDict(w=w)", "['w']"),
        ("{1: w, 'unsortable': b}", "['unsortable']"),
        ("fx.tree_util.register_dataclass(dataclasses.make_dataclass('D', ['w']))(w)", ".w"),
        ("[w, fx.random.split(fx.random.key(0), 20), w > 0, w * 1j, w[:0], None]", "[4] (0, 20)"),
        ("gone = w + 1; gone.delete(); [w, gone]", "deleted"),
        ("fx.jit(lambda x: display([x, x]))(w)", "Symbol"),
        ("fx.grad(lambda x: display({'x': x}) or x.sum())(bad);", "1 NaN"),
    ],
)
def test_every_kind_of_node_and_leaf(shell, code, path):
    cell = shell.run(code)
    shown = (cell.displays[0] if "display" in code else cell.bundle)["text/html"]
    assert "<table" in shown and path in words(shown)


@pytest.mark.parametrize(
    "code",
    [
        "{'a': [1, 2.0], 'b': np.ones(50)}",
        "[]",
        "w.shape, w.sum(), w.max()",
        "{'loss': w.sum()}",
        "jnp.eye(3), jnp.ones(3)",
        "loop = [w]; loop.append(loop); loop",
        "class Odd: pass\nfx.tree_util.register_pytree_node(Odd, lambda x: 1 / 0, 0)\nOdd()",
    ],
)
def test_other_containers_stay_text(shell, code):
    cell = shell.run(code)
    assert set(cell.bundle) == {"text/plain"} and not cell.stderr


def test_a_display_of_the_users_own_is_kept(shell):
    own = "class Own(collections.namedtuple('Own', 'w')):\n def _repr_html_(self): return 'mine'"
    assert markup(shell, f"{own}\nOwn(w)") == "mine"
    cell = shell.run("display([w], include=['text/plain'])")
    assert set(cell.displays[0]) == {"text/plain"}


def test_a_list_of_scalars_is_a_curve(shell):
    shown = markup(shell, "[jnp.asarray(np.float32(np.nan if i == 70 else i)) for i in range(99)]")
    assert "Line of 99 values" in shown and "1 NaN at [70]" in words(shown)


@pytest.mark.parametrize(
    "tree",
    [
        "[b] * 10_000",
        "{f'{i:$>300}': bad for i in range(10_000)}",
        "[[[[bad] * 10] * 10] * 10] * 10",
        "{i: {j: b for j in range(250)} for i in range(40)}",
    ],
)
def test_ten_thousand_leaves_stay_small(shell, tree):
    shell.run("whole = bad; bad = bad[5:9]")
    bundle = shell.run(tree).bundle
    shell.run("bad = whole")
    assert len(json.dumps(bundle)) < 200_000
    assert all("10,000 arrays" in bundle[kind] for kind in ("text/plain", "text/html"))


def test_markup_in_names_is_text(shell):
    name = "<img src=x onerror=alert(1)> $a$"
    shell.run(f"name = {name!r}; Named = type(name, (collections.namedtuple('T', 'w'),), {{}})")
    for code in ("{name: w, 'leaf': name}", "Named(w)"):
        shown = markup(shell, code)
        assert "<img src=x" not in shown and "$a$" not in shown
        assert name in html.unescape(re.sub("<[^>]*>", "", shown))
    shown = shell.run("globals()[name] = Named(w + 1)\n%memory all").displays[0]["text/html"]
    assert "<img" not in shown and "&lt;img" in shown


def test_displaying_counts_nothing_sets_no_colour_and_repeats(shell):
    shell.run(
        "things = [w, w.T, w[3:, 2:], w > 0, w.astype('float16'), fx.random.key(0)[None][:0],\n"
        "          fx.random.split(fx.random.key(0), 30), fx.make_jaxpr(jnp.sin)(w), list(b)]\n"
        "things.append({'all': things[:7], 'bad': bad.T}); before = fx.stats()"
    )
    first, second = (shell.run("display(*things)").displays for _ in range(2))
    assert shell.run("fx.stats() == before").result == "True"
    assert first == second
    for bundle in first:
        assert not re.search(r'[";]color:|<style|<script|<svg|var\(| id=', bundle["text/html"])


def test_a_view_shows_what_its_copy_does(shell):
    cell = shell.run("for x in bad.T, bad[2:, 1:]: display(x, jnp.asarray(np.array(x, order='C')))")
    shown = [bundle["text/html"] for bundle in cell.displays]
    assert shown[0] == shown[1] and shown[2] == shown[3]
    assert "1 NaN at [3, 7]" in words(shown[0])


def test_programs_and_devices(shell):
    program = shell.run("fx.make_jaxpr(lambda x: jnp.sin(x) * 2)(b)").bundle
    assert "1 input · 2 operations · 1 result" in words(program["text/html"])
    listing = re.search("<pre.*?>(.*)</pre>", program["text/html"], re.DOTALL)[1]
    assert re.sub("<[^>]*>", "", listing) == program["text/plain"] and "<b>sin</b>" in listing
    long = markup(shell, "fx.make_jaxpr(lambda x: [x := jnp.sin(x) for _ in range(3000)])(b)")
    assert len(long) < 40_000 and "3,000 sin" in long
    assert "cpu:0 CPU," in words(markup(shell, "fx.devices('cpu')[0]"))
    assert re.search(r"cpu:0 +CPU, \d+ thread", shell.run("%devices").displays[0]["text/plain"])


def test_inspecting_an_array_gives_shape_dtype_and_device(shell):
    shell.run("params = {'w': w, 'b': b}")
    said = {"w": "shape (30, 20), dtype float32, device cpu:0", "params": "dict of 2 arrays"}
    for name, facts in said.items():
        reply = shell.request("inspect_request", code=name, cursor_pos=1, detail_level=0)
        assert facts in reply.content["data"]["text/plain"].splitlines()[0]
        assert facts in shell.run(f"{name}?").content["payload"][0]["data"]["text/plain"]


@pytest.mark.parametrize("code", ["endless", "{'x': endless}"])
def test_stop_ends_a_display(shell, code):
    shell.run("endless = jnp.from_dlpack(np.broadcast_to(np.float32(1), (2**22, 2**22)))")
    running = shell.start(code)
    time.sleep(0.2)
    shell.interrupt()
    assert [error["ename"] for error in shell.finish(running).contents("error")] == [
        "KeyboardInterrupt"
    ]
    shell.run("del endless")


def test_a_model_counts_its_parameters_and_shows_shared_parts_once(shell):
    shell.run(
        "@fx.tree_util.register_dataclass\n@dataclasses.dataclass\n"
        "class Block:\n    weight: object\n    other: object = None\n    _cache: object = 'x'\n"
        "inner = Block(w, '<b>')\nmodel = Block(inner, [inner])\nmodel.other.append(model)"
    )
    shown = markup(shell, "model")
    text = words(shown)
    assert text.startswith("Block · 1 array · 600 elements") and "dtype count size" in text
    assert "(30, 20) float32 600 2.34 KiB" in text and "_cache" not in text
    assert ".other[0] the same as .weight .other[1] the same as the whole" in text
    assert "'<b>'" in text and "&lt;b&gt;" in shown
