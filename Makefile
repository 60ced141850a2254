# Each target sets up what it needs, in .venv and .tools, at the versions in constraints.txt.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The variables reach the environment that pip builds in; which one does depends on pip's version.
INSTALL := PIP_CONSTRAINT=constraints.txt PIP_BUILD_CONSTRAINT=constraints.txt \
	$(BIN)/python -m pip install --quiet --disable-pip-version-check
# Test processes. Each may start a real engine, so more of them need more memory.
WORKERS ?= 3
UV ?= .tools/uv/bin/uv

.PHONY: help demo test test-vllm record-vllm lint generate soak fuzz bench bench-timing bench-aiperf bench-wait \
	bench-priority bench-teams bench-incidents bench-healthy-days bench-real-incidents \
	bench-auto bench-report bench-replay bench-ramp \
	bench-plan bench-plan-speed bench-fleet bench-vllm valkey peers phoenix \
	real-servers vllm monitoring-tools kubernetes-tools image-check lock \
	grafana-ui draw-dashboards test-drawing

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "make %-16s %s\n", $$1, $$2}'

demo: $(VENV)/.runtime ## run a simulated engine, the sidecar and traffic; ARGS="--duration 30s"
	@$(BIN)/sidecar demo $(ARGS)

test: $(VENV)/.dev ## run the tests; ARGS go to pytest
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

test-vllm: vllm ## run the tests that need real vLLM; ARGS go to pytest
	$(BIN)/python -m pytest tests/vllm $(ARGS)

test-drawing: $(VENV)/.dev monitoring-tools grafana-ui ## check the dashboards as Grafana's libraries draw them
	$(BIN)/python -m pytest tests/dashboards/drawn.py $(ARGS)

draw-dashboards: $(VENV)/.dev monitoring-tools grafana-ui ## save pictures of the dashboards in .tools/drawn
	$(BIN)/python -m tests.dashboards.draw $(ARGS)

record-vllm: vllm ## record real vLLM again, into tests/captures/vllm
	$(BIN)/python -m tests.vllm.record

lint: $(VENV)/.dev ## check style, formatting, types and import direction
	$(BIN)/ruff check .
	$(BIN)/ruff check --preview --ignore-noqa --select SLF001,PLC2701 sidecar
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(VENV)/.dev ## rewrite the files that are made from the code
	$(BIN)/python scripts/update-reference
	$(BIN)/python -m dashboards.source
	$(BIN)/python -m tests.alerts.day
	$(BIN)/python scripts/update-kustomize-monitoring

soak: $(VENV)/.dev ## run the fault suite at length; ARGS="--seed 7"
	$(BIN)/python -m tests.faults $(ARGS)

fuzz: $(VENV)/.dev ## fuzz the framing and dialect parsers with atheris
	$(BIN)/python -m tests.fuzz $(ARGS)

bench: peers ## compare the sidecar's cost with nginx, HAProxy, vllm-router and LiteLLM
	$(BIN)/python -m benchmarks.cost $(ARGS)

bench-timing: $(VENV)/.dev ## compare the sidecar's times with the simulated engine's own
	$(BIN)/python -m benchmarks.timing_error $(ARGS)

bench-aiperf: peers real-servers ## compare each request's times with AIPerf's, on llama-server
	$(BIN)/python -m benchmarks.aiperf $(ARGS)

bench-wait: vllm ## measure the error of the estimated wait inside an engine
	$(BIN)/python -m benchmarks.wait_estimate $(ARGS)

bench-priority: real-servers ## measure what admission does for interactive requests in a flood
	$(BIN)/python -m benchmarks.priority $(ARGS)

bench-teams: real-servers ## measure a quiet team's wait while another team floods
	$(BIN)/python -m benchmarks.teams $(ARGS)

bench-incidents: $(VENV)/.dev ## print the judge's confusion table over seeded scenarios
	$(BIN)/python -m benchmarks.incidents $(ARGS)

bench-healthy-days: $(VENV)/.dev ## count pages in 24 healthy hours of each trace; ARGS="TRACE..."
	$(BIN)/python -m benchmarks.incidents.days $(ARGS)

bench-real-incidents: vllm ## flood, slow, freeze and kill real llama-server and vLLM
	$(BIN)/python -m benchmarks.incidents.real llama-server
	$(BIN)/python -m benchmarks.incidents.real vllm

bench-auto: $(VENV)/.runtime ## compare max_concurrency: auto with fixed limits
	$(BIN)/python -m benchmarks.auto_limit $(ARGS)

bench-report: $(VENV)/.dev ## measure report's time and memory, up to 10 million rows
	$(BIN)/python -m benchmarks.report_scale $(ARGS)

bench-replay: $(VENV)/.dev ## measure how late replay sends
	$(BIN)/python -m benchmarks.replay_lag $(ARGS)

bench-ramp: real-servers ## check ramp's result against a known capacity, and by a replay
	$(BIN)/python -m benchmarks.ramp_accuracy $(ARGS)

bench-plan: vllm ## compare plan's predictions with replays on llama-server; ARGS="--engine vllm"
	$(BIN)/python -m benchmarks.plan_accuracy $(ARGS)

bench-plan-speed: $(VENV)/.dev ## time a simulation of a million requests
	$(BIN)/python -m benchmarks.plan_speed $(ARGS)

bench-fleet: $(VENV)/.dev valkey ## measure double verdicts, series, journal size and store load
	$(BIN)/python -m benchmarks.fleet $(ARGS)

bench-vllm: vllm ## compare token counts and each request's wait with real vLLM's own figures
	$(BIN)/python -m benchmarks.vllm_accuracy $(ARGS)

valkey: ## install Valkey for the fleet's tests
	scripts/install-valkey

phoenix: $(UV) ## install the trace viewer Phoenix for tests/e2e; scripts/run-phoenix starts it
	UV="$(UV)" PYTHON="$(PYTHON)" scripts/install-phoenix

peers: $(VENV)/.dev $(UV) ## install the other proxies, and AIPerf, for the benchmarks
	UV="$(UV)" scripts/install-peers

real-servers: $(VENV)/.dev ## install llama-server, Ollama and a small model for tests/e2e
	HF="$(abspath $(BIN))/hf" scripts/install-real-servers

vllm: real-servers ## build vLLM for this machine's CPU, for test-vllm and bench-vllm
	PYTHON="$(PYTHON)" scripts/install-vllm

monitoring-tools: ## install Prometheus 3 and Grafana's schema for tests/alerts and tests/dashboards
	scripts/install-prometheus3
	scripts/install-grafana-schema

grafana-ui: ## install Grafana's panel libraries, for test-drawing and draw-dashboards
	scripts/install-grafana-ui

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
