BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

# The first of the interpreters $(1) that runs $(2). Being on the PATH is not enough: a shim may fail.
first_python = $(shell for each in $(1); do $$each -c '$(2)' 2>/dev/null && echo $$each && break; done)
release_of = $(shell $(1) -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)

WANTED := $(shell cat .python-version)
HOW_TO_GET = get it with `uv python install $(WANTED)` or from python.org, or name it with PYTHON=PATH
PYTHON ?= python$(WANTED) $(realpath $(BIN)/python) python3 python3.15
FOUND := $(call first_python,$(PYTHON),import sys; assert sys.version_info >= (3, 14))
RELEASE := $(if $(FOUND),$(call release_of,$(FOUND)))

# The test Triton needs NumPy 1, which ends at Python 3.12, and it links to libpython.
TRITON_PYTHON ?= python3.11 python3.12 /usr/bin/python3 $(wildcard $(HOME)/.pyenv/versions/3.1[12].*/bin/python)
SUITS_TRITON := import ensurepip, os, sys, sysconfig; get = sysconfig.get_config_var; \
    assert sys.version_info[:2] in ((3, 11), (3, 12)) and get("Py_ENABLE_SHARED"); \
    os.stat(os.path.join(get("LIBDIR"), get("INSTSONAME")))
# NVIDIA builds tritonserver's wheel for this platform alone. Elsewhere its tests are skipped.
TRITON := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),.tools/triton/.installed)

.PHONY: demo install test lint triton soak check-viewer bench another-python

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

.venv/pyvenv.cfg: $(if $(filter $(RELEASE),$(call release_of,$(BIN)/python)),,another-python)
	$(if $(FOUND),,$(error Python $(WANTED) is needed: $(HOW_TO_GET)))
	$(FOUND) -m venv --clear .venv

.venv/.installed: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(PIP) --editable .
	@touch $@

.venv/.demo: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(PIP) --editable '.[demo]'
	@touch $@ .venv/.installed

.venv/.dev: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(if $(filter $(WANTED),$(RELEASE)),,$(error The tests need ONNX Runtime, and so Python $(WANTED): $(HOW_TO_GET)))
	$(PIP) --editable '.[train,demo,dev]'
	@touch $@ .venv/.demo .venv/.installed

.tools/triton/.installed: tests/support/triton-requirements.txt
	@python='$(call first_python,$(TRITON_PYTHON),$(SUITS_TRITON))'; \
	if [ -z "$$python" ]; then \
	    echo 'Triton cannot be tested without Python 3.11 or 3.12 and its libpython: `uv python install 3.12`'; \
	    [ "$$CI" != true ]; \
	else \
	    set -ex; \
	    $$python -m venv --clear .tools/triton; \
	    .tools/triton/bin/pip install --quiet --requirement $<; \
	    .tools/triton/bin/pip install --quiet --no-deps nvidia-pytriton==0.7.0; \
	    touch $@; \
	fi
