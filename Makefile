PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: setup demo test lint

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
	$(BIN)/pytest -n 2

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
