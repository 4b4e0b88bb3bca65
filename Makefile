# HUB=chart is what zero-to-jupyterhub 4.4.0 ships, and HUB=newest the latest release of each.
HUB ?= chart
KUBERNETES ?= 1.34
PYTHON ?= python3
# The tests mostly wait on Kubernetes' timers, so more workers than cores pay off.
WORKERS ?= 7
REAL_WORKERS ?= 5

VERSIONS_chart := jupyterhub==5.5.0 jupyterhub-kubespawner==7.0.0 kubernetes_asyncio==36.1.0
VERSIONS_newest := jupyterhub jupyterhub-kubespawner kubernetes_asyncio
VERSIONS := $(or $(VERSIONS_$(HUB)),$(error HUB must be chart or newest))
VENV := .venv-$(HUB)
BIN := $(VENV)/bin
export TESTBED_KUBERNETES := $(KUBERNETES)

.PHONY: test unit lint smoke real real-figures root demo playground soak twin search exhaustive bench reference programs

test: lint programs
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

unit: $(VENV)/installed
	$(BIN)/pytest -n auto --dist worksteal tests/unit $(ARGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

smoke: programs
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m smoke $(ARGS)

real: root programs
	@$(BIN)/python -m testbed.real $(BIN)/pytest -n $(REAL_WORKERS) --dist worksteal -m real $(ARGS)

real-figures: root programs
	@$(BIN)/python -m testbed.real $(BIN)/python -m testbed.runs.bench.real $(ARGS)

root:
	$(if $(filter 0,$(shell id -u)),,$(error Real nodes need root, for namespaces and cgroups))

demo playground soak twin bench: programs
	@$(BIN)/python -m testbed.runs.$@ $(ARGS)

search: $(VENV)/installed
	@$(BIN)/python -m testbed.runs.search $(ARGS)

exhaustive: search
	@$(BIN)/python -m testbed.runs.twin --virtual --pairs 1000

reference: $(VENV)/installed
	$(BIN)/python docs/make_reference.py > docs/reference.md
	$(BIN)/python docs/make_drivers.py
	$(BIN)/python chart/make_rights.py

programs: $(VENV)/installed
	@$(BIN)/python -m testbed.control_plane.programs

$(VENV)/installed: pyproject.toml Makefile
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade $(VERSIONS) --editable '.[dev]'
	touch $@
