# Each target sets up all that it needs in $(VENV), given Python 3.11 or later and a C compiler.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
KERNELS := src/berkson/kernels
# cython-lint and the scripts in ci/ look for their tools here.
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test lint docs sklearn-suite bench sanitize portability clean

demo: $(VENV)/.built
	$(BIN)/berkson demo

test: $(VENV)/.built $(VENV)/.extra-test
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.built $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint src
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest berkson.kernels._baseline berkson.kernels.cpu

docs: $(VENV)/.built $(VENV)/.extra-docs
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet docs build/docs

# scikit-learn's own tests of LogisticRegression, with berkson's classes substituted.
sklearn-suite: $(VENV)/.built $(VENV)/.extra-test
	$(BIN)/python ci/sklearn_suite.py $(ARGS)

# adelie pins an old NumPy that it does not need. The benchmarks skip it where it cannot be installed.
bench: $(VENV)/.built $(VENV)/.extra-bench
	-$(INSTALL) --no-deps adelie
	$(BIN)/python -m benchmarks $(ARGS)

sanitize: $(VENV)/.extra-test $(VENV)/.extra-release
	ci/sanitize.sh $(ARGS)

portability: $(VENV)/.extra-test $(VENV)/.extra-release
	ci/portability.sh $(ARGS)

clean:
	rm -rf $(VENV) build dist wheelhouse src/*.egg-info $(KERNELS)/*.so

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=26.3'
	touch $@

$(VENV)/.built: $(VENV)/.created $(wildcard $(KERNELS)/*.pyx $(KERNELS)/*.pxi) setup.py pyproject.toml
	@echo "Compiling the kernels, which takes a minute or two"
	$(INSTALL) --editable .
	touch $@

$(VENV)/.extra-%: $(VENV)/.created pyproject.toml
	$(INSTALL) --only-deps '.[$*]'
	touch $@
