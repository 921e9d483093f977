# Every target sets up what it needs in .venv/ and .tools/, and only when that has changed.

PYTHON ?= $(firstword $(foreach name,python3 python3.13 python3.12 python3.11 python,$(shell \
	$(name) -c 'import sys; sys.version_info >= (3, 11) and print("$(name)")' 2>/dev/null)))
BIN := .venv/bin
PINS := requirements-dev.txt
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PROGRAMS := $(BIN)/python scripts/programs.py
TEST_PROGRAMS := redis-server docker-compose chromium curl patch weed litestream
MODEL := .tools/smollm2.gguf

export PATH := $(PATH):$(CURDIR)/.tools/conda/bin:$(CURDIR)/.tools/bin

# The tests start hundreds of processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-programs test-model model-programs lint faults bench bench-programs pins which-python

demo: .venv/.product
	@$(BIN)/stepwell demo $(ARGS)

# A test whose program cannot be installed is left out, and pytest ends by naming it.
test: .venv/.dev
	@$(PROGRAMS) $(TEST_PROGRAMS) || true
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder $(ARGS)

test-programs: .venv/.dev
	@$(PROGRAMS) $(TEST_PROGRAMS)

test-model model-programs: export PATH := $(PATH):$(CURDIR)/.tools/llama/bin

# The file's name keeps it out of `make test`.
test-model: model-programs $(MODEL)
	$(BIN)/pytest tests/real_model/check_runs.py --capture=no --no-skips --quiet $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry stepwell api worker store

faults: .venv/.dev
	@$(PROGRAMS) redis-server weed litestream
	$(BIN)/python -m tests.faults $(ARGS)

bench: .venv/.dev .tools/dbos/.installed
	$(BIN)/python -m benchmarks $(ARGS)

# Keeps the pinned versions that still fit; `make pins ARGS=--upgrade` takes the newest.
pins: .venv/.dev
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file $(PINS) $(ARGS)

.tools/dbos/.installed: pyproject.toml | .venv/.dev bench-programs
	$(BIN)/python -m venv .tools/dbos
	@.tools/dbos/bin/python -m pip install --quiet --upgrade "pip>=25.1"
	@.tools/dbos/bin/python -m pip install --quiet --group bench
	@touch $@

bench-programs: .venv/.dev
	@$(PROGRAMS) redis-server wrk postgres weed litestream

model-programs: .venv/.dev
	@$(PROGRAMS) llama-server

$(MODEL): tests/real_model/convert.py tests/real_model/requirements.txt | .venv/.dev model-programs
	@echo "Downloading SmolLM2 (730 MB), and converting it to $@ ..."
	@$(BIN)/python -m venv .tools/gguf
	@.tools/gguf/bin/python -m pip install --quiet --disable-pip-version-check \
		--requirement tests/real_model/requirements.txt
	@.tools/gguf/bin/python tests/real_model/convert.py $@

which-python:
	@test -n "$(PYTHON)" && echo "$(PYTHON)"

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later is needed. Install it, or pass PYTHON=path." >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml $(PINS) | $(BIN)/pip
	@echo "Installing Stepwell in .venv ..."
	@$(INSTALL) --constraint $(PINS) --editable .
	@touch $@

.venv/.dev: pyproject.toml $(PINS) | $(BIN)/pip
	@echo "Installing Stepwell and its development tools in .venv ..."
	@$(INSTALL) --constraint $(PINS) uv
	@$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement $(PINS) --editable .
	@touch $@ .venv/.product
