import json
from pathlib import Path

import pytest

from redraft_core.dataset import parse_row
from redraft_core.errors import UsageError
from redraft_train.base_models import RANDOM_MODEL
from redraft_train.settings import SftSettings
from redraft_train.tokens import sequence_lengths
from support import write_files


def chat(*replies, task="Go."):
    turns = [[("user", task), ("assistant", reply)] for reply in replies]
    return {"messages": [{"role": role, "content": text} for pair in turns for role, text in pair]}


@pytest.fixture
def warnings(capfd):
    def tokenise(files, **settings):
        write_files(Path("data"), {name: json.dumps(row) for name, row in files.items()})
        sequence_lengths(Path("data"), SftSettings(base_model=RANDOM_MODEL, **settings))
        return " ".join(capfd.readouterr().err.split())

    return tokenise


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"train.jsonl": chat("a", None)}, "1 replies have neither text"),
        ({"train.jsonl": chat("Close it with </think>, like so.")}, "1 replies hold </think>"),
        ({"train.jsonl": chat("a<|im_end|>b")}, "1 replies hold the end-of-turn"),
        ({"train.jsonl": chat(*"abcdef")}, "tokens repeat history"),
        ({"val.jsonl": chat("a")}, "val.jsonl is not read"),
        ({"validation.jsonl": chat("a", task="word " * 900)}, "in validation.jsonl, 1 turns do"),
    ],
)
def test_what_is_not_trained_as_written_is_said(warnings, files, said):
    assert said in warnings({"train.jsonl": chat("a")} | files, max_length=800)


def test_sound_data_draws_no_warning(warnings):
    assert "Warning" not in warnings({"train.jsonl": chat(*["<think>why</think>a"] * 6)})
    without_thinking = {"template_kwargs": {"enable_thinking": False}}
    assert "Warning" not in warnings({"train.jsonl": chat(*"abcdef")}, **without_thinking)


def test_a_misspelt_template_argument_is_refused_and_a_foreign_one_named(warnings):
    files = {"train.jsonl": chat("a")}
    with pytest.raises(UsageError, match="Did you mean 'enable_thinking'"):
        warnings(files, template_kwargs={"enable_thinkng": False})
    assert "has no 'date_string'" in warnings(files, template_kwargs={"date_string": "today"})


def test_older_forms_of_a_chat_give_the_same_row():
    function, call = {"name": "f", "parameters": {}}, {"name": "f", "arguments": "{}"}
    user = {"role": "user", "content": "Go."}
    present = {
        "messages": [
            {"role": "system", "content": "Help."},
            user,
            {"role": "assistant", "tool_calls": [{"function": call}]},
        ],
        "tools": [{"type": "function", "function": function}],
    }
    older = {
        "system": "Help.",
        "messages": [user, {"role": "assistant", "content": None, "function_call": call}],
        "functions": [function],
    }
    shared = {
        "system": "Help.",
        "conversations": [
            {"from": "human", "value": "Go."},
            {"from": "function_call", "value": json.dumps(call)},
        ],
        "tools": json.dumps([function]),
    }
    assert parse_row(present, "") == parse_row(older, "") == parse_row(shared, "")
    assert parse_row(older, "").supervised == [2]
