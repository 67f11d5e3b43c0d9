"""The reference pages that are written from the code."""

import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "reference.py"


def test_the_pages_are_current_whatever_the_terminal_and_variables(monkeypatch):
    for name, value in {"COLUMNS": "40", "FORCE_COLOR": "1", "REDRAFT_ROUNDS": "9"}.items():
        monkeypatch.setenv(name, value)
    for path, text in runpy.run_path(str(SCRIPT))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run `make reference`."
