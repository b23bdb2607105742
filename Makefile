# Every path here is relative, so the checkout may lie under a name with spaces.
PY := .venv/bin/python
PYTEST := OMP_NUM_THREADS=1 $(PY) -m pytest -n 2 --dist worksteal

# The Python that .venv is made from: the first of these that is new enough.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)

# Each torch goes with the Triton that it was built for. Triton has builds for Linux alone.
ifneq ($(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),)
TORCH ?= torch==2.11.0
TRITON ?= triton==3.6.0
else
TORCH ?= torch==2.13.0
TRITON ?= $(if $(filter Linux,$(shell uname -s)),triton==3.7.1)
endif

# Written when an install has finished. An interrupt, a moved checkout or a new dependency leaves it out of date.
STAMP := .venv/installed
WANTED := { pwd -P; echo $(TORCH) $(TRITON); cksum pyproject.toml; }
# `make lab` in one terminal and `make test` in another take turns to install, where the system has locks.
LOCK := $(shell flock -n -E 0 Makefile true 2>/dev/null && echo flock Makefile)

.PHONY: lab test test-all test-triton lint install install-if-stale reinstall

lab: install
	$(PY) -m coda_mini lab $(ARGS)

test: lint
	$(PYTEST) -m "not slow" $(ARGS)

test-all: lint
	$(PYTEST) $(ARGS)

# The tests on another Triton, which is kept beside the one in .venv: make test-triton VERSION=3.9
test-triton: install
	@test -n "$(VERSION)" || { echo "Name a release of Triton: make test-triton VERSION=3.9"; exit 1; }
	@test -d .venv/triton-$(VERSION) || { \
		$(PY) -m pip install --no-deps --upgrade --target .venv/triton-$(VERSION).part 'triton==$(VERSION).*' && \
		mv .venv/triton-$(VERSION).part .venv/triton-$(VERSION); }
	PYTHONPATH="$$PWD/.venv/triton-$(VERSION)" $(PYTEST) -m "not slow" $(ARGS)

# exercises/ holds a learner's work. The tests lint it as it is generated.
lint: install
	$(PY) -m ruff check --extend-exclude 'exercises/*.ipynb' .
	$(PY) -m ruff format --check .
	$(PY) -m mypy

install:
	@$(LOCK) $(MAKE) --no-print-directory install-if-stale

install-if-stale:
	@$(WANTED) | cmp -s - $(STAMP) || $(MAKE) --no-print-directory reinstall

reinstall:
	@rm -f $(STAMP)
	@# pip takes a package for installed once its metadata is there, but only INSTALLER comes after all its files.
	@for info in .venv/lib/*/site-packages/*.dist-info; do test -e "$$info/INSTALLER" || rm -rf "$$info"; done
	@# A link to a Python that has since been removed would stop venv.
	@$(PY) -c '' 2>/dev/null || rm -f .venv/bin/python*
	@$(PY) -m pip show pip >/dev/null 2>&1 || { \
		test -n "$(PYTHON)" || { echo "coda-mini needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python"; exit 1; }; \
		echo "Creating .venv"; "$(PYTHON)" -m venv .venv; }
	@# torch goes first, so that no other package chooses its version.
	$(PY) -m pip install $(TORCH)
	$(PY) -m pip install $(TORCH) $(TRITON) -e '.[dev,transformers]'
	@# A script names its Python by the whole path, which a moved checkout no longer has.
	@.venv/bin/pytest --version >/dev/null 2>&1 || $(PY) -m pip install --force-reinstall --no-deps pytest
	@$(WANTED) > $(STAMP)
