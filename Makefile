PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Kernelspecs name `python`, and maturin looks for the active environment.
export VIRTUAL_ENV := $(abspath $(VENV))
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: build run lab test test-upstream test-newest test-lab gpu-wheels test-gpu lint bench peers coverage clean

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "pip>=25.1"

# One stamp for each dependency group of pyproject.toml.
.PRECIOUS: $(VENV)/%.group
$(VENV)/%.group: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --group $*
	touch $@

build: $(VENV)/build.group
	$(BIN)/maturin develop --release --quiet
	$(BIN)/python -m compileall -q runtime/python/ferrax

run: build $(VENV)/notebooks.group
	$(BIN)/jupyter nbconvert --execute --to html --output-dir build notebooks/tour.ipynb

lab: build $(VENV)/notebooks.group $(VENV)/lab.group
	$(BIN)/jupyter lab notebooks/tour.ipynb

lint: build $(VENV)/notebooks.group $(VENV)/test.group
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

test: lint
	cargo test --workspace --release
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The tests of JAX and its libraries, from checkouts in FERRAX_UPSTREAM. SUITES chooses among them.
test-upstream: build $(VENV)/notebooks.group $(VENV)/test.group $(VENV)/upstream.group
	$(BIN)/python tests/upstream/run.py $(SUITES)

# The everyday programs on the newest flax and equinox that pip chooses for PYTHON. JAX's numbers
# come from the pinned releases, since the newest flax does not always import on the newest JAX.
NEWEST := $(abspath build/newest-venv)

test-newest: build $(VENV)/notebooks.group $(VENV)/test.group
	$(PYTHON) -m venv --clear $(NEWEST)
	$(NEWEST)/bin/pip install --quiet flax equinox optax
	site=$$(echo $(NEWEST)/lib/python*/site-packages); cp kernelspec/platlib/*.pth "$$site"; \
		echo $(abspath runtime/python) > "$$site/ferrax.pth"
	FERRAX_TEST_PYTHON=$(NEWEST)/bin/python $(BIN)/pytest tests/libraries/test_programs.py \
		-k "flax-everyday or equinox-everyday"

# Drives JupyterLab in Debian's Chromium, or in the browser that CHROMIUM names.
test-lab: build $(VENV)/browser.group
	command -v "$${CHROMIUM:-chromium}" || { sudo=$$(command -v sudo); \
		$$sudo apt-get update && $$sudo apt-get install --yes chromium; }
	$(BIN)/pytest tests/kernel/jupyterlab_in_chromium.py

# Builds the wheel, and gathers beside it all that test-gpu installs. CUDA may be 12 or 13.
CUDA ?= 12
WHEELS ?= dist/cuda$(CUDA)
GPU_PACKAGES = "$$(echo $(WHEELS)/ferrax-*.whl)[cuda$(CUDA)]" "jax[cuda$(CUDA)]==0.10.2" pytest
GPU_BIN := build/gpu-venv/bin
# The kernel's fixtures are left out, since they need Jupyter.
GPU_PYTEST := $(GPU_BIN)/python -m pytest -o addopts=

gpu-wheels: $(VENV)/build.group
	rm -f $(WHEELS)/ferrax-*.whl
	$(BIN)/maturin build --release --out $(WHEELS)
	$(BIN)/pip download --quiet --dest $(WHEELS) $(GPU_PACKAGES)

# For a machine with a GPU, and with no Rust and no network. See docs/devices.md.
test-gpu:
	@test -e $(WHEELS)/ferrax-*.whl || { echo "Run make gpu-wheels first, and bring $(WHEELS)."; exit 1; }
	$(PYTHON) -m venv --clear build/gpu-venv
	$(GPU_BIN)/pip install --quiet --no-index --find-links $(WHEELS) $(GPU_PACKAGES)
	$(GPU_BIN)/ferrax devices
	JAX_PLATFORMS=cpu $(GPU_WRAPPER) $(GPU_PYTEST) tests/cuda/on_gpu_*.py
	JAX_PLATFORMS=cpu FERRAX_DEVICE=cuda $(GPU_PYTEST) tests/transforms/test_primitives.py
	-FERRAX_DEVICE=cuda JAX_DEFAULT_MATMUL_PRECISION=highest $(GPU_BIN)/python benches/versus_jax.py --rounds 1
	$(GPU_BIN)/python benches/gpu_targets.py

# The first line is for docs/performance.md. A missed target fails the run, but only at its end.
BENCHES ?= versus_jax applications cliffs operations products large_operations linear_algebra data_parallel \
	libraries scientific networks attention peers peak_memory long_programs kernel_bench displays load_weights gpt2 tables trees sparse_products

bench: build $(VENV)/notebooks.group $(VENV)/test.group $(VENV)/bench.group
	@$(MAKE) --no-print-directory --keep-going $(BENCHES:%=bench-%)

bench-applications bench-cliffs bench-operations bench-products bench-large_operations bench-linear_algebra bench-data_parallel: bench-%:
	$(BIN)/python benches/versus_jax.py --workloads benches/$*.py

# Further peers, which the benchmarks of whole programs use once they are there. The newest JAX
# needs PYTHON to be 3.12 or later. torch.compile needs a C++ compiler.
NEWEST_JAX := build/peers/jax/bin/python
TORCH := build/peers/torch/bin/python
JAX_PEERS = --jax $(BIN)/python $(if $(wildcard $(NEWEST_JAX)),--newest $(NEWEST_JAX))
TORCH_PEERS = $(if $(wildcard $(TORCH)),--torch $(TORCH) --compiled $(TORCH))

peers: $(NEWEST_JAX) $(TORCH)

$(NEWEST_JAX):
	$(PYTHON) -m venv --clear build/peers/jax
	$@ -m pip install --quiet jax blackjax diffrax equinox flax lineax numpyro optax optimistix \
		|| { rm -r build/peers/jax; exit 1; }

$(TORCH):
	micromamba create --yes --quiet --prefix $(abspath build/peers/torch) --channel conda-forge \
		pytorch-cpu numpy

bench-libraries bench-scientific: bench-%:
	$(BIN)/python benches/$*.py $(JAX_PEERS)

bench-networks:
	$(BIN)/python benches/networks.py $(JAX_PEERS) $(TORCH_PEERS)

bench-attention:
	$(BIN)/python benches/attention.py $(if $(wildcard $(TORCH)),--torch $(TORCH))

bench-kernel_bench:
	$(BIN)/python benches/kernel_bench.py python3 ferrax

bench-%:
	$(BIN)/python benches/$*.py

coverage: build $(VENV)/test.group
	$(BIN)/python tests/compat/coverage_page.py

clean:
	rm -rf $(VENV) build target
