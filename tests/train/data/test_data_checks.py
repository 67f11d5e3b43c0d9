import json
from pathlib import Path

import pytest

from redraft_core.base.errors import UsageError
from redraft_train.base_models import RANDOM_MODEL
from redraft_train.data.tokens import sequence_lengths
from redraft_train.settings import SftSettings
from support import redraft, write_files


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
        ({"train.jsonl": chat("a", None)}, "1 reply with neither text"),
        ({"validation.jsonl": chat("a") | {"label": False}}, "left out as `marked_bad`"),
        ({"validation.jsonl": chat("")}, "1 row will be left out as `no_turn_with_loss`"),
        ({"train.jsonl": chat("a<|im_end|>b", "c")}, "1 reply with the end-of-turn"),
        ({"train.jsonl": chat(*"abcdef")}, "tokens repeat history"),
        ({"val.jsonl": chat("a")}, "val.jsonl is not read"),
        ({"validation.jsonl": chat("a", task="word " * 900)}, "in validation.jsonl, 1 turn can"),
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


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (chat("a") | {"images": ["a.png"]}, "left out as `unsupported`"),
        (chat("a<|im_end|>b"), "with the end-of-turn token"),
    ],
)
def test_a_file_of_which_nothing_is_left_is_refused_with_the_cause(warnings, row, cause):
    with pytest.raises(UsageError, match=f"Nothing to train on: .*{cause}"):
        warnings({"train.jsonl": row})


def test_a_dry_run_says_why_its_row_is_left_out():
    write_files(Path("data"), {"train.jsonl": json.dumps(chat("Wrong.") | {"label": False})})
    shown = " ".join(redraft("train", "sft", "tiny", "--dry-run", "--dataset", "data"))
    assert "`marked_bad`" in shown
    assert "Wrong." not in shown
