PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
EXTERNAL := $(CURDIR)/.external

.PHONY: setup demo test test-slow test-external test-slurm lint

setup: $(INSTALLED)
	$(BIN)/nnp-uq compile || echo "Not all was compiled: the rest will run on the slower eager back end."

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/nnp-uq md --config workflows/ammonia.yaml -o runs/ammonia
	$(BIN)/nnp-uq report runs/ammonia -o runs/ammonia/report.html --overwrite

test: setup
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: setup
	$(BIN)/nnp-uq compile --backend compiled
	$(BIN)/pytest -n 2 --dist worksteal -m slow

test-external: setup .external/installed
	CONDA_PREFIX="$(EXTERNAL)" PATH="$(EXTERNAL)/bin:$$PATH" $(BIN)/pytest tests/external

test-slurm: setup
	tests/slurm/with-slurm.sh $(BIN)/pytest tests/slurm

.external/installed: tests/external/environment.yml
	@command -v micromamba >/dev/null || { echo "make test-external needs micromamba."; exit 1; }
	rm -rf .external
	micromamba create --yes --quiet --prefix "$(EXTERNAL)" --file $<
	touch $@

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
