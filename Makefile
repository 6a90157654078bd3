PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo demo-arp test
install: .venv/installed

.venv/installed: pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --constraint constraints.txt --editable '.[dev]'
	@# pip would compile on one core. Some packages ship files that are not valid Python.
	$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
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
