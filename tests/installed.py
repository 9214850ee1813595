"""A module that counts as a library's, because it lies in a `site-packages`."""

import contextlib
import importlib
import sys

import pytest


@contextlib.contextmanager
def installed(tmp_path_factory, name, source):
    folder = tmp_path_factory.mktemp("environment") / "site-packages"
    folder.mkdir()
    (folder / f"{name}.py").write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module(name)
    del sys.modules[name]
