PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(VENV) --constraint constraints.txt

# The tests start hundreds of processes, and without cached bytecode each would compile every library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint reference model bench bench-all constraints

demo: $(VENV)/.demo  ## Run the support desk. MODEL=openai:gpt-6.1-terra runs it live.
	@$(BIN)/scaffold demo $(if $(MODEL),--model '$(MODEL)')
	@echo 'To have scaffold on your PATH: . $(BIN)/activate'

test: $(VENV)/.dev  ## Run the tests. One whose service or outside data is missing skips, and says why.
	$(BIN)/pytest --numprocesses auto --dist loadgroup $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(VENV)/.dev  ## Write the API reference again from the docstrings.
	$(BIN)/python -m tests.reference.pages

model: $(VENV)/.dev  ## Serve a small local model with llama.cpp. ARGS=--install only installs it.
	$(BIN)/python -m tests.support.local_model $(ARGS)

bench: $(VENV)/.dev $(PEERS)/.installed  ## Compare with the peers, then measure how cost grows.
	$(BIN)/python -m tests.benchmarks.compare $(PEERS)/bin/python
	$(BIN)/python -m tests.benchmarks.scale
	$(BIN)/python -m tests.benchmarks.disk
	$(BIN)/python -m tests.benchmarks.crowds
	$(BIN)/python -m tests.benchmarks.functions
	$(BIN)/python -m tests.benchmarks.backtests
	$(BIN)/python -m tests.benchmarks.chat
	$(BIN)/python -m tests.benchmarks.queues
	$(PEERS)/bin/python -m tests.benchmarks.plot $(BIN)/python docs/images/performance.png

bench-all: bench  ## Also the benchmarks that need PostgreSQL, Temporal or a browser.
	for name in cold_state overwriting crowd neighbour; do \
		$(BIN)/python -m tests.benchmarks.scale $$name --state pydantic --work agent || exit; done
	$(BIN)/python -m tests.benchmarks.fleet $(PEERS)/bin/python
	for name in recovery server startup temporal board pilot; do $(BIN)/python -m tests.benchmarks.$$name || exit; done

constraints: $(BIN)/uv  ## Pin every dependency again. A lock file would record the registry's host.
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --universal --python-version 3.11 \
		--all-extras --group dev pyproject.toml --output-file constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.demo: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[anthropic,openai,server]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[all]' --group dev
	@touch $@ $(VENV)/.demo

$(PEERS)/.installed: tests/benchmarks/peers.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(PEERS)
	$(BIN)/uv pip install --quiet --python $(PEERS) --requirements $<
	@touch $@
