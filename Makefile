# Each target sets up what it needs, in .venv and .tools, at the versions in constraints.txt.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The variables reach the environment that pip builds in; which one does depends on pip's version.
INSTALL := PIP_CONSTRAINT=constraints.txt PIP_BUILD_CONSTRAINT=constraints.txt \
	$(BIN)/python -m pip install --quiet --disable-pip-version-check
UV ?= .tools/uv/bin/uv

.PHONY: help demo test lint generate bench-timing bench-wait bench-priority bench-auto bench-memory \
	real-servers monitoring-tools kubernetes-tools image-check lock

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "make %-16s %s\n", $$1, $$2}'

demo: $(VENV)/.runtime ## run a simulated engine, the sidecar and traffic; ARGS="--duration 30s"
	@$(BIN)/sidecar demo $(ARGS)

test: $(VENV)/.dev ## run the tests; ARGS go to pytest
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.dev ## check style, formatting, types and import direction
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(VENV)/.dev ## rewrite the files that are made from the code
	$(BIN)/python scripts/update-metrics-doc
	$(BIN)/python -m dashboards.source
	$(BIN)/python -m tests.alerts.day
	$(BIN)/python scripts/update-kustomize-monitoring

bench-timing: $(VENV)/.runtime ## measure the sidecar's timing error
	$(BIN)/python -m benchmarks.timing_error $(ARGS)

bench-wait: real-servers ## measure the error of the estimated wait inside an engine
	$(BIN)/python -m benchmarks.wait_estimate $(ARGS)

bench-priority: real-servers ## measure what admission does for interactive requests in a flood
	$(BIN)/python -m benchmarks.priority $(ARGS)

bench-auto: $(VENV)/.runtime ## compare max_concurrency: auto with fixed limits
	$(BIN)/python -m benchmarks.auto_limit $(ARGS)

bench-memory: $(VENV)/.runtime ## check that memory levels off
	$(BIN)/python -m benchmarks.memory $(ARGS)

real-servers: $(VENV)/.dev ## install llama-server, Ollama and a small model for tests/e2e
	HF="$(abspath $(BIN))/hf" scripts/install-real-servers

monitoring-tools: ## install Prometheus 3 and Grafana's schema for tests/alerts and tests/dashboards
	scripts/install-prometheus3
	scripts/install-grafana-schema

kubernetes-tools: ## install Helm, kustomize, Compose and an API server for tests/deploy
	scripts/install-kubernetes-tools

image-check: $(VENV)/.dev ## build the image with buildah, and serve a request from it; needs root
	PYTHON="$(BIN)/python" scripts/check-image

lock: $(UV) ## update constraints.txt after a change of dependencies; ARGS=--upgrade moves every pin
	$(UV) pip compile pyproject.toml --quiet --universal --python-version 3.11 --all-extras \
		--custom-compile-command "make lock" --output-file constraints.txt $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "error: Python 3.11 or newer is needed, but $(PYTHON) is: $$($(PYTHON) --version 2>&1)" >&2; \
		echo "Name another one like this: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing the sidecar into $(VENV)"
	@$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing the sidecar and its development tools into $(VENV)"
	@$(INSTALL) --editable '.[all,dev]'
	@touch $(VENV)/.runtime $@

.tools/uv/bin/uv:
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/python -m pip install --quiet --disable-pip-version-check uv
