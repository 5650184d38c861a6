# Every target does its own set-up. Settings, as in `make serve MODEL=... ARGS="--port 9000"`:
#   DEVICE  cpu or cuda. By default what .venv already holds, or else cuda where there is an NVIDIA GPU
#   PYTHON  the Python that creates .venv
#   MODEL   the model to serve
#   ARGS    more arguments for the server, pytest, a benchmark or uv

DEVICE ?= $(shell cat .venv/device 2>/dev/null || { nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo cuda; } || echo cpu)
DEVICE := $(DEVICE)
ifneq ($(DEVICE),cpu)
ifneq ($(DEVICE),cuda)
$(error DEVICE must be cpu or cuda, not '$(DEVICE)')
endif
endif

INSTALLED := .venv/installed-$(DEVICE)
PYTEST := .venv/bin/python -m pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: install serve test test-quick test-clients test-ray verify lint bench bench-kernels bench-operation lock clean

install: $(INSTALLED)

serve: install
	exec .venv/bin/strictserve serve $(MODEL) $(ARGS)

test: install
	$(PYTEST) $(ARGS)

# All that need no engine.
test-quick: install
	$(PYTEST) --ignore tests/e2e $(ARGS)

test-clients: install
	scripts/install-clients.sh
	.venv/bin/python -m pytest tests/e2e/clients $(ARGS)

# Ray goes in a folder of its own, so that the other tests run as they do for a user without it.
test-ray: install
	.venv/bin/python -m pip install --disable-pip-version-check --quiet --no-deps --upgrade --target .venv/ray -r requirements/ray.txt
	PYTHONPATH=$(CURDIR)/.venv/ray .venv/bin/python -m pytest tests/e2e/ray $(ARGS)

# Checks this machine, and prints a summary for a bug report.
verify: install
	.venv/bin/python -m loadtests.verify $(ARGS)

lint: install
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: install
	.venv/bin/python -m loadtests.compare $(ARGS)

bench-kernels: install
	.venv/bin/python kernels/benchmark.py $(ARGS)

bench-operation: install
	.venv/bin/python -m loadtests.operation $(ARGS)

lock: | .venv/bin/python
	scripts/lock.sh $(ARGS)

clean:
	rm -rf .venv dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

.venv/bin/python:
	@scripts/create-venv.sh

$(INSTALLED): pyproject.toml requirements/$(DEVICE).txt requirements/cpu-torch.txt | .venv/bin/python
	@scripts/install.sh $(DEVICE)
	@touch $@
