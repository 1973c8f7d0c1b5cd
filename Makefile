PYTHON ?= python3
BIN := .venv/bin
UV := $(shell command -v uv 2>/dev/null || echo .tools/bin/uv)
export UV_SYSTEM_CERTS ?= 1
export UV_COMPILE_BYTECODE ?= 1
# PyPI's torch is built for CUDA 13, which needs NVIDIA driver 580.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | sed -n '1s/\..*//p')
TORCH := $(if $(UV_TORCH_BACKEND),,$(shell [ "$(DRIVER)" -lt 580 ] 2>/dev/null && echo --torch-backend cu126))

.PHONY: run install check test test-engines test-gpu browser

run: install  ## Start the app. Pass flags with ARGS="--port 8000".
	$(BIN)/vlmdiff serve $(ARGS)

install: .venv/.installed

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: browser  ## Everything that needs no engine but transformers.
	$(BIN)/pytest tests --ignore tests/engines $(ARGS)

test-engines: browser  ## Real engines and servers, PostgreSQL and nginx, installed and started by the tests.
	$(BIN)/pytest tests/engines $(ARGS)

test-gpu: .venv/.dev  ## The conformance suite on the official engines and a real GPU.
	VLMDIFF_TEST_GPU=1 $(BIN)/pytest tests/engines/conformance $(ARGS)

browser: .venv/.dev
	$(BIN)/python -m tests.support.chromium

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet $$(grep '^uv==' requirements.txt)

.venv/.installed: requirements.txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --python .venv $(TORCH) -r requirements.txt -e .
	touch $@

.venv/.dev: requirements-dev.txt .venv/.installed
	$(UV) pip install --python .venv $(TORCH) -r requirements-dev.txt
	touch $@
