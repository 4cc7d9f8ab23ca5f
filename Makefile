PYTHON ?= python$(file <.python-version)
BIN := .venv/bin
# Whole files, in order: a file's fixtures are made once, and the long flows begin early.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --dist loadfile --no-loadscope-reorder

.PHONY: run test test-slow lint

run: .venv/installed
	$(BIN)/gcl run digit-halves

test: .venv/installed
	$(PYTEST) --numprocesses 2 -m "not slow"

# Many of these only wait for a server, so three at a time pay even on two cores.
test-slow: .venv/installed
	$(PYTEST) --numprocesses 3 -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q gcl_core flows tasks
	touch $@
