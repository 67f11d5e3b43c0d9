import json
from pathlib import Path

import datasets
import pytest

from redraft_core.batch import Batch
from redraft_core.dataset import read_rows
from redraft_core.errors import Failure, UsageError
from redraft_core.protocols import Origin, Reply
from redraft_core.settings import RunSettings
from redraft_synth.dataset.build import make_dataset
from redraft_synth.settings import DatasetSettings
from support import NumberTask, Script, block, calls, submit

RUN, DATA = Path("run"), Path("data")


async def build(*replies, names="a", **settings):
    chosen = RunSettings(model="script", concurrency=1, **settings)
    batch = Batch(
        {"t": [NumberTask(name) for name in names]},
        chosen,
        RUN,
        Origin(stand_in="scripted stand-in"),
    )
    await batch.run({"agent": Script(*replies)})
    return make_dataset([RUN], DatasetSettings(), DATA)


def rows(split="train"):
    return [json.loads(line) for line in (DATA / f"{split}.jsonl").read_text().splitlines()]


async def test_setbacks_stay_in_context_and_carry_no_loss():
    broken = calls(("submit", '{"answer": "1'))
    tries = map(submit, ["bad 1", "bad 1", "bad 2", "5 50", "4 99", "6 60", "1 1"])
    await build(broken, *tries, rounds=7)
    (row,) = rows()
    weights = [message["weight"] for message in row["messages"] if message["role"] == "assistant"]
    assert list(zip(row["reasons"], weights, strict=True)) == [
        ("malformed", 0),
        ("first_try", 1),
        ("same_error", 0),
        ("repair", 1),
        ("gain", 1),
        ("no_gain", 0),
        ("gain", 1),
    ]
    assert row["origin"]["stand_in"] == "scripted stand-in"
    assert "scripted stand-in" in (DATA / "README.md").read_text()


async def test_a_reply_that_was_cut_off_carries_no_loss_even_if_it_scored():
    await build(
        Reply(block("1 50").message, cut_off=True), block("2 60"), rounds=2, actions="reply"
    )
    assert rows()[0]["reasons"] == ["malformed", "gain"]


async def test_failures_and_poor_outcomes_are_counted_and_left_out():
    replies = submit("1 50"), submit("1 2"), submit("bad"), Failure("endpoint", "gone")
    card = await build(*replies, names="abcd", rounds=1)
    assert card.trajectories == {"kept": 1, "low_score": 1, "no_valid_candidate": 1, "failed": 1}


async def test_a_control_is_no_training_data():
    with pytest.raises(UsageError, match="1 control"):
        await build(submit("1 50"), rounds=1, control="blind")


async def test_validation_holds_whole_sources():
    await build(*[submit("1 50")] * 6, names="abc", rounds=1, seeds=2)
    train, validation = (
        [row["origin"]["source"] for row in rows(s)] for s in ("train", "validation")
    )
    assert (len(train), len(validation)) == (4, 2)
    assert not set(train) & set(validation)


@pytest.mark.parametrize("names", ["a", "ab"])
async def test_rows_survive_a_trip_through_the_datasets_library(tmp_path, names):
    replies = calls(("look", {"at": "x", "n": 1})), calls(("look", {"at": "x", "n": "1"}))
    await build(*[*replies, submit("1 50")] * len(names), names=names, rounds=1)
    loaded = datasets.load_dataset(str(tmp_path / DATA), cache_dir=str(tmp_path / "cache"))
    assert {split: len(table) for split, table in loaded.items()} == dict.fromkeys(
        ["train", "validation"][: len(names)], 1
    )
    Path("again.jsonl").write_text(json.dumps(loaded["train"][0]))
    (before,), (after,) = read_rows(DATA / "train.jsonl"), read_rows(Path("again.jsonl"))
    assert before.messages == after.messages
    assert json.dumps(before.tools) == json.dumps(after.tools)


async def test_a_dataset_is_never_overwritten():
    card = await build(submit("1 50"), rounds=1)
    assert make_dataset([RUN], DatasetSettings(), DATA) == card
    with pytest.raises(UsageError, match="runs or settings differ"):
        make_dataset([RUN], DatasetSettings(min_score=20), DATA)
