PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo demo-arp test
install: .venv/installed

.venv/installed: pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -c "import nltk; nltk.download('wordnet', '.venv/nltk_data', quiet=True)" || true
	touch $@

demo: install
	$(BIN)/image-mask demo $(if $(DATA),--data "$$DATA")

demo-arp: install
	$(BIN)/python benchmarks/caft/run.py work_dirs/demo_arp --short

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -n logical --maxprocesses 4 --dist loadfile --no-loadscope-reorder
