"""save_inference_model and load_inference_model: their rules, and what survives the trip."""

import json
from pathlib import Path

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pytest
from ferrax import lax, static
from oracle import assert_same, uniform, x64
from saved_cases import SAVED, save, traced

W = uniform(3, 2)


class Training:
    """A static Program with a prediction, a loss and an update."""

    def __init__(self):
        self.program, self.w = fx.Program(), fx.new_ref(W)
        with static.program_guard(self.program):
            self.x, self.label = static.data("x", [None, 3]), static.data("label", [None, 2])
            self.y = jnp.tanh(self.x @ self.w[...])
            self.loss, slope = fx.value_and_grad(self.loss_of)(self.w[...])
            self.w[...] -= 0.5 * slope

    def loss_of(self, w):
        return ((jnp.tanh(self.x @ w) - self.label) ** 2).mean()

    def save(self, prefix, feeds=None, fetches=None, **options):
        feeds, fetches = self.x if feeds is None else feeds, self.y if fetches is None else fetches
        fx.save_inference_model(prefix, feeds, fetches, **{"program": self.program, **options})


@pytest.fixture
def model():
    return Training()


def predicts(prefix, w=W):
    program, names, fetches = fx.load_inference_model(prefix)
    x = uniform(5, 3)
    assert_same(program.run({names[0]: x}, fetches)[0], np.tanh(x @ w))


@pytest.mark.parametrize("case", SAVED.values(), ids=SAVED)
def test_every_operation_gives_the_same_bits(case, tmp_path):
    with x64():
        program = traced(case)
        used = save(program, tmp_path / "m")
        arguments = case.make(5)
        expected = program(*arguments)
    loaded = fx.load_inference_model(tmp_path / "m")[0]
    results = loaded(*(arguments[i] for i in used))
    assert_same(fx.tree.leaves(results), fx.tree.leaves(expected), tolerance=0)


def test_saving_prunes_and_makes_folders(model, tmp_path):
    model.save(tmp_path / "a" / "b" / "m")
    folder = tmp_path / "a" / "b"
    assert sorted(path.name for path in folder.iterdir()) == ["m.json", "m.safetensors"]
    document = json.loads((folder / "m.json").read_text())
    assert [node["op"] for node in document["nodes"]] == ["dot_general", "tanh"]
    assert [feed["name"] for feed in document["feeds"]] == ["x"]
    assert len(document["tensors"]) == 1
    predicts(folder / "m")


def test_refs_are_saved_as_they_are_now(model, tmp_path):
    model.program.run({"x": uniform(4, 3), "label": uniform(4, 2)}, [model.w])
    trained = np.asarray(model.w[...])
    assert not np.allclose(trained, W)
    with static.program_guard(model.program):
        fx.save_inference_model(tmp_path / "m", model.x, model.y)
    model.w[...] = 0.0
    predicts(tmp_path / "m", trained)


def test_prefixes(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("dir/../dir/m.v1")
    assert sorted(p.name for p in Path("dir").iterdir()) == ["m.v1.json", "m.v1.safetensors"]
    predicts(Path("dir/m.v1"))
    monkeypatch.setenv("HOME", str(tmp_path / "dir"))
    predicts("~/m.v1")
    for wrong in (3, None, b"m", "dir/", "", "dir/.."):
        with pytest.raises(ValueError, match="prefix"):
            model.save(wrong)
        with pytest.raises(ValueError, match="prefix"):
            fx.load_inference_model(wrong)
    with pytest.raises(FileNotFoundError, match=r"absent\.json"):
        fx.load_inference_model("absent")


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x], lambda x: (x,)])
def test_variables_come_singly_or_in_sequences(model, tmp_path, wrap):
    model.save(tmp_path / "m", wrap(model.x), wrap(model.y))
    predicts(tmp_path / "m")


