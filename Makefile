PYTHON ?= python3
BIN := .venv/bin
DATA ?= data
MODELS ?= $(dir $(DATA:/=))models
SCALE ?= smoke

# Without cached bytecode, every process that imports torch compiles it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lint test test-slow papers bench-strength bench-speed bench-gate bench-gpu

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

papers: install
	$(BIN)/python -m experiments --data $(DATA) --models $(MODELS) --scale $(SCALE) $(ARGS)

bench-strength: .venv/peers
	$(BIN)/python benchmarks/strength.py --data $(DATA) --models $(MODELS) $(ARGS)

bench-speed: .venv/peers
	$(BIN)/python benchmarks/speed.py --data $(DATA) --models $(MODELS) $(ARGS)

bench-gate: install
	$(BIN)/python -m benchmarks.calibration --data $(DATA) --models $(MODELS) $(ARGS)

# The contract tests take the GPU when there is one.
bench-gpu: install
	$(BIN)/python benchmarks/speed.py --data $(DATA) --models $(MODELS) --parts gpu
	$(BIN)/pytest --quiet tests/test_contract.py tests/test_learning_attacks.py
