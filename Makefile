# PYTHON only installs uv, where that is absent. uv then finds or downloads the Python in .python-version.
PYTHON ?= python3
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
export UV_HTTP_TIMEOUT ?= 300

BIN := .venv/bin
UV := $(if $(shell command -v uv),uv,.uv/bin/uv)
UV_BOOTSTRAP := $(filter .uv/%,$(UV))
WHEELS_ONLY := --only-binary :all: --no-binary back-n-forth
INSTALL := $(UV) pip install --python .venv $(WHEELS_ONLY) -c constraints.txt -b constraints.txt
RESOLVE := $(UV) pip compile --python $(shell cat .python-version) --quiet --no-header --no-annotate

.PHONY: run test quick constraints check-wheels

run: .venv/installed
	$(BIN)/python app.py

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.browser
	$(BIN)/pytest

quick: .venv/installed-dev
	$(BIN)/pytest -p tests.quick

# Pins new requirements and keeps the other pins. `make constraints UPGRADE=1` moves every pin to the latest release.
constraints: | $(UV_BOOTSTRAP)
	echo '-e .[dev]' | $(RESOLVE) $(WHEELS_ONLY) - --universal --no-emit-package back-n-forth \
		$(if $(UPGRADE),--upgrade) -o constraints.txt

# Checks that each supported installation has wheels: `make test`, plain pip on 3.15, and the Space's build.
# pip prefers a newer source release to an older wheel, so its versions are chosen without the restriction first.
check-wheels: export MACOSX_DEPLOYMENT_TARGET := 14.0
check-wheels: | $(UV_BOOTSTRAP)
	set -e; for platform in x86_64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc; do \
		resolve="$(RESOLVE) --python-platform $$platform"; \
		echo '-e .[dev]' | $$resolve $(WHEELS_ONLY) - -c constraints.txt > /dev/null; \
		versions=$$($$resolve --python-version 3.15 requirements.txt); \
		echo "$$versions" | $$resolve $(WHEELS_ONLY) --python-version 3.15 - > /dev/null; \
	done
	printf 'gradio[oauth,mcp]\nspaces\n' | $(RESOLVE) $(WHEELS_ONLY) \
		--python-platform x86_64-manylinux_2_28 --python-version 3.12 requirements.txt - > /dev/null

# It runs outside the checkout, because pyenv's `python3` fails where .python-version names a version that it lacks.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --only-binary :all: -c constraints.txt uv

.venv/pyvenv.cfg: .python-version | $(UV_BOOTSTRAP)
	$(UV) venv --clear --seed .venv

# PyPI's torch for Linux is the CUDA build. The second install keeps the CPU build if the first could fetch it.
.venv/installed: .venv/pyvenv.cfg pyproject.toml requirements.txt constraints.txt | $(UV_BOOTSTRAP)
	@if [ "$$(uname)" = Linux ] && ! nvidia-smi -L > /dev/null 2>&1; then \
		echo "No NVIDIA GPU found. Installing PyTorch's CPU build from $(TORCH_CPU_INDEX)"; \
		UV_HTTP_RETRIES=0 UV_HTTP_TIMEOUT=20 $(INSTALL) --no-deps --default-index $(TORCH_CPU_INDEX) torch || \
		echo "That failed, so the default build is installed instead. It is larger, and also runs on a CPU."; \
	fi
	$(INSTALL) -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) -e ".[dev]"
	touch $@
