PYTHON ?= python3
VENV ?= .venv
# Options for the studies, such as ARGS=--overwrite.
ARGS ?=
BIN := $(VENV)/bin

.PHONY: study studies test lint

study: $(VENV)/installed
	$(BIN)/mma-explorer run fp8_unit $(ARGS)

studies: $(VENV)/installed
	$(BIN)/mma-explorer run-all $(ARGS)

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/installed
