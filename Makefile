# vLLM has no build for 3.15. The older ones are those of the images' bases.
PYTHON ?= $(shell for p in python$(file <.python-version) python3 python3.12 python3.11; do \
  $$p -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PORT ?= 8000
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --ignore tests/smoke --ignore tests/matrix
INSTALL := PYTHON=$(abspath $(BIN))/python tools/install.sh

define new_venv
@test -n "$(PYTHON)" || { echo "Python 3.11 to 3.14 is needed, as vLLM has no build for 3.15: set PYTHON=" >&2; exit 1; }
$(PYTHON) -m venv --clear $(@D)
endef

# The install leaves bytecode to the first import. Without it, each start takes twice as long.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.PHONY: help install serve lint test test-slow soak test-limits lock

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 18

install: $(VENV)/.plugin ## Build .venv: torch, vLLM from source and the plugin

$(VENV)/.locked: requirements/lock.txt requirements/pins.env
	$(new_venv)
	$(INSTALL) locked runtime build dev
	$(INSTALL) torch
	touch $@

$(VENV)/.vllm: $(VENV)/.locked patches $(wildcard patches/*.patch)
	$(INSTALL) vllm
	touch $@

$(VENV)/.plugin: $(VENV)/.vllm pyproject.toml
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

serve: install ## Serve a model on loopback (MODEL=, PORT=, ARGS=)
	$(BIN)/vllm-spyre serve "$$MODEL" --host 127.0.0.1 --port "$$PORT" $(ARGS)
export MODEL PORT

lint: install ## Run ruff on all code and mypy on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint ## Run lint, types and tests
	$(PYTEST) --dist loadfile -m 'not slow'

test-slow: install ## Run the tests that each start servers or ranks of their own
	$(PYTEST) -m slow

soak: install ## Send 20,000 requests to the simulated card, a third of them dropped (REQUESTS=)
	$(BIN)/python -m tests.load.soak $(REQUESTS)

test-limits: install ## Time the heaviest requests beside a stream, under a memory cap (MODEL=)
	$(BIN)/python -m tests.load.limits "$$MODEL"

lock: install ## Remake requirements/lock.txt from requirements/*.in
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && \
	  $(INSTALL) vllm-source "$$source" && $(BIN)/python tools/lock.py "$$source"

include $(wildcard tools/*.mk)
