PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable

# Only what is imported gets compiled. Were that not kept, every process would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-lowest docs dist

demo: .venv/installed
	$(BIN)/zseval demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

test-lowest: .venv-lowest/installed
	.venv-lowest/bin/pytest tests/test_libraries.py

docs: .venv/installed-dev
	$(BIN)/python docs/generate_commands.py > docs/commands.md

dist: .venv/installed-dev
	$(BIN)/python -m build

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("zseval is developed on Python 3.11 or later: try make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; the first time takes a few minutes."
	$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed

.venv-lowest/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv-lowest
	$(PYTHON) .ci/lowest.py > .venv-lowest/lowest.txt
	.venv-lowest/bin/python -m pip install --quiet --no-compile \
		--constraint .venv-lowest/lowest.txt --editable . pytest pytest-xdist hypothesis
	@touch $@
