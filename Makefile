# Each target first installs what it needs: system packages, then a virtual environment in .venv.
PYTHON ?= python3
export PYTHON
BIN := .venv/bin
RUNTIME := pyproject.toml CMakeLists.txt scripts/declare.py $(wildcard native/*.* native/*/*.* native/arch/*/*)
MACHINE := $(shell uname -m)
FOREIGN := $(if $(filter x86_64,$(MACHINE)),aarch64,x86_64)
C_CODE = $(shell find native examples benchmarks tests -name '*.[ch]' -o -name '*.cpp')
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
# clang-tidy does not know the flag of gcc's that CAN_AVOID_REP adds.
CHECKED := -DDEEPPROF_WERROR=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCAN_AVOID_REP=OFF
# Chooses the slices of the matrix and of the stress test that `make test` runs.
SEED ?= 1

.PHONY: demo test test-unit test-matrix lint foreign real-programs bench bench-live bench-coverage bench-gcc stress clean
.NOTPARALLEL:

demo: needs-demo .venv/installed
	@mkdir -p build
	compiler=$$(scripts/find-clang) && family=clang || { compiler=g++ family=gcc; }; \
	$$compiler -O2 -g -pthread examples/server.cpp -o build/server \
	  $$($(BIN)/deepprof flags --compiler $$family) $$($(BIN)/deepprof flags --compiler $$family --link)
	$(BIN)/deepprof run --root Foo::bar -- build/server
	@echo
	$(BIN)/deepprof explain

test: needs-test foreign .venv/installed-test .cache/speedscope/package.json
	@# Where PYTHONDONTWRITEBYTECODE is set, each of a thousand runs would compile the source anew.
	@$(BIN)/python -m compileall -q src
	@# Many tests wait for their programs, so there is a worker more than there are cores.
	$(BIN)/pytest -n $$(($$(nproc) + 1)) --matrix-slice 4 --matrix-seed $(SEED) $(PYTEST_ARGS)
	$(if $(PYTEST_ARGS),@echo "PYTEST_ARGS is set: the stress test is left out.",$(BIN)/python -m benchmarks.stress --short --seed $(SEED))

test-unit: needs-unit .venv/installed-test
	$(BIN)/pytest -n auto tests/unit $(PYTEST_ARGS)

test-matrix: PYTEST_ARGS = -k 'test_case or our_doing' --whole-matrix
test-matrix: test

lint: needs-lint .venv/installed-lint foreign
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_includes.py native
	@clang-format-19 --dry-run --Werror $(C_CODE)
	cmake -S . -B build/lint $(CHECKED) --log-level=ERROR
	cmake --build build/lint -j 2 -- --quiet
	ls $(filter-out native/linking/%,$(wildcard native/*/*.c)) native/arch/$(MACHINE)/*.c | xargs -P 2 -n 10 clang-tidy-19 --quiet -p build/lint
	clang-tidy-19 --quiet -p build/$(FOREIGN) native/arch/$(FOREIGN)/*.c

# The runtime for the other architecture, which the tests run under qemu.
foreign: needs-foreign
	cmake -S . -B build/$(FOREIGN) $(CHECKED) \
	  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=$(FOREIGN) \
	  -DCMAKE_C_COMPILER=$(FOREIGN)-linux-gnu-gcc --log-level=ERROR
	cmake --build build/$(FOREIGN) -j 2 -- --quiet

real-programs: needs-sources .venv/installed
	$(BIN)/python -m benchmarks.real_programs

bench: needs-sources needs-bench .venv/installed-bench
	$(BIN)/python -m benchmarks

bench-live: needs-sources .venv/installed
	$(BIN)/python -m benchmarks.live

bench-coverage: needs-clang needs-mariadb .venv/installed
	@$(BIN)/python -m compileall -q src
	$(BIN)/python -m benchmarks.coverage

bench-gcc: needs-sources .venv/installed
	$(BIN)/python -m benchmarks.gcc

stress: needs-clang .venv/installed
	$(BIN)/python -m benchmarks.stress --seed $(SEED)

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

# Both at once build the runtime only once.
.venv/installed-ci: $(RUNTIME) | $(BIN)/pip
	$(PIP) --editable '.[lint,test]'
	@touch $@ .venv/installed .venv/installed-lint .venv/installed-test

# Exports are checked against speedscope's own schema, and loaded in its viewer.
.cache/speedscope/package.json:
	mkdir -p $(@D)
	cd $(@D) && tar -xzmf "$$(npm pack --silent speedscope@1.25.0)" --strip-components=1
