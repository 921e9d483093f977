# Every target sets up what it needs in .venv/ and .tools/, and only when that has changed.

PYTHON ?= $(firstword $(foreach name,python3 python3.13 python3.12 python3.11 python,$(shell \
	$(name) -c 'import sys; sys.version_info >= (3, 11) and print("$(name)")' 2>/dev/null)))
BIN := .venv/bin
PINS := requirements-dev.txt
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# The tests start hundreds of processes, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint faults bench bench-programs pins

demo: .venv/.product
	@$(BIN)/stepwell demo $(ARGS)

test: .venv/.dev
	@sh scripts/need-program redis-server
	@sh scripts/need-program docker-compose
	PATH="$$PATH:$(CURDIR)/.tools/conda/bin" $(BIN)/pytest -n 4 --dist loadfile $(ARGS)
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || \
		echo "The browser tests were left out: install Chromium, as chromium on PATH, to run them."

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry stepwell api worker store

faults: .venv/.dev
	@sh scripts/need-program redis-server
	PATH="$$PATH:$(CURDIR)/.tools/conda/bin" $(BIN)/python -m tests.faults $(ARGS)

bench: .venv/.dev .tools/dbos/.installed
	PATH="$$PATH:$(CURDIR)/.tools/conda/bin" $(BIN)/python -m benchmarks $(ARGS)

# Keeps the pinned versions that still fit; `make pins ARGS=--upgrade` takes the newest.
pins: .venv/.dev
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file $(PINS) $(ARGS)

.tools/dbos/.installed: pyproject.toml | .venv/.dev bench-programs
	$(BIN)/python -m venv .tools/dbos
	@.tools/dbos/bin/python -m pip install --quiet --upgrade "pip>=25.1"
	@.tools/dbos/bin/python -m pip install --quiet --group bench
	@touch $@

bench-programs:
	@for program in redis-server wrk postgres; do sh scripts/need-program $$program || exit; done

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
