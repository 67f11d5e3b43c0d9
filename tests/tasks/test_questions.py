from pathlib import Path

import pytest

from redraft_core.errors import UsageError
from redraft_tasks.research.questions import read_questions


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
