BIN := .venv/bin
CHOSEN := -m "not slow"
SITE := site

.PHONY: demo docs test test-all lint pytest reference setup

demo: setup
	$(BIN)/redraft demo --save-path runs/demo $(ARGS)

test-all: CHOSEN :=
test test-all:
	@bash scripts/setup.sh chromium apptainer llama.cpp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(MAKE) --no-print-directory --jobs 2 lint pytest CHOSEN='$(CHOSEN)'

docs: setup
	$(BIN)/sphinx-build --quiet --fail-on-warning --nitpicky --fresh-env --conf-dir docs/site docs $(SITE)
	@echo "Open $(SITE)/index.html"

lint:
	$(BIN)/mypy
	$(BIN)/lint-imports

# One worker more than two cores, since many tests spend time waiting.
pytest:
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(CHOSEN) $(ARGS)

reference: setup
	$(BIN)/python scripts/reference.py

setup:
	@bash scripts/setup.sh
