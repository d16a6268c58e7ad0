# The first supported interpreter on PATH. 3.13 comes last, since it cannot have robosuite 1.5.2.
PYTHON ?= $(shell for python in python3.12 python3.11 python3.10 python3 python3.13; do \
	$$python -c 'import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 14))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin
PINNED := --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal
# The tests start many processes, each of which would otherwise compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow test-wheel test-git test-oldest test-newest test-stacks \
	lint format benchmark

install: .venv/installed-dev

.venv/installed: PROJECT := .
.venv/installed-dev: PROJECT := '.[dev]'
.venv/installed .venv/installed-dev: pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "Python 3.10 to 3.13 is needed: make PYTHON=/path/to/python"; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	@# uv is much quicker, but does not read pip's settings, such as a mirror.
	$(BIN)/uv pip install --python .venv --compile-bytecode $(PINNED) --editable $(PROJECT) \
		|| $(BIN)/pip install $(PINNED) --editable $(PROJECT)
	@# On Python 3.13 it is no dependency, because one of its own has no build.
	$(BIN)/pip install $(PINNED) --no-deps gym-aloha
	touch .venv/installed $@

demo: .venv/installed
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

# Beside what users have installed. Those that bring PyTorch are only resolved.
test-stacks: install
	.ci/try-stack run $(BIN)/python 'numpy>=2' robosuite==1.5.1
	.ci/try-stack run $(BIN)/python robosuite==1.4.0
	.ci/try-stack resolve 3.12 'lerobot>=0.7'
	.ci/try-stack resolve 3.12 hf-libero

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
	$(BIN)/python -m benchmarks.real_robots ../shared aside
	$(BIN)/python -m benchmarks.real_robots ../shared speed
	$(BIN)/python -m benchmarks.integrity ../shared damage
	$(BIN)/python -m benchmarks.integrity ../shared harmless
	$(BIN)/python -m benchmarks.integrity ../shared cost
	$(BIN)/python -m benchmarks.diagnosis ../shared aside
	$(BIN)/python -m benchmarks.conversion ../shared success
	$(BIN)/python -m benchmarks.conversion ../shared speed
