PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
# NVIDIA builds tritonserver's wheel for this platform alone. Elsewhere its tests are skipped.
TRITON := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),.tools/triton/.installed)

.PHONY: demo install test lint triton soak check-viewer bench

demo: .venv/.demo  ## Push a real chest through a node, and show what comes back
	$(BIN)/python -m cxr_cli.demo demo-output

install: .venv/.installed  ## Leave .venv/bin/cxr-triage

test: .venv/.dev $(TRITON)
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

triton: $(TRITON)  ## A real tritonserver for the tests, with no Docker and no GPU

soak: .venv/.dev $(TRITON)  ## 5,000 studies under random faults
	$(BIN)/python -m tests.faults.soak

bench: .venv/.dev $(TRITON)  ## The figures of docs/performance.md; needs an idle machine
	$(BIN)/python -m benchmarks.round_trip
	$(BIN)/python -m benchmarks.round_trip --distributed
	$(BIN)/python -m benchmarks.steps
	$(BIN)/python -m benchmarks.networks
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.ui build/million-cases

check-viewer: .venv/.dev  ## Open the results in OHIF; needs npm, Orthanc with DICOMweb, and Chromium
	$(BIN)/python -m tests.viewers.check_ohif

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	@touch $@

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[demo]'
	@touch $@ .venv/.installed

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[train,demo,dev]'
	@touch $@ .venv/.demo .venv/.installed

.tools/triton/.installed: tests/support/triton-requirements.txt
	$(PYTHON) -m venv .tools/triton
	.tools/triton/bin/pip install --quiet --requirement $<
	.tools/triton/bin/pip install --quiet --no-deps nvidia-pytriton==0.7.0
	@touch $@
