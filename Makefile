VERSION := $(shell cat .python-version)
BIN := .venv/bin
IS_RIGHT := -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION)."))'
# PySpark is plain Python, but is published without a wheel.
INSTALL := $(BIN)/python -m pip install --quiet --only-binary :all: --no-binary pyspark --constraint constraints.txt

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/obligor demo

test: .venv/developed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/developed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: .venv/created pyproject.toml constraints.txt
	$(INSTALL) --editable .
	touch $@

.venv/developed: .venv/created pyproject.toml constraints.txt
	$(INSTALL) --editable ".[dev]"
	touch $@

.venv/created: .python-version
	@for python in $(if $(PYTHON),"$(PYTHON)",python$(VERSION) python3 python "$$(uv python find --system $(VERSION) 2>/dev/null)"); do \
	    if "$$python" $(IS_RIGHT) 2>/dev/null; then \
	        $(BIN)/python $(IS_RIGHT) 2>/dev/null || clear=--clear; \
	        exec "$$python" -m venv $$clear .venv; \
	    fi; \
	done; \
	echo "Obligor needs Python $(VERSION), and none was found. Install it with 'uv python install $(VERSION)'," >&2; \
	echo "or from https://www.python.org/downloads/, and run make again." >&2; \
	echo "If it is installed but not on PATH, add PYTHON=/path/to/python$(VERSION) to the command." >&2; \
	exit 1
	@touch $@
