VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install --disable-pip-version-check
READY := .venv/.ready
DEV_READY := .venv/.dev-ready
IS_VERSION := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")' 2>/dev/null

.PHONY: run test test-long test-gpu test-image benchmark lint venv install-dev

# Options for the server go in ARGS, as in `make run ARGS="--port 9000"`.
run: $(READY)
	$(BIN)/pointserve serve $(ARGS)

# Idle OpenMP threads would spin on the cores that the other workers need.
test: $(DEV_READY)
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

# Soak, huge-file, install and image runs. One at a time, since they measure time and memory.
test-long: $(DEV_READY)
	$(BIN)/pytest -m long $(ARGS)

# Builds the CPU image with buildah and labels a file through it. Needs root, debootstrap and
# micromamba.
test-image: $(DEV_READY)
	$(BIN)/pytest -m long tests/docker/test_image.py $(ARGS)

# Every test that needs an NVIDIA GPU, then the GPU benchmarks.
test-gpu: $(DEV_READY)
	$(BIN)/python -m benchmarks.gpu $(ARGS)

# Every figure of docs/performance.md, on one thread and on all. It rewrites the table and chart.
benchmark: $(DEV_READY)
	mkdir -p build
	$(BIN)/python -m benchmarks --threads 1 --json build/one-thread.json $(ARGS)
	$(BIN)/python -m benchmarks --json build/all-threads.json $(ARGS)
	$(BIN)/python -m benchmarks.report build/one-thread.json build/all-threads.json

lint: $(DEV_READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

install-dev: $(DEV_READY)

# An environment with nothing in it yet, unless there is one of the right Python.
venv:
	@$(BIN)/python $(IS_VERSION) && exit; \
	if ! $(PYTHON) $(IS_VERSION); then \
	    echo "pointserve needs Python $(VERSION), and '$(PYTHON)' is missing or another version." >&2; \
	    echo "Install it, or give its path: make PYTHON=/path/to/python$(VERSION)" >&2; \
	    exit 1; \
	fi; \
	[ ! -e .venv ] || echo "Replacing .venv, which is not of Python $(VERSION)."; \
	$(PYTHON) -m venv --clear .venv

$(READY): .python-version pyproject.toml requirements.txt
	@$(MAKE) --no-print-directory venv
	$(INSTALL) -e .
	touch $@

$(DEV_READY): $(READY) requirements-dev.txt
	$(INSTALL) -r requirements-dev.txt
	touch $@
