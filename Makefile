PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal -ra

.PHONY: demo test test-frameworks lint bench torture

demo: .venv/core.stamp
	$(BIN)/turnstate demo

test: .venv/test.stamp
	$(PYTEST) --ignore tests/frameworks

test-frameworks: .venv/all.stamp
	$(PYTEST) tests/frameworks

lint: .venv/all.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: .venv/all.stamp .venv/bench.stamp
	$(BIN)/python -m benchmarks.turns
	$(BIN)/python -m benchmarks.costs
	$(BIN)/python -m benchmarks.work
	$(BIN)/python -m benchmarks.interfaces

torture: .venv/test.stamp
	$(BIN)/python -m tests.faults.torture

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/core.stamp: pyproject.toml | $(BIN)/uv
	$(INSTALL) .
	touch $@

.venv/test.stamp: pyproject.toml | $(BIN)/uv
	$(INSTALL) '.[postgres,redis,encryption,search,fastapi,ui,testing]' --group test
	touch $@

.venv/all.stamp: pyproject.toml | $(BIN)/uv
	$(INSTALL) '.[all]' --group test --group frameworks --group lint
	@# It pins an older Pydantic AI than ours needs. Its store, which we compare with, runs on both.
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps pydantic-ai-harness==0.81.0
	touch $@

.venv/bench.stamp: pyproject.toml | $(BIN)/uv
	$(INSTALL) '.[postgres,redis,search,adk,langgraph,testing]' --group bench
	touch $@
