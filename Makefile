PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/pytest -n 2 --dist worksteal
export TRANSFORMERS_VERBOSITY ?= error
export HF_HUB_DISABLE_PROGRESS_BARS ?= 1

.PHONY: install run test test-slow lint bench bench-overflow bench-selection

install: .venv/.installed

run: install
	$(BIN)/shotcaller select experiment=starter_study

test: .venv/.installed-dev
	$(PYTEST) -m "not slow"

test-slow: .venv/.installed-dev
	$(PYTEST) -m slow

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
	$(BIN)/python benchmarks/scoring.py
	$(BIN)/python benchmarks/scoring_variants.py
	$(BIN)/python benchmarks/training.py

bench-overflow: install
	$(BIN)/python benchmarks/overflow.py

bench-selection: install
	$(BIN)/python benchmarks/selection_speed.py
	$(BIN)/python benchmarks/reading_runs.py
	$(BIN)/python benchmarks/selection_errors.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e .
	@touch $@

.venv/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e ".[$*]"
	@touch .venv/.installed $@
