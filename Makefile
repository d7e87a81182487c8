PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: demo test test-all lint setup

demo: .venv/plain-installed
	$(BIN)/lgflight demo

test: setup
	$(PYTEST) -m 'not slow'

test-all: setup
	$(PYTEST)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/extras-installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/plain-installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --quiet --editable .
	touch $@

.venv/extras-installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --quiet --editable '.[train,clouds,bags,camera,models,resnet,ouster,ray,dev]'
	touch $@ .venv/plain-installed
