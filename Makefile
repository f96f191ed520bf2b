PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest --dist loadgroup

.PHONY: demo install test lint

demo: $(INSTALLED)
	$(BIN)/slothound run leak-hunt --sim --set duration=12s

install: $(INSTALLED)

# Most tests wait on a clock, so several share each core. The heavy ones keep a core busy, and get the machine.
test: lint
	$(PYTEST) -n 5 -m "not heavy"
	$(PYTEST) -n 2 -m heavy

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "slothound needs Python 3.11 or newer. On a Mac: brew install python, or make PYTHON=python3.13")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q controller
	touch $@
