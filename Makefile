PYTHON ?= python3
BIN := .venv/bin
DATA ?= data
MODELS ?= models

.PHONY: install demo lint test test-slow bench-strength

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# MLServer's pins clash with feint's own libraries, so it has its own environment.
.venv-mlserver/installed:
	$(PYTHON) -m venv .venv-mlserver
	.venv-mlserver/bin/pip install --quiet mlserver
	touch $@

# torchattacks pins an old `requests`, so it goes in without its dependencies.
.venv/peers: .venv/installed
	$(BIN)/pip install --quiet adversarial-robustness-toolbox foolbox
	$(BIN)/pip install --quiet --no-deps torchattacks
	touch $@

demo: install
	$(BIN)/feint demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint .venv-mlserver/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

test-slow: install .venv-mlserver/installed
	$(BIN)/pytest -m slow

bench-strength: .venv/peers
	$(BIN)/python benchmarks/strength.py --data $(DATA) --models $(MODELS) $(ARGS)
