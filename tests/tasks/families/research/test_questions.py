import csv
import io
import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft_core.base.errors import UsageError
from redraft_tasks.families.research.questions import read_questions


def read(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(each.id, each.text, each.gold) for each in read_questions(Path(name))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", 'question,answer\n"Café, or bar?",3.50\nWhy?,\n'),
        (
            "q.csv",
            '\ufeffMy list\r\n\r\n"Answer";"Question "\r\n3.50;Café, or bar?\r\n;Why?\r\n;\r\n',
        ),
        ("q.txt", "question\tFinal answer\nCafé, or bar?\t3.50\nWhy?".encode("utf-16")),
        ("q.csv", 'problem,ground_truth\n"Café, or bar?",3.50\nWhy?'.encode("cp1252")),
        ("q.jsonl", '{"Question": "Café, or bar?", "answer": 3.50}\r\n\r\n{"question": "Why?"}'),
        (
            "q.json",
            '[{"question": "Café, or bar?", "answer": ["3.50"]},\n'
            '{"question": "Why?", "answer": NaN}]',
        ),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(name, content):
    assert read(name, content) == [("0", "Café, or bar?", "3.50"), ("1", "Why?", None)]


def test_the_gaia_file_that_arex_prepares():
    row = {"task_id": "a", "task_question": "When?", "ground_truth": "1931", "metadata": {}}
    assert read("gaia.jsonl", json.dumps(row | {"file_name": ""})) == [("a", "When?", "1931")]


def test_an_id_cannot_lead_out_of_the_run():
    assert [row[0] for row in read("q.csv", "id,question\n../../x,a\n..,b")] == ["_._.._x", "_."]


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("q.csv", "query,answer\na,b", "column named `question`"),
        ("q.csv", "question,answer\n", "holds no question"),
        ("q.csv", "question,answer\nRed, or blue?,red", "line 2 has 3 cells"),
        ("q.csv", 'question,answer\n"Open,a\nb,c', "not valid CSV"),
        ("q.csv", "question,answer\n,a", "line 2: needs a `question`"),
        ("q.csv", "question,answer,answer\na,b,c", "'answer' appears twice"),
        ("q.csv", "id,question\n1,a\n1.0,b", "line 3: the id 1 is used twice"),
        ("q.jsonl", '{"question": "a"}\n{"question": ', "line 2: not valid JSON"),
        (
            "q.jsonl",
            '{"question": "a"}\n\n{"question": {"a": 1}}',
            "line 3: `question` must be text",
        ),
        ("q.xlsx", b"PK\x03\x04", "Save it as CSV"),
        ("q.csv", "question\n北京在哪里".encode("gbk"), "Save it as UTF-8"),
        ("q.json", '{"question": "a", "answer": ["NYC", "New York"]}', "all its items or any"),
        ("q.parquet", b"PAR1", "is damaged"),
    ],
)
def test_a_broken_file_gets_a_message_that_names_the_cause(name, content, told):
    with pytest.raises(UsageError, match=told):
        read(name, content)


cells = st.text('ab ,;"é北\n', min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=3), st.sampled_from(",;\t"))
def test_questions_are_read_back_from_csv_and_jsonl(rows, delimiter):
    csv.writer(table := io.StringIO(), delimiter=delimiter).writerows(
        [("question", "answer"), *rows]
    )
    lines = "\n".join(json.dumps({"question": text, "answer": gold}) for text, gold in rows)
    wanted = [(str(number), *row) for number, row in enumerate(rows)]
    assert read("q.csv", table.getvalue()) == read("q.jsonl", lines) == wanted


@given(st.text() | st.text("./\\\0\ud800\U0001d482", max_size=99))
def test_any_id_becomes_the_name_of_one_folder(name):
    ((folder, _, _),) = read("q.jsonl", json.dumps({"id": name, "question": "a"}))
    assert (Path(folder).name, folder[0] != ".", len(folder.encode()) < 255) == (folder, 1, 1)


PIECES = (
    b"question",
    b"answer",
    b"id",
    b"{",
    b"}",
    b"[",
    b"]",
    b'"',
    b":",
    b",",
    b"\n",
    b"1",
    b"\xff",
)


@given(st.sampled_from(["q.csv", "q.json"]), st.lists(st.sampled_from(PIECES)).map(b"".join))
def test_any_file_gives_questions_or_a_message(name, content):
    start = b"question,id\n" if name == "q.csv" else b'{"question": "a", "answer": '
    with suppress(UsageError):
        assert all(text for _, text, _ in read(name, start + content))


def test_the_number_and_length_of_questions_are_limited(monkeypatch):
    monkeypatch.setattr("redraft_tasks.families.research.questions.MOST_QUESTIONS", 2)
    assert len(read("q.csv", "question\na\nb")) == 2
    with pytest.raises(UsageError, match="may hold at most 2 questions"):
        read("q.csv", "question\na\nb\nc")
    with pytest.raises(UsageError, match="may have at most 200000 characters"):
        read("q.csv", "question\n" + "a" * 200_001)


@pytest.mark.parametrize("answer", ["Zürich", "Málaga", "Besançon", "Kraków", "5 °C"])
def test_one_windows_byte_leaves_the_rest_of_a_utf8_file_as_it_is(answer):
    saved = b"question,answer\nWhat\x92s it?," + answer.encode()
    assert read("q.csv", saved) == [("0", "What\N{RIGHT SINGLE QUOTATION MARK}s it?", answer)]


def test_garbled_text_that_is_valid_utf8_is_not_rewritten():
    assert read("q.csv", "question,answer\nDecode it,cafÃ©") == [("0", "Decode it", "cafÃ©")]


def test_utf16_that_is_cut_inside_a_character_is_named():
    with pytest.raises(UsageError, match=r"q\.csv is damaged.*Save it again as UTF-8"):
        read("q.csv", "question\nWhy?".encode("utf-16")[:-1])


@pytest.mark.parametrize("answer", ["Île", "Škoda", "Ångström", "Dvořák", "œuf", "Łódź", "Москва"])
def test_a_mixed_file_is_read_right_or_its_line_is_named(answer):
    try:
        found = read("q.csv", b"question,answer\nWhat\x92s it?,a\nAnd?," + answer.encode())[1][2]
    except UsageError as error:
        found = str(error)
    assert found == answer or found.startswith("q.csv, line 3, is in an encoding")
