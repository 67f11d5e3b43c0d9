BIN := .venv/bin
CHOSEN := -m "not slow"

.PHONY: demo test test-all setup

demo: setup
	$(BIN)/redraft demo --save-path runs/demo $(ARGS)

test-all: CHOSEN :=
test test-all:
	@bash scripts/setup.sh chromium apptainer llama.cpp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist loadfile $(CHOSEN) $(ARGS)

setup:
	@bash scripts/setup.sh
