# Every target does its own set-up in $(VENV). `make help` lists them.

PYTHON ?= python3
VENV ?= .venv
ARGS ?=
COUNT ?= 100000
SEED ?= 0
JOBS ?= 2

BIN := $(abspath $(VENV))/bin
OUT := $(abspath build)
PYTEST := $(BIN)/python -m pytest
# In their own order, because xdist's would leave the files with a few long tests to the end.
WORKERS = --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder
PASSED := $(OUT)/passed-without-peers.txt
C_FILES = $(shell find csrc tests benchmarks examples -name '*.[ch]' -o -name '*.[ch]pp')
NATIVE_SOURCES := setup.py $(shell find csrc -type f -not -path '*/__pycache__/*')
BUILT := $(VENV)/.built
extras = $(addprefix $(VENV)/.extra-,$(1))
EVERY_PEER := $(call extras,test test-peers test-slow peers)

# The targets share one environment, and pip cannot install into it twice at once.
.NOTPARALLEL:
.PHONY: help build environment demo test test-peers test-slow test-c test-sanitizers test-models \
	test-aarch64 test-simulator test-systems test-python test-newest test-oldest test-free-threaded \
	fuzz lint warnings format bench bench-pytest dist clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-20s %s\n", $$1, $$2 }' Makefile

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "setuptools>=77" --editable .
	touch $@ $(BUILT)

# Reads an extra from pyproject.toml, so that installing it does not build the package again.
$(VENV)/.extra-%: $(VENV)/.installed
	$(BIN)/python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
		print(*project["optional-dependencies"]["$*"], sep="\n")' > $@.txt
	$(BIN)/python -m pip install --quiet --requirement $@.txt
	mv $@.txt $@

$(BUILT): $(VENV)/.installed $(NATIVE_SOURCES)
	$(BIN)/python setup.py --quiet build_ext --inplace --force
	touch $@

build: $(BUILT) ## Build the native code in place

environment: $(EVERY_PEER) $(call extras,lint demo) ## Install all that the checks need

demo: $(call extras,demo) build ## Fuse a logistic loss, and check and time it against NumPy
	$(BIN)/python examples/logistic_loss.py

test: $(call extras,test) build ## Run the Python tests that need no heavy package
	$(PYTEST) $(WORKERS) --peers=skipped --write-passed=$(PASSED) $(ARGS)

test-peers: $(call extras,test test-peers) build ## Run the rest: PyTorch, numba, Dask, pandas...
	$(PYTEST) $(WORKERS) --peers=required --leave-out=$(PASSED) $(ARGS)

test-slow: $(EVERY_PEER) build ## Run the slow tests: installs, docs, real jobs
	$(PYTEST) $(WORKERS) --peers=required -m slow $(ARGS)

fuzz: $(call extras,test) build ## Compare generated programs with NumPy: make fuzz COUNT=1000 SEED=7
	PYTHONPATH=tests $(BIN)/python tests/fuzz/long_run.py --count $(COUNT) --seed $(SEED) $(ARGS)

test-c: build ## Run the C tests of the scheduler and of OpenMP (needs gfortran, clang and libomp-dev)
	$(MAKE) -C tests/c check OUT=$(OUT)/tests-c
	$(MAKE) -C tests/openmp check OUT=$(OUT)/tests-openmp

test-sanitizers: build ## Run the C tests under ThreadSanitizer, AddressSanitizer and UBSan
	$(MAKE) -C tests/c sanitizers OUT=$(OUT)/tests-c
	$(MAKE) -C tests/openmp tsan OUT=$(OUT)/tests-openmp

test-models: ## Check the models of parking and joining (needs spin)
	$(MAKE) -C tests/c models OUT=$(OUT)/tests-c

test-simulator: ## Run the scheduler on simulated machines of up to 256 cores
	$(MAKE) -C tests/simulator check OUT=$(OUT)/simulator

test-aarch64: ## Run the C tests for aarch64 (needs gcc-aarch64-linux-gnu and qemu-user)
	$(MAKE) -C tests/c aarch64 OUT=$(OUT)/tests-c

test-systems: $(call extras,test) build ## Check musl, macOS and aarch64's Python: see docs/systems.md
	$(MAKE) -C tests/platforms -j3 --keep-going --output-sync check ARGS= OUT=$(OUT)/platforms \
		PYTHON=$(BIN)/python

# What depends on Python's bytecode, syntax or GIL, and what also depends on NumPy's own code.
OF_PYTHON := $(addprefix tests/,call interop llvm runtime sorting split autodiff/test_tape.py)
SENSITIVE := $(addprefix tests/,autodiff call complex interop llvm ops runtime sorting split trace)

test-python: ## Test on another Python (needs micromamba): make test-python VERSION=3.13, or 3.14t
	tools/test_python.sh "$(VERSION)" $(WORKERS) $(or $(ARGS),$(SENSITIVE))

test-newest: ## The same on the newest Python, with the newest NumPy
	$(MAKE) test-python VERSION=newest

test-oldest: ## The same with the oldest of everything that pyproject.toml allows
	$(MAKE) test-python VERSION=oldest

test-free-threaded: ## The same on the newest Python without the GIL, less NumPy's functions
	$(MAKE) test-python VERSION=free-threaded SENSITIVE="$(OF_PYTHON)"

lint: $(call extras,lint) ## Check style, types and the layers of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)

warnings: $(VENV)/.installed ## Build the native code with warnings as errors
	CFLAGS="-O2 -Wall -Wextra -Werror" $(BIN)/python setup.py --quiet build_ext --force \
		--build-lib $(OUT)/warnings/lib --build-temp $(OUT)/warnings/temp

format: $(call extras,lint) ## Reformat the Python and C sources
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(C_FILES)

bench: $(call extras,bench peers) build ## Run `weavepy bench`, such as: make bench ARGS=loss
	$(BIN)/weavepy bench $(ARGS)

bench-pytest: $(call extras,test peers) build ## Run the same workloads under pytest-benchmark
	$(PYTEST) benchmarks $(ARGS)

dist: $(call extras,test-slow) ## Build an sdist and a wheel in dist/
	$(BIN)/python -m build

clean: ## Remove what was built, and keep the environment
	rm -rf build dist wheelhouse weavepy/include weavepy/lib $(BUILT)
	find weavepy -name '*.so' -delete
