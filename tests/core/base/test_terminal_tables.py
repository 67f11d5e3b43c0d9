"""Tables in a narrow terminal."""

import pytest

from redraft_core.base.terminal_tables import print_table

HEADER = "model", "of", "success", "95%", "episodes", "tasks", "failed"
ROW = "rule-based*", "fault: server_unavailable", "87.5", "12.25 to 100.0", "1,234", "56", "7"


@pytest.mark.parametrize("width", range(44, 94, 3))
def test_a_table_fits_and_loses_nothing(width, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", str(width))
    print_table(HEADER, [ROW], text_columns=2)
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= width
    assert set(" ".join((*HEADER, *ROW)).split()) <= set(printed.split())


def test_a_pipe_gets_each_row_on_one_line(monkeypatch, capsys):
    monkeypatch.delenv("COLUMNS", raising=False)
    print_table(HEADER, [ROW], text_columns=2)
    assert " ".join(ROW).split() in map(str.split, capsys.readouterr().out.splitlines())
