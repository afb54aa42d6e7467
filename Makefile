# Needs Linux, make and Python 3.11 or later. All else is installed under .venv/ and .tools/ on first use.
PYTHON ?= python3
# Each has a cluster of its own. More than one for each core starve each other.
WORKERS ?= 2
E2E ?= tests/e2e
BIN := .venv/bin
INSTALLED := .venv/installed
PIP_LOG := .venv/pip.log

.PHONY: help demo test lint e2e bench cluster cluster-down

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-13s %s\n", $$1, $$2}' Makefile

demo: $(INSTALLED) ## Serve a function from a warm pod, and update it under traffic, on a throwaway local cluster
	@$(BIN)/python -m hack.demo

test: lint ## Lint, then run the unit and integration tests; ARGS go to pytest
	$(BIN)/pytest --numprocesses=$(WORKERS) --dist=loadfile $(ARGS)

lint: $(INSTALLED) ## Check style, types and the import contracts
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

e2e: $(INSTALLED) ## Test the chart on a real node (needs root); ARGS go to pytest
	$(BIN)/python -m hack.node once $(BIN)/pytest $(E2E) $(ARGS)

bench: $(INSTALLED) ## Run the benchmarks; ARGS=--help lists them
	$(BIN)/python -m hack.bench $(ARGS)

cluster: $(INSTALLED) ## Leave a local cluster running, and write .cluster/env; ARGS go to the controller
	@$(BIN)/python -m hack.local up $(ARGS)

cluster-down: $(INSTALLED) ## Stop that cluster and remove its state
	@$(BIN)/python -m hack.local down

$(INSTALLED): requirements.txt requirements-dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed; name one with PYTHON=")'
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing the pinned Python packages into .venv (pip's output is in $(PIP_LOG))"
	@$(BIN)/pip install --disable-pip-version-check --no-compile --no-deps -r requirements-dev.txt -e . \
		>$(PIP_LOG) 2>&1 || { cat $(PIP_LOG) >&2; exit 1; }
	@touch $@
