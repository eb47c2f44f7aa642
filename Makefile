PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Several times quicker than pip, but it does not read pip's settings, which a network may need.
UV := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
PROJECTS := -e '.[dev]' -e plugins/numpy -e plugins/cpu -e plugins/opencl -e plugins/cuda
PEERS := .venv-peers
EMULATED := $(BIN)/python tests/cuda/emulator/run.py
MARKS ?=
PYTEST := $(BIN)/python -m pytest -m "$(MARKS)"
ON_ALL_CORES := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: setup setup-cuda conform test test-slow test-exhaustive docs fuzz fuzz-gradients lint test-mutants test-cuda test-oclgrind test-sanitizers test-arm test-rusticl test-peers test-models test-install gpu-kit gpu-check gpu-counts bench dist

conform: setup
	$(BIN)/accel devices
	$(BIN)/accel conform

test: setup
	$(ON_ALL_CORES) -m "not slow and not exhaustive"

test-slow: setup
	$(ON_ALL_CORES) -m "slow and not exhaustive"

# With the whole of three targets, of which CI runs only part.
test-exhaustive: setup test-cuda test-oclgrind test-install
	$(ON_ALL_CORES) -m exhaustive
	$(BIN)/accel conform --device opencl:0,schedule=gpu

MINUTES ?= 5
DEVICES ?= numpy cpu opencl:0,schedule=cpu opencl:0,schedule=gpu

fuzz: setup
	$(BIN)/python tools/fuzz.py $(DEVICES) --minutes $(MINUTES) $(if $(SEED),--seed $(SEED))

COUNT ?= 1000

fuzz-gradients: DEVICES = numpy
fuzz-gradients: setup
	$(BIN)/python tools/fuzz.py $(DEVICES) --gradients --count $(COUNT) $(if $(SEED),--seed $(SEED))

setup: .venv/ready

.venv/ready: constraints.txt pyproject.toml $(wildcard plugins/*/pyproject.toml)
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(PIP) uv
	$(UV) $(PROJECTS) || $(PIP) $(PROJECTS)
	-$(BIN)/python -m compileall -qq -j0 -x /tests/ accel_sdk conformance plugins .venv/lib
	$(BIN)/python tools/find_opencl.py
	touch $@

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(PIP) -e '.[docs]'
	$(BIN)/mkdocs build

$(PEERS)/ready: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

bench: setup $(PEERS)/ready
	$(PEERS)/bin/python -m pip install --quiet --disable-pip-version-check -e '.[models]' -e plugins/cpu
	$(BIN)/python benchmarks/publish.py --peers $(PEERS)/bin/python

gpu-counts: setup
	$(PIP) 'cuda-bindings==13.0.*' 'nvidia-cuda-nvrtc==13.0.*' 'nvidia-cuda-nvdisasm==13.*'
	$(BIN)/python benchmarks/gpu_counts.py $(ONLY)

test-mutants: setup
	$(BIN)/python tests/conformance/broken/mutate.py

setup-cuda: setup
	$(BIN)/python tools/build_pycuda.py
	$(PIP) 'nvidia-cuda-nvdisasm==13.*'

BINDINGS ?= pycuda cuda-bindings

test-cuda: setup-cuda
	$(EMULATED) $(PYTEST) tests/cuda
	$(EMULATED) $(BIN)/accel conform $(BINDINGS:%=--device cuda:0,binding=%)

test-oclgrind: setup
	oclgrind --data-races --uniform-writes $(PYTEST) tests/oclgrind

# Python itself is not instrumented, so the sanitizer's library has to be loaded before it.
sanitized = LD_PRELOAD=$$(gcc -print-file-name=$(2)) CC="env -u LD_PRELOAD gcc -fsanitize=$(1)" \
	setarch --addr-no-randomize $(BIN)/python -m pytest --capture=sys

test-sanitizers: setup
	TSAN_OPTIONS=halt_on_error=1 $(call sanitized,thread,libtsan.so) tests/sanitizers/test_threads.py
	ASAN_OPTIONS=detect_leaks=0 $(call sanitized,address,libasan.so) tests/sanitizers/test_addresses.py

test-arm:
	PYTHON=$(PYTHON) tools/on_arm.sh build/arm/site/bin/accel conform --device cpu --device c --device numpy --timeout 1800

test-rusticl: setup
	tools/on_rusticl.sh $(BIN)/python -m pytest tests/rusticl
	ACCEL_OPENCL_ALLOW_LOOP_LIMIT=1 tools/on_rusticl.sh $(BIN)/accel conform --device opencl \
		--known-failures tests/rusticl/known-failures.txt

KIT_PYTHON ?= $(PYTHON)

gpu-kit:
	$(KIT_PYTHON) tools/build_gpu_kit.py

gpu-check: setup
	$(BIN)/python tools/build_pycuda.py
	$(PIP) -e 'plugins/cuda[cublas]'
	$(BIN)/python tools/gpu_check.py --out build/gpu-report $(if $(GPU_PEERS),--peers $(GPU_PEERS))

test-peers: setup
	$(PIP) --constraint benchmarks/peers.txt torch jax
	$(BIN)/python -m pytest tests/peers

test-models: setup
	$(PIP) --constraint benchmarks/peers.txt torch transformers -e '.[models]'
	$(BIN)/python -m pytest tests/models

dist: setup
	rm -rf dist
	for project in . plugins/*/; do $(BIN)/python -m build --outdir dist $$project || exit; done

test-install: dist
	$(PYTEST) tests/install
