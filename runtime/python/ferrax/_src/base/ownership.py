"""Whether code is ferrax's, a library's or the user's, judged by where its file is."""

import functools
import os
import sys
from types import CodeType

_PACKAGE = __file__.rpartition("_src")[0]
_STANDARD_LIBRARY = (os.path.dirname(functools.__file__) + os.sep, "<frozen ")
_INSTALLED = tuple(f"{os.sep}{kind}-packages{os.sep}" for kind in ("site", "dist"))

_disowned: list[str] = []


def is_ours(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


@functools.lru_cache(maxsize=4096)
def is_installed(path: str) -> bool:
    return any(folder in path for folder in _INSTALLED)


def is_standard(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) and not is_installed(path)


def is_under(path: str, places: list[str]) -> bool:
    """Whether `path` is one of these files, or in one of these folders."""
    return any(path == x or path.startswith(x.rstrip(os.sep) + os.sep) for x in places)


def register_exclusion(path: str) -> None:
    """Have messages name the caller of the code in this file or folder, as for installed code."""
    _disowned.append(os.fspath(path))
    _is_users_file.cache_clear()


def is_users(code: CodeType) -> bool:
    """Whether a message should name a line of this code."""
    # `dataclasses` compiles the methods that it writes under a made-up file name.
    return _is_users_file(code.co_filename) and not code.co_qualname.startswith("__create_fn__")


def is_called_by_library() -> bool:
    """Whether it was a library, other than Python's own, that called into ferrax."""
    frame = sys._getframe()
    while frame.f_back and is_ours(frame.f_code):
        frame = frame.f_back
    return is_installed(frame.f_code.co_filename) and not is_users(frame.f_code)


@functools.lru_cache(maxsize=4096)
def _is_users_file(path: str) -> bool:
    if path.startswith(_PACKAGE) or is_under(path, _disowned):
        return False
    for marker in _INSTALLED:
        before, found, inside = path.rpartition(marker)
        if found:
            package = _top_level(inside)
            return package == _running_package() or package in _built_locally(before + marker)
    is_launcher = os.path.dirname(path) == os.path.dirname(sys.executable) != ""
    return not is_launcher and not is_standard(path)


def _top_level(path: str) -> str:
    return path.partition(os.sep)[0].partition(".")[0]


def _running_package() -> str | None:
    """The one that `python -m` was given."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    return _top_level(spec.name) if spec else None


@functools.cache
def _built_locally(folder: str) -> set[str]:
    """The packages in `folder` that were installed from a source folder, as by `pip install .`."""
    packages: set[str] = set()
    for name in os.listdir(folder) if os.access(folder, os.R_OK) else ():
        about = os.path.join(folder, name)
        is_local = name.endswith(".dist-info") and '"dir_info"' in _read(about, "direct_url.json")
        # conda's packages were installed so on the machine that built them.
        if is_local and not _read(about, "INSTALLER").startswith("conda"):
            packages.update(map(_top_level, _read(about, "RECORD").splitlines()))
    return packages


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def is_our_module(name: object) -> bool:
    return str(name).partition(".")[0] == "ferrax"
