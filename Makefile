PYTHON ?= python3
BIN := .venv/bin
PROTOC = $(BIN)/python -m grpc_tools.protoc -Ibeam_tfio/_protos=protos \
	$(addprefix beam_tfio/_protos/,$(notdir $(wildcard protos/*.proto)))

.PHONY: demo test lint bench fuzz protos check-protos

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

# One stamp for each extra, so that the demo does not wait for the test tools.
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
.PRECIOUS: .venv/installed-%

demo: .venv/installed-demo
	$(BIN)/python pipelines/demo.py out/demo

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/installed-dev check-protos
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: .venv/installed-fuzz
	$(BIN)/python -m tests.fuzz -max_total_time=$(or $(SECONDS),300)

protos: .venv/installed-dev
	$(PROTOC) --python_out=. --pyi_out=.

check-protos: .venv/installed-dev
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && \
	$(PROTOC) --python_out="$$fresh" --pyi_out="$$fresh" && \
	diff -r -x __init__.py -x __pycache__ "$$fresh/beam_tfio/_protos" beam_tfio/_protos || \
	{ echo "The generated protobuf code is out of date. Run: make protos"; exit 1; }
