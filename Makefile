PYTHON ?= python3
DATA_DIR ?= data
PEERS ?= .venv-peers
BIN := .venv/bin

.PHONY: quickstart test lint parity benchmark trials

quickstart: .venv/installed
	$(BIN)/python launch.py --config=experiments/quickstart.py

test: .venv/installed
	$(BIN)/pytest -q --numprocesses=logical --maxprocesses=4 --dist=loadfile $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

parity: .venv/installed $(PEERS)/installed
	PEER_PYTHON=$(PEERS)/bin/python $(BIN)/pytest -sv benchmarks/test_*parity.py $(ARGS)

benchmark: .venv/installed $(PEERS)/installed
	$(BIN)/python -m benchmarks.speed --peer=$(PEERS)/bin/python --data_dir=$(DATA_DIR) $(ARGS)

trials: .venv/installed
	test -d $(DATA_DIR)/tiny_imagenet || { echo "Put Tiny ImageNet in $(DATA_DIR)/tiny_imagenet, or set DATA_DIR."; exit 1; }
	FSL_JAX_TRIALS=1 FSL_JAX_TEST_DATA=$(DATA_DIR) $(BIN)/pytest -s tests/trial_*.py $(ARGS)

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

$(PEERS)/installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement benchmarks/peers.txt
	$(PEERS)/bin/pip install --quiet --no-deps qpth==0.0.18  # Its pin to NumPy 1 is needless.
	touch $@
