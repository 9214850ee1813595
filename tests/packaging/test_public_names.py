"""A public module shows the names that it lists, and none of the helpers behind them."""

import importlib
import pkgutil

import ferrax
import pytest

FOUND = [info.name for info in pkgutil.walk_packages(ferrax.__path__, "ferrax.")]
PUBLIC = ["ferrax", *(name for name in FOUND if "._" not in name)]


@pytest.mark.parametrize("name", PUBLIC)
def test_no_name_is_public_by_accident(name):
    module = importlib.import_module(name)
    listed = getattr(module, "__all__", [])
    assert [key for key in listed if not hasattr(module, key)] == []
    shown = {key for key in vars(module) if key[0].isalpha()}
    assert {key for key in shown - set(listed) if f"{name}.{key}" not in PUBLIC} == set()
