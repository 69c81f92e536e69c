PYTHON ?= python3
BIN := .venv/bin
PROTOC = $(BIN)/python -m grpc_tools.protoc -Ibeam_tfio/_protos=protos \
	$(addprefix beam_tfio/_protos/,$(notdir $(wildcard protos/*.proto)))

.PHONY: demo test test-slow test-servers test-runners test-versions test-lowest test-newest \
	servers engines lint api bench image fuzz protos check-protos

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

# Many tests start the command, and each would compile the package if Python may not cache that.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q beam_tfio
	$(BIN)/python -m pytest -n 2 --dist loadfile -m 'not slow' $(ARGS)

test-slow: .venv/installed-dev
	$(BIN)/python -m compileall -q beam_tfio
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow $(ARGS)

# Copies the jars that a pom.xml names.
define copy-jars
	rm -rf $@ $@.partial
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies -DincludeScope=runtime \
		-DoutputDirectory="$(CURDIR)/$@.partial"
	mv $@.partial $@
endef

# The servers need npm, Maven, Java 17 and OpenSSH's sshd.
SERVERS := build/servers
$(SERVERS)/installed-azurite: tests/servers/package.json
	mkdir -p $(SERVERS)
	cp $< $(SERVERS)
	npm install --prefix $(SERVERS) --no-audit --no-fund --no-package-lock --ignore-scripts --silent
	touch $@

$(SERVERS)/hadoop: tests/servers/pom.xml
	$(copy-jars)

servers:
	$(MAKE) --no-print-directory -j 2 $(SERVERS)/installed-azurite $(SERVERS)/hadoop

test-servers: .venv/installed-dev servers
	$(BIN)/python -m pytest -n 3 tests/servers $(ARGS)

# The engines need Go, Maven and Java 17. Their versions are fixed, since Beam's Python SDK can
# reach its registry before they reach theirs.
ENGINES := build/engines
$(ENGINES)/prism:
	GOBIN="$(CURDIR)/$(ENGINES)" go install github.com/apache/beam/sdks/v2/go/cmd/prism@v2.78.0

$(ENGINES)/flink $(ENGINES)/spark: $(ENGINES)/%: tests/runners/%.pom.xml
	$(copy-jars)

engines:
	$(MAKE) --no-print-directory -j 3 $(ENGINES)/prism $(ENGINES)/flink $(ENGINES)/spark

test-runners: .venv/installed-dev engines
	$(BIN)/python -m pytest -n 2 --dist loadgroup --timeout 600 tests/runners $(ARGS)

test-versions: test-lowest test-newest

# The tests with the lowest versions that pyproject.toml allows.
test-lowest: .venv/installed-dev
	$(BIN)/uv venv --clear --python $(BIN)/python .venv-lowest
	$(BIN)/python -m tests.support.lowest_versions > .venv-lowest/constraints.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-lowest --editable '.[dev]' \
		--constraint .venv-lowest/constraints.txt
	.venv-lowest/bin/python -m pytest -n 2 --dist loadfile $(ARGS)

NEWEST_PYTHON ?= python3.13
test-newest: .venv/installed-dev
	$(BIN)/uv venv --clear --python $(NEWEST_PYTHON) --no-python-downloads .venv-newest
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-newest --editable '.[dev]'
	.venv-newest/bin/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/installed-dev check-protos
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# tfx-bsl holds TensorFlow and protobuf at older versions, so it has an environment of its own.
.venv-tfx/installed: | .venv/installed-bench
	$(BIN)/uv venv --clear --python $(BIN)/python .venv-tfx
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-tfx tfx-bsl
	touch $@

bench: .venv/installed-bench .venv-tfx/installed
	$(BIN)/python -m benchmarks $(ARGS)

api: .venv/installed-dev
	$(BIN)/python docs/write_api.py > docs/api.md

image: .venv/installed-gcp
	docker build --file dataflow/Dockerfile --tag "$(IMAGE)" $(ARGS) \
		--build-arg PYTHON=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())') \
		--build-arg BEAM=$$($(BIN)/python -c 'import importlib.metadata as m; print(m.version("apache-beam"))') .

fuzz: .venv/installed-fuzz
	$(BIN)/python -m tests.fuzz -max_total_time=$(or $(SECONDS),300)

protos: .venv/installed-dev
	$(PROTOC) --python_out=. --pyi_out=.

check-protos: .venv/installed-dev
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && \
	$(PROTOC) --python_out="$$fresh" --pyi_out="$$fresh" && \
	diff -r -x __init__.py -x __pycache__ "$$fresh/beam_tfio/_protos" beam_tfio/_protos || \
	{ echo "The generated protobuf code is out of date. Run: make protos"; exit 1; }
