PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
# MLServer 1.7 needs a Python before 3.13, where pip would otherwise fall back to 1.3.5.
MLSERVER_PYTHON ?= $(firstword $(foreach name,python3.12 python3.11,$(shell $(name) -c 'import sys; print(sys.executable)' 2>/dev/null)))
DATA ?= data
MODELS ?= $(dir $(DATA:/=))models
SCALE ?= smoke

# Without cached bytecode, every process that imports torch compiles it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo lint test pytest test-slow test-lowest papers bench-strength bench-speed bench-harden bench-gate bench-gpu

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(PIP_ARGS) --editable ".[dev]"
	touch $@

# MLServer's pins clash with feint's own libraries, so it has its own environment.
.venv-mlserver/installed:
	$(or $(MLSERVER_PYTHON),$(error MLServer's tests need Python 3.11 or 3.12: set MLSERVER_PYTHON)) -m venv .venv-mlserver
	.venv-mlserver/bin/pip install --quiet "mlserver>=1.7,<1.8"
	touch $@

# torchattacks pins an old `requests`, so it goes in without its dependencies.
$(VENV)/peers: $(VENV)/installed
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

test: lint pytest

pytest: install .venv-mlserver/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

test-slow: install .venv-mlserver/installed
	$(BIN)/pytest -m slow

ENVS ?= .venv

# The tests with each dependency at its lower bound.
test-lowest:
	mkdir -p $(ENVS)-lowest
	grep -oE '"[a-z][a-z0-9-]*>=[0-9.]+"' pyproject.toml | tr -d '"' | sed 's/>=/==/' > $(ENVS)-lowest/bounds.txt
	$(MAKE) pytest VENV=$(ENVS)-lowest PIP_ARGS="--no-compile --constraint $(ENVS)-lowest/bounds.txt"

papers: install
	$(BIN)/python -m experiments --data $(DATA) --models $(MODELS) --scale $(SCALE) $(ARGS)

bench-strength: $(VENV)/peers
	$(BIN)/python benchmarks/strength.py --data $(DATA) --models $(MODELS) $(ARGS)

bench-speed: $(VENV)/peers
	$(BIN)/python benchmarks/speed.py --data $(DATA) --models $(MODELS) $(ARGS)

bench-harden: $(VENV)/peers
	$(BIN)/python benchmarks/hardening.py --data $(DATA) --models $(MODELS) $(ARGS)

bench-gate: install
	$(BIN)/python -m benchmarks.calibration --data $(DATA) --models $(MODELS) $(ARGS)

# The contract tests take the GPU when there is one.
bench-gpu: install
	$(BIN)/python benchmarks/speed.py --data $(DATA) --models $(MODELS) --parts gpu
	$(BIN)/pytest --quiet tests/test_contract.py tests/test_learning_attacks.py
