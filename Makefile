PYTHON ?= python3
BIN := .venv/bin

COMMA := ,
# NVIDIA publishes cuda-tile and CuPy for Linux and Windows only.
IS_LINUX := $(filter Linux,$(shell uname -s))
EXTRAS := $(if $(IS_LINUX),dev$(COMMA)gpu,dev)$(COMMA)peers

.PHONY: demo test lint

demo: .venv/.demo
	$(BIN)/costmodel demo

test: .venv/.test
	$(BIN)/python -m pytest -q

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "costmodel needs Python 3.11 or newer: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".$(if $(IS_LINUX),$(if $(shell nvidia-smi -L 2>/dev/null | grep GPU),[gpu],[cutile]))"
	touch $@

.venv/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$(EXTRAS)]"
	touch $@
