PYTHON ?= $(or $(shell command -v python$(file < .python-version)),python3)
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/ready
# What pip installs. CI names a wheel.
PACKAGE ?= --editable '.[dev]'
# The number of pytest processes. Each starts ROS processes of its own, so more need more memory.
WORKERS ?= 2

# Without cached bytecode, every process that a test starts compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test acceptance schedules lint

setup: $(READY)

# On a later Python, pip would report only that it finds no ROS wheel.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; (3, 10) <= sys.version_info < (3, 15) or sys.exit("The ROS wheels need \
	Python 3.10 to 3.14. Install one, or name it: make PYTHON=/path/to/python3.14")'
	$(PYTHON) -m venv $(VENV)

# The install is editable, so only a change of dependencies or messages needs another one.
$(READY): pyproject.toml cmake/ros_wheels.cmake src/fal_msgs/CMakeLists.txt $(wildcard src/fal_msgs/msg/*) \
		| $(BIN)/pip
	$(BIN)/pip install $(PACKAGE)
	touch $@

demo: setup
	$(BIN)/fal demo

test: setup
	$(BIN)/pytest --numprocesses $(WORKERS) $(ARGS)

acceptance: setup
	$(BIN)/pytest $(or $(ARGS),test/acceptance)

schedules: setup
	FAL_SCHEDULES=10000 $(BIN)/pytest --numprocesses $(WORKERS) test/integration/faults/test_schedules.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

include conda.mk
include gazebo.mk
include label_studio.mk
include backends.mk
