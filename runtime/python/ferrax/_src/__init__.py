"""The code behind the public modules, in layers that `pyproject.toml` lists."""