def test_wrong_variables_are_refused_and_nothing_is_written(model, tmp_path):
    other = Training()
    for feeds, fetches, message in [
        ("x", model.y, "feed_vars must hold"),
        (["x"], model.y, "feed_vars must hold"),
        (model.x, ["y"], "fetch_vars must hold"),
        (model.x, [], "at least one fetch"),
        ([model.x, model.label], model.y, r"do not use the feeds \['label'\]"),
        (model.x, model.loss, r"need the feeds \['label'\]"),
        ([], model.y, r"need the feeds \['x'\]"),
        ([model.x, model.x], model.y, "twice"),
        (model.y, model.y, "not a feed"),
        (model.x, other.y, "another Program"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.save(tmp_path / "m", feeds, fetches)
    assert not list(tmp_path.iterdir())


def test_feeds_and_fetches_keep_their_order(model, tmp_path):
    model.save(tmp_path / "m", [model.label, model.x], [model.loss, model.y, model.y])
    program, names, fetches = fx.load_inference_model(tmp_path / "m")
    assert names == ["label", "x"]
    x, label = uniform(4, 3), uniform(4, 2)
    y = np.tanh(x @ W)
    assert_same(program(label, x=x), (((y - label) ** 2).mean(), y, y))
    assert_same(program.run({"x": x}, fetches[1:]), [y, y])


def test_the_program_argument(model, tmp_path):
    with pytest.raises(TypeError, match="program must be"):
        model.save(tmp_path / "m", program="main")
    with pytest.raises(ValueError, match="another Program"):
        model.save(tmp_path / "m", program=None)
    with pytest.warns(UserWarning, match="CompiledProgram"):
        model.save(tmp_path / "m", program=model.program.compile())
    predicts(tmp_path / "m")


def test_unknown_and_deprecated_keywords(model, tmp_path):
    with pytest.raises(ValueError, match=r"\['clip_extra'\].*\['program'\]"):
        model.save(tmp_path / "m", clip_extra=True)
    model.save(tmp_path / "m")
    with pytest.raises(ValueError, match=r"\['model_filename'\].*\['device'\]"):
        fx.load_inference_model(tmp_path / "m", model_filename="m")
    with pytest.raises(ValueError, match="deprecated"):
        fx.load_inference_model(tmp_path / "m", pserver_endpoints=[])


def test_loading_onto_a_device(model, tmp_path):
    model.save(tmp_path / "m")
    assert fx.load_inference_model(tmp_path / "m", device="@numpy")[0](uniform(1, 3)).committed
    with pytest.raises(RuntimeError):
        fx.load_inference_model(tmp_path / "m", device="cuda:99")


def test_a_loaded_model_composes_and_saves_again(model, tmp_path):
    model.save(tmp_path / "m")
    loaded, x = fx.load_inference_model(tmp_path / "m")[0], uniform(2, 4, 3)
    assert_same(fx.jit(fx.vmap(loaded))(x), np.tanh(x @ W))
    assert_same(fx.grad(lambda x: loaded(x).sum())(x[0]), (1 - np.tanh(x[0] @ W) ** 2) @ W.T)
    wider = fx.trace_program(lambda x: {"class": loaded(x).argmax(1)}, fx.Spec(("rows", 3)))
    save(wider, tmp_path / "m")
    again = fx.load_inference_model(tmp_path / "m")[0]
    assert_same(again.run({"x": x[0]}, ["class"]), [(x[0] @ W).argmax(1).astype("int32")])


def test_a_feed_may_be_needed_only_for_its_size(tmp_path):
    program = fx.trace_program(lambda x: jnp.arange(x.shape[0]), fx.Spec((None, 3)))
    save(program, tmp_path / "m")
    assert fx.load_inference_model(tmp_path / "m")[0](uniform(3, 3)).tolist() == [0, 1, 2]


def printing(x):
    fx.debug.print("{}", x)
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: fx.pure_callback(np.sin, x, x),
        printing,
        lambda x: lax.fori_loop(0, 2, lambda _, x: printing(x), x),
    ],
)
def test_callbacks_are_refused_at_their_line(function, tmp_path):
    with pytest.raises(ValueError, match=r"test_saving\.py:\d+: a callback cannot be saved"):
        save(fx.trace_program(function, fx.Spec(3)), tmp_path / "m")


def test_a_callback_that_is_pruned_does_no_harm(tmp_path):
    program = fx.trace_program(lambda x: (x + 1, printing(x * 2)), fx.Spec(()))
    fx.save_inference_model(
        tmp_path / "m", program.feed_vars, program.fetch_vars[0], program=program
    )
    assert fx.load_inference_model(tmp_path / "m")[0](1) == 2


def test_a_checkpointed_gradient_and_a_barrier_are_saved(tmp_path):
    def function(x):
        return lax.optimization_barrier(fx.grad(fx.checkpoint(lambda x: jnp.sin(x).sum()))(x))

    save(fx.trace_program(function, fx.Spec(None)), tmp_path / "m")
    assert_same(fx.load_inference_model(tmp_path / "m")[0](uniform(4)), np.cos(uniform(4)))


def test_what_cannot_load_is_not_saved(tmp_path):
    def nested(depth):
        return lambda x: lax.cond(x > 0, nested(depth - 1), jnp.negative, x) if depth else x

    save(fx.trace_program(nested(64), fx.Spec(())), tmp_path / "m")
    with pytest.raises(ValueError, match="nest over 64 deep"):
        save(fx.trace_program(nested(65), fx.Spec(())), tmp_path / "m")
    assert fx.load_inference_model(tmp_path / "m")[0](-2) == 2
