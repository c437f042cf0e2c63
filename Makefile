# The version in .python-version if it is installed, else any supported one. Only ONNX Runtime needs 3.14.
VERSION := $(shell cat .python-version)
CHECK_VERSION := -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null
PYTHON ?= $(shell for name in python$(VERSION) python3.15 python3; do $$name $(CHECK_VERSION) && echo $$name && break; done)
BIN := .venv/bin

.PHONY: demo test

demo: .venv/.installed
	$(BIN)/mmxspec demo

test: .venv/.installed-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

.venv/.installed: pyproject.toml setup.py .python-version
	@$(or $(PYTHON),false) $(CHECK_VERSION) || { echo "Python $(VERSION) or later was not found." \
	  "Install it from python.org or with 'pyenv install $(VERSION)', or run make PYTHON=/path/to/python" >&2; exit 1; }
	$(BIN)/python $(CHECK_VERSION) || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-extras: .venv/.installed
	$(BIN)/pip install -q -e ".[dev,onnx,openvino,peer,tensorboard]"
	touch $@
