"""The datasets of an ablation, and the cap on rows. A candidate is its rank and its grade."""

import json
from pathlib import Path

import pytest

from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import Message, text_tool
from redraft_core.chat.replies import Reply
from redraft_synth.dataset.settings import DatasetSettings
from redraft_tasks.workspace.workspace import TOOLS
from support import calls, submit
from trajectories import DATA, build, fates, play, rows, task, weighted

CLIMBS, STAYS_LOW, NEVER_VALID = ("20 20", "5 5", "60 60", "30 30"), ("1 1",) * 4, ("bad",) * 4


def replies(row):
    return [message for message in row["messages"] if message["role"] == "assistant"]


def arguments(message):
    functions = (call["function"] for call in message["tool_calls"])
    return [(each["name"], json.loads(each["arguments"])) for each in functions]


@pytest.mark.parametrize(
    ("train_on", "expected", "weights"),
    [
        ("progress", ["kept", "low_score", "no_valid_candidate"], [[1, 0, 1]]),
        ("kept", ["kept", "low_score", "no_valid_candidate"], [[1] * 4]),
        ("everything", ["kept"] * 3, [[1] * 4] * 3),
        ("solutions", ["kept", "low_score", "no_valid_candidate"], [[1]]),
    ],
)
async def test_four_datasets_from_the_same_rollouts(train_on, expected, weights):
    await play(*map(submit, CLIMBS + STAYS_LOW + NEVER_VALID), tasks="abc", rounds=4)
    build(train_on=train_on)
    assert fates() == expected
    assert [[weight for _, weight in weighted(row)] for row in rows()] == weights
    is_named = f"made with `--train-on {train_on}`" in (DATA / "README.md").read_text()
    assert is_named == (train_on != "progress")


async def test_a_solution_is_the_selected_candidate_after_the_first_prompt():
    await play(*map(submit, ("20 20", "60 50", "55 90")), rounds=3)
    build(train_on="solutions")
    (row,) = rows()
    assert [message["role"] for message in row["messages"]] == ["system", "user", "assistant"]
    assert arguments(row["messages"][-1]) == [("submit", {"answer": "60 50"})]


async def test_a_solution_in_a_reply_loses_the_words_about_earlier_rounds():
    said = (Reply(Message("assistant", f"That failed.\n```text\n{n} {n}\n```")) for n in (20, 60))
    await play(*said, rounds=2, actions="reply")
    build(train_on="solutions")
    assert [reply["content"] for reply in replies(rows()[0])] == ["```text\n60 60\n```"]


@pytest.mark.parametrize("tools", [TOOLS, ()])
async def test_a_solution_in_a_workspace_is_written_and_then_submitted(tools):
    path = {"type": "string", "default": "solution.cpp"}
    own = task("a", tools=tools, submit=text_tool("submit", "Submit.", path=path))
    await play(calls(("submit", {"path": "60 60"})), tasks=[own], rounds=1)
    if not tools:
        with pytest.raises(UsageError, match="1 no_single_solution"):
            build(train_on="solutions")
        return
    build(train_on="solutions")
    written = ("write_file", {"path": "solution.cpp", "content": "60 60"})
    assert arguments(replies(rows()[0])[0]) == [written, ("submit", {})]


async def test_everything_gives_each_turn_of_a_tree_loss_once():
    candidates = ("20 20", "bad", "10 10", "15 15", "12 12")
    await play(*map(submit, candidates), rounds=5, strategy="greedy", width=2)
    build(train_on="everything")
    trained = [arguments(m)[0][1]["answer"] for row in rows() for m in replies(row) if m["weight"]]
    assert sorted(trained) == sorted(candidates)


async def test_everything_still_leaves_out_controls_and_benchmark_items():
    leaked = task("a", source="spooky-author-identification")
    await play(submit("60 60"), submit("1 1"), tasks=[leaked, "b"], rounds=1)
    build(train_on="everything")
    assert fates() == ["benchmark_overlap", "kept"]


def test_a_reviewer_goes_only_with_the_default():
    reviewer = {"model": "m", "base_url": "http://127.0.0.1:1/v1"}
    with pytest.raises(UsageError, match="a reviewer chooses the turns"):
        DatasetSettings.parse({"train_on": "kept", "reviewer": reviewer})


async def test_the_cap_keeps_the_best_rows_of_each_task_and_counts_no_duplicate():
    ends = {"a": (85, 95, 95, 90), "b": (60, 61, 62, 63)}
    own = [f"{end} {end}" for each in ends.values() for end in each]
    await play(*map(submit, own), tasks="ab", rounds=1, seeds=4)
    card = build(max_rows_per_task=2)
    kept = [arguments(replies(row)[0])[0][1]["answer"] for row in rows()]
    assert kept == ["95 95", "90 90", "63 63", "62 62"]
    assert card.trajectories == {"kept": 4, "duplicate": 1, "over_the_cap": 3}


async def test_the_cap_keeps_the_best_path_of_a_tree():
    candidates = ("20 20", "30 30", "10 10", "40 40", "90 90", "50 50")
    await play(*map(submit, candidates), rounds=6, strategy="parallel", width=3)
    build(max_rows_per_task=1)
    (row,) = rows()
    assert [arguments(m)[0][1]["answer"] for m in replies(row) if m["weight"]] == ["30 30", "90 90"]
    assert rows("selection")[0]["detail"].endswith("; 2 rows over the cap")


@pytest.mark.parametrize("train_on", ["everything", "solutions"])
async def test_a_run_that_is_mixed_in_is_the_same_in_each_dataset(train_on):
    await play(submit("60 60"), rounds=1, tasks="z")
    await play(*map(submit, CLIMBS + STAYS_LOW), tasks="ab", rounds=4, folder=Path("other"))
    build(train_on=train_on, mix="other=0.7")
    assert [[weight for _, weight in weighted(row)] for row in rows()] == [[1], [1, 0, 1]]


async def test_datasets_in_folders_of_one_name_do_not_share_a_cache():
    from datasets import load_dataset

    await play(*map(submit, CLIMBS + STAYS_LOW), tasks="ab", rounds=4)
    for kind, count in (("progress", 1), ("everything", 2)):
        build(folder := Path(kind, "dataset"), train_on=kind)
        assert len(load_dataset(str(folder), cache_dir="cache")["train"]) == count
