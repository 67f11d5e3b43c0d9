BIN := .venv/bin

.PHONY: demo test setup

demo: setup
	$(BIN)/redraft demo --save-path runs/demo $(ARGS)

test:
	@bash scripts/setup.sh chromium apptainer
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest $(ARGS)

setup:
	@bash scripts/setup.sh
