# Both entry points set up .venv themselves. They need make, and the Python of .python-version: Ray has no later build.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-slow lint install

demo: install
	$(BIN)/harness run --all -d wordnet --seed-entities random --repeats 3 --budget quick --out results/demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m 'not slow'

test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/pyvenv.cfg: .python-version
	@command -v $(PYTHON) >/dev/null || { echo "$(PYTHON) was not found. Install it, such as with 'uv python install $$(cat .python-version)' or from python.org, or run 'make PYTHON=/path/to/python'."; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev,llm,lm]"
	touch $@
