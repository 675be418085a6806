PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# An editable install holds a copy of the Hydra plugins.
PACKAGING = pyproject.toml ragci/sweep/plugins.py

.PHONY: demo test lint generated

demo: $(VENV)/.installed
	@$(BIN)/ragci demo

test: $(VENV)/.installed-test
	$(BIN)/pytest -n auto -q

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes schemas/ and the key tables of docs/configuration.md from the code.
generated: $(VENV)/.installed
	$(BIN)/python -m tests.generate

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(PACKAGING) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-test: $(PACKAGING) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	@touch $@

$(VENV)/.installed-lint: $(PACKAGING) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	@touch $@ $(VENV)/.installed-test
