PYTHON ?= python3
NEWEST_PYTHON ?= python3.14  # the newest that TensorFlow has wheels for
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# uv installs in a fifth of pip's time, but cannot follow a mirror that is set in pip's configuration.
UV := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
# It leaves Python to compile each file on first use, so Python must keep the result.
unexport PYTHONDONTWRITEBYTECODE
BUILD := pyproject.toml setup.py $(wildcard agents/backend/native/*.[ch])

.PHONY: train test test-oldest test-newest bench bench-gpu

train: .venv/.installed
	$(BIN)/python -m runners.train --gin_file=gin/pong_ddqn.gin $(ARGS)

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(CC) -std=gnu11 -fsyntax-only -Wall -Wextra -Werror agents/backend/native/*.c
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

test-oldest: .venv-oldest/.installed
	.venv-oldest/bin/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

# As a user installs it: the wheel, with whatever versions pip picks, run from another folder.
test-newest:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	mkdir $$work/source; git ls-files -z | xargs -0 tar cf - | tar xf - -C $$work/source; \
	$(NEWEST_PYTHON) -m venv $$work/venv; \
	$$work/venv/bin/python -m pip install --quiet --no-compile $$work/source; \
	rm -r $$work/source; cd $$work; \
	venv/bin/python -m runners.train --gin_file=gin/pong_ddqn.gin --steps=6000 --gin_param=Experiment.eval_episodes=1; \
	venv/bin/qcade --gin_file=gin/pong_ddqn.gin --eval --episodes=1 --video_minutes=0.1; \
	test -s runs/pong_ddqn/videos/*.mp4

bench: .venv/.installed .venv-peer/.installed
	$(BIN)/python -m benchmarks.compare --peer_python=.venv-peer/bin/python $(ARGS)
	$(BIN)/python -m benchmarks.parts
	$(BIN)/python -m benchmarks.host_path
	$(PIP) "gymnasium[mujoco]"
	$(BIN)/python -m benchmarks.tasks --peer_python=.venv-peer/bin/python

# Install the `cuda` or `jax-cuda` extra into .venv first. For JAX, add ARGS=--backend=jax.
bench-gpu: .venv/.installed .venv-peer/.installed
	$(BIN)/python -m benchmarks.gpu --peer_python=.venv-peer/bin/python $(ARGS)

.venv/pyvenv.cfg .venv-oldest/pyvenv.cfg .venv-peer/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)

.venv/.installed: .venv/pyvenv.cfg $(BUILD) constraints.txt
	$(PIP) --editable .
	touch $@

.venv/.installed-dev: .venv/pyvenv.cfg $(BUILD) constraints.txt
	$(PIP) uv
	$(UV) --editable ".[dev]" || $(PIP) --editable ".[dev]"
	touch $@ .venv/.installed

# Each package that pyproject.toml names, at its lower bound.
.venv-oldest/.installed: .venv-oldest/pyvenv.cfg $(BUILD)
	.venv-oldest/bin/python -m pip install --quiet uv
	.venv-oldest/bin/uv pip install --python .venv-oldest/bin/python --upgrade --resolution lowest-direct --editable ".[test]"
	touch $@

.venv-peer/.installed: .venv-peer/pyvenv.cfg benchmarks/peer-requirements.txt
	.venv-peer/bin/python -m pip install --quiet --requirement benchmarks/peer-requirements.txt
	touch $@
