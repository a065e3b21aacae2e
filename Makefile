PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
DEV_READY := .venv/.dev-ready

.PHONY: run test test-long test-gpu test-image benchmark lint

# Options for the server go in ARGS, as in `make run ARGS="--port 9000"`.
run: $(READY)
	$(BIN)/pointserve serve $(ARGS)

test: $(DEV_READY)
	$(BIN)/pytest $(ARGS)

# Soak, huge-file, install and image runs.
test-long: $(DEV_READY)
	$(BIN)/pytest -m long $(ARGS)

# Builds the CPU image with buildah and labels a file through it. Needs root and debootstrap.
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

$(READY): pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --disable-pip-version-check -e .
	touch $@

$(DEV_READY): $(READY) requirements-dev.txt
	$(BIN)/pip install --disable-pip-version-check -r requirements-dev.txt
	touch $@
