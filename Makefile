# A Mac's own python3 is too old, so Homebrew's are tried after it.
RECENT := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
FOUND = $(shell for name in python3 python3.15 python3.14 python3.13 python3.12 python3.11; do $$name $(RECENT) 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest --dist loadgroup

WHICH := -c 'import sys; print(sys.base_prefix, sys.version)' 2>/dev/null

# .venv is made anew if its Python is gone, as after an upgrade, or is not the PYTHON that was asked for.
HAVE := $(shell $(BIN)/python $(WHICH))
STALE := $(shell [ -n "$(HAVE)" ] && [ "$(HAVE)" = "$(if $(PYTHON),$(shell $(PYTHON) $(WHICH)),$(HAVE))" ] || echo stale)

.PHONY: demo install test test-long test-as-mac lint stale

demo: $(INSTALLED)
	$(BIN)/slothound run leak-hunt --sim --set duration=12s

install: $(INSTALLED)

# Most tests wait on a clock, so several share each core. The heavy ones keep a core busy, and get the machine.
# The crowded ones would make the workers of other tests lag.
test: lint
	$(PYTEST) -n 5 -m "not (crowded or heavy or long)"
	$(PYTEST) -n 4 -m crowded
	$(PYTEST) -n 2 -m "heavy and not long"

# On real servers: those that take minutes each, or need a machine with nothing else on it.
test-long: $(INSTALLED)
	$(PYTEST) -m long

# On Linux: the tests that need no real component, with a Mac's late timers, large socket buffers and event loop.
test-as-mac: $(INSTALLED)
	$(CC) -shared -fPIC -o .venv/as_a_mac.so tests/as_a_mac.c
	LD_PRELOAD=$(CURDIR)/.venv/as_a_mac.so GEVENT_BACKEND=select $(PYTEST) -n 4 -m "not real" $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

$(INSTALLED): pyproject.toml constraints.txt $(STALE)
	@$(or $(PYTHON),$(if $(STALE),$(FOUND),$(BIN)/python),false) $(RECENT) || { echo "slothound needs Python 3.11 or newer. On a Mac: brew install python, or make PYTHON=python3.13"; exit 1; }
	$(if $(STALE),$(or $(PYTHON),$(FOUND)) -m venv --clear .venv)
	$(BIN)/pip install --quiet --only-binary :all: --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q controller
	touch $@
