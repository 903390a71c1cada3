PYTHON ?= python3
BIN := .venv/bin
OLDEST ?= .venv-oldest
OLDEST_TESTS ?= tests/test_internals.py tests/test_gpu_rules.py tests/testbeds/building/test_families.py \
	tests/lacuna/modeling tests/lacuna/training tests/lacuna/evaluation

.PHONY: demo docs test test-slow test-long test-cluster test-gpu test-oldest lint install

demo: install
	$(BIN)/lacuna demo

docs: install
	$(BIN)/python docs/references.py
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . site

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: install
	$(BIN)/pytest -m '(slow or gpu) and not long' --numprocesses 2 --dist worksteal

test-long: install
	$(BIN)/pytest -m long --numprocesses 2 --dist worksteal

test-gpu: install
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("no GPU found")'
	$(BIN)/pytest -m gpu tests/test_gpu.py

test-cluster: install
	$(BIN)/pytest -m cluster

# The lower bounds are read from pyproject.toml. pip chooses the other packages to suit them.
test-oldest:
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --editable '.[lm-eval]' hypothesis pytest scikit-learn \
		$$(sed -nE 's/^ *"(torch|transformers)>=([0-9.]+).*/\1==\2/p' pyproject.toml)
	$(OLDEST)/bin/pytest $(OLDEST_TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
