# Each target first installs what it needs: system packages, then a virtual environment in .venv.
PYTHON ?= python3
export PYTHON
BIN := .venv/bin
RUNTIME := pyproject.toml CMakeLists.txt $(wildcard native/*.* native/*/*.* native/arch/*/*)
C_CODE = $(shell find native examples benchmarks tests -name '*.[ch]' -o -name '*.cpp')
PIP := $(BIN)/pip install --quiet --disable-pip-version-check

.PHONY: demo test test-matrix lint real-programs bench bench-live bench-coverage stress clean
.NOTPARALLEL:

demo: needs-demo .venv/installed
	@mkdir -p build
	$$(scripts/find-clang) -O2 -g $$($(BIN)/deepprof flags) -pthread examples/server.cpp -o build/server
	$(BIN)/deepprof run --root Foo::bar -- build/server
	@echo
	$(BIN)/deepprof explain

test: needs-test .venv/installed-test .cache/speedscope/package.json
	@# Where PYTHONDONTWRITEBYTECODE is set, each of a thousand runs would compile the source anew.
	@$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n auto $(PYTEST_ARGS)

test-matrix: PYTEST_ARGS = tests/test_cases.py --whole-matrix
test-matrix: test

lint: needs-lint .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@clang-format-19 --dry-run --Werror $(C_CODE)
	cmake -S . -B build/lint -DDEEPPROF_WERROR=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON --log-level=ERROR
	cmake --build build/lint -j 2 -- --quiet
	clang-tidy-19 --quiet -p build/lint native/*.c native/arch/$$(uname -m)/*.c

real-programs: needs-sources .venv/installed
	$(BIN)/python -m benchmarks.real_programs

bench: needs-sources needs-bench .venv/installed-bench
	$(BIN)/python -m benchmarks

bench-live: needs-sources .venv/installed
	$(BIN)/python -m benchmarks.live

bench-coverage: needs-demo needs-mariadb .venv/installed
	@$(BIN)/python -m compileall -q src
	$(BIN)/python -m benchmarks.coverage

stress: needs-demo .venv/installed
	$(BIN)/python -m benchmarks.stress

clean:
	rm -rf .venv .cache build dist

needs-%:
	@scripts/install-needs $*

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: $(RUNTIME) | $(BIN)/pip
	$(PIP) --editable .
	@touch $@

.venv/installed-%: $(RUNTIME) | $(BIN)/pip
	$(PIP) --editable '.[$*]'
	@touch $@ .venv/installed

# Exports are checked against speedscope's own schema, and loaded in its viewer.
.cache/speedscope/package.json:
	mkdir -p $(@D)
	cd $(@D) && tar -xzmf "$$(npm pack --silent speedscope@1.25.0)" --strip-components=1
