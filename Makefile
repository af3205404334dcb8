PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# A test that hangs fails after five minutes, with the stack of each thread.
SUITE := $(BIN)/pytest --numprocesses 2 --dist loadfile -o faulthandler_timeout=300 -o faulthandler_exit_on_timeout=true
COMPILE := $(BIN)/uv pip compile --quiet --universal --generate-hashes --python-version 3.11 --custom-compile-command 'make lock'

.PHONY: bench setup demo test test-slow test-faults test-services lint format lock docs

setup: $(READY)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14) and "The locked packages need Python 3.11 to 3.13: make PYTHON=python3.11")'
	@$(PYTHON) -c 'import platform, sys; sys.exit((sys.platform, platform.machine()) == ("darwin", "x86_64") and "Beam and TensorFlow have no build for an Intel Mac. Use Linux or Apple silicon.")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check 'uv>=0.13,<0.14'

# Compiled bytecode saves each job seconds of importing Beam and TensorFlow.
$(READY): pyproject.toml requirements.lock requirements-dev.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --require-hashes -r requirements.lock -r requirements-dev.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	@touch $@

demo: $(READY)
	$(BIN)/shardsmith demo

test: $(READY)
	$(SUITE) -m 'not slow'

test-slow: $(READY)
	$(SUITE) -m slow $(ONLY)

test-faults: $(READY)
	SHARDSMITH_ALWAYS_BEAM=1 SHARDSMITH_ALL_FAULTS=1 SHARDSMITH_EDIT_SEEDS=8 $(BIN)/pytest --numprocesses 2 tests/pipeline/test_faults.py tests/pipeline/test_incremental.py tests/pipeline/test_appending.py tests/pipeline/test_histories.py tests/services/test_bucket_faults.py

test-services: $(READY)
	$(BIN)/pytest tests/services $(ONLY)

bench: $(READY)
	$(if $(PHOTOS),,$(error Name a folder of photographs: make bench PHOTOS=FOLDER))
	$(BIN)/python benchmarks/run.py "$(PHOTOS)" $(FLAGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

lock: | $(BIN)/uv
	$(COMPILE) --extra dataflow --extra s3 --output-file requirements.lock pyproject.toml
	$(COMPILE) --group dev --constraints requirements.lock --output-file requirements-dev.lock

docs: $(READY)
	$(BIN)/python docs/generate.py
