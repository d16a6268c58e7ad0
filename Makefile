# The first interpreter on PATH that robosuite's dependencies support.
PYTHON ?= $(shell for python in python3 python3.12 python3.11 python3.10; do \
	$$python -c 'import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 13))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin
PROJECT := --quiet --constraint constraints.txt --editable '.[dev]'
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal
# The tests start many processes, each of which would otherwise compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow test-wheel test-git test-oldest test-newest lint format benchmark

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "Python 3.10 to 3.12 is needed: make PYTHON=/path/to/python"; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	@# uv is much quicker, but does not read pip's settings, such as a mirror.
	$(BIN)/uv pip install --python .venv --compile-bytecode $(PROJECT) || $(BIN)/pip install $(PROJECT)
	touch $@

demo: install
	$(BIN)/replay demo

test: install
	$(PYTEST) -m "not slow"

# The rest: long runs from end to end, and the further cases of each sweep.
test-slow: install
	$(PYTEST) -m slow

# A new environment with no constraints, in which the demo has to run read-only.
test-wheel: install
test-wheel test-git:
	.ci/try-install $(PYTHON) $(@:test-%=%)

# The engine against robosuite, at either end of the MuJoCo releases that are allowed.
test-oldest test-newest: install
	.ci/try-mujoco $(BIN)/python $(@:test-%=%)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: install
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

benchmark: install
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.servo_speed
	$(BIN)/python -m benchmarks.lerobot
	$(BIN)/python -m benchmarks.listing
	$(BIN)/python -m benchmarks.video
	$(BIN)/python -m benchmarks.page
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.arm_alone ../shared aside
	$(BIN)/python -m benchmarks.arm_alone ../shared speed
	$(BIN)/python -m benchmarks.diagnosis ../shared/data
