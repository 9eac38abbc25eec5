PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/ready

.PHONY: tables test test-slow lint bench

tables: $(READY)  ## the five published tables, beside ours, in results/
	$(BIN)/simstudy reproduce

test: $(READY)  ## with more BLAS threads the two processes get in each other's way
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2

test-slow: $(READY)  ## long statistical checks
	$(BIN)/pytest -q -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks

$(READY): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[dask,dev]'
	touch $@
