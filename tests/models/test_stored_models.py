"""Models that earlier versions wrote give what they gave. A failure here means that an operation or
a parameter has changed its name or its meaning, which users' files depend on."""

import json
import pickle
import shutil
from pathlib import Path

import ferrax as fx
import ferrax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, x64
from saved_cases import save
from stored_models import measure, spellings

TESTS = Path(__file__).parents[1]
VERSION_1, VERSION_2 = TESTS / "models/version_1", TESTS / "models/version_2"
X = np.float32([0, 0.75, -2])

every_model = pytest.mark.parametrize(
    "prefix",
    [path.with_suffix("") for path in sorted(VERSION_2.glob("*.json"))],
    ids=lambda p: p.name,
)


@every_model
def test_version_2_gives_its_results_and_derivatives(prefix):
    program = fx.load_inference_model(prefix)[0]

    def function(feeds):
        return dict(zip(program.fetch_names, fx.tree.leaves(program(**feeds)), strict=True))

    with x64():
        kept = fx.load_weights(f"{prefix}_results.safetensors")
        for part, found in measure(function, kept["feeds"], kept["varying"]).items():
            for name, expected in kept[part].items():
                try:
                    assert_same(found[name], expected)
                except AssertionError as error:
                    raise AssertionError(f"{part} of `{name}`") from error


@every_model
def test_version_2_is_still_spelled_as_it_was(prefix, tmp_path):
    save(fx.load_inference_model(prefix)[0], tmp_path / "again")
    assert spellings(tmp_path / "again") == spellings(prefix)


@pytest.fixture(params=["as it is", "saved again"])
def version_1(request, tmp_path):
    def load(name):
        if request.param == "as it is":
            return fx.load_inference_model(VERSION_1 / name)[0]
        save(fx.load_inference_model(VERSION_1 / name)[0], tmp_path / name)
        assert json.loads((tmp_path / f"{name}.json").read_text())["version"] == 2
        return fx.load_inference_model(tmp_path / name)[0]

    return load


@pytest.mark.parametrize("name", ["operations", "forest"])
def test_version_1_gives_what_it_gave(name, version_1):
    program = version_1(name)
    with x64():
        kept = fx.load_weights(VERSION_1 / f"{name}_results.safetensors")
    feed = dict(zip(program.feed_names, kept["feeds"], strict=True))
    assert_same(program.run(feed, return_numpy=False), kept["fetches"])


def test_a_saved_forest_reads_tables_by_its_schema(version_1):
    program = version_1("forest")
    frame = pd.DataFrame({"size": [1.0, np.nan], "kind": pd.Categorical(["d", "b"])})
    by_codes = program(np.array([[1, 3], [np.nan, 1]]))
    assert_same(program(frame), by_codes, tolerance=0)
    assert_same(program.run({"table": fx.data.table(frame)}), list(by_codes), tolerance=0)
    assert not np.allclose(program(np.array([[1, 1], [np.nan, 0]]))[0], by_codes[0])
    with pytest.raises(ValueError, match=r"feed `table`.*order differs"):
        program(frame[["kind", "size"]])
    with pytest.raises(ValueError, match="unseen category 'z'"):
        program(frame.assign(kind=pd.Categorical(["a", "z"])))


def test_version_1_refuses_only_the_feeds_that_reached_a_rule(version_1):
    model = version_1("rules")
    assert_same(model(X, X), 4 * X * X.round())
    assert_same(fx.grad(lambda a: model(a, X).sum())(X), 4 * X.round())
    for derivative in fx.jacfwd, fx.jacrev, fx.hessian, lambda f: fx.jit(fx.jacrev(fx.vmap(f))):
        with pytest.raises(NotImplementedError, match=r"by the feed `b`.*custom derivatives"):
            derivative(lambda b: model(X, jnp.resize(b, 3)))(X)
    with pytest.raises(NotImplementedError, match=r"Fix: .*without_custom_rules"):
        fx.grad(lambda b: model(X, b).sum())(X)
    assert_same(fx.grad(lambda b: model.without_custom_rules()(X, b).sum())(X), 0 * X)


def test_files_that_do_not_record_their_rules(tmp_path):
    shutil.copy(VERSION_1 / "rules.json", tmp_path)
    weights = (VERSION_1 / "rules.safetensors").read_bytes()
    (tmp_path / "rules.safetensors").write_bytes(weights.replace(b"custom_rules", b"another_name"))
    model = fx.load_inference_model(tmp_path / "rules")[0]
    with pytest.raises(NotImplementedError, match=r"`a`.*do not record.*\nFix: .*without_custom_r"):
        fx.grad(lambda a: model(a, X).sum())(X)
    plain = pickle.loads(pickle.dumps(model.without_custom_rules()))
    assert_same(fx.grad(lambda a: plain(a, X).sum())(X), 4 * X.round())


def test_stored_pickles_say_whether_they_had_rules():
    plain = pickle.loads((TESTS / "remote/arrays_and_program.pickle").read_bytes())[1]
    assert fx.grad(lambda x: plain({"x": x}).sum())(jnp.ones(2)).tolist() == [3, 3]
    factorizing = pickle.loads((TESTS / "released/43847ef/objects.pickle").read_bytes())[3]
    with pytest.raises(NotImplementedError, match="custom derivatives"):
        fx.grad(lambda x: factorizing(x).sum())(jnp.ones((1, 2, 8, 8)))
