"""Datasets from each strategy. A candidate's first line is its rank and its grade."""

import asyncio
import json
import re
from collections import Counter
from itertools import count
from pathlib import Path
from random import Random

import pytest

from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Reply
from redraft_core.runner.run import run_all
from redraft_core.store.record import replay
from redraft_core.store.run import cases, read_manifest
from redraft_synth.dataset.build import make_dataset
from redraft_synth.dataset.settings import DatasetSettings
from redraft_tasks.settings import RunSettings
from research import GOLD, finishing, research, reviewing
from running import wired_batch
from support import calling, calls, completion, submit
from trajectories import DATA, RUN, build, fates, play, rows, task, weighted

SHARED = "trained_elsewhere"
LESSON = Reply(Message("assistant", "Try harder."))


async def grow(strategy, *candidates, width=None, **settings):
    replies = list(map(submit, candidates))
    if strategy == "reflexion":
        replies = [reply for each in replies for reply in (LESSON, each)][1:]
    await play(*replies, rounds=len(candidates), strategy=strategy, width=width, **settings)


def reasons():
    return [" ".join(row["reasons"]) for row in rows()]


async def test_a_round_is_judged_against_its_parent_and_no_other():
    # Round 4 is below round 3 and above its parent. Round 5 is the other way about.
    await grow("parallel", "70 70", "20 20", "80 80", "30 30", "75 75", "25 25", width=2)
    card = build()
    assert reasons() == ["first_valid gain"] * 2
    assert rows("selection")[0]["detail"] == "rounds 1-3, 2-4"
    assert card.grade_by_round == [70, 70, 80, 80, 80, 80]
    assert (card.runs[0].strategy, card.runs[0].width) == ("parallel", 2)
    assert "| 6 | parallel, width 2 | tools |" in (DATA / "README.md").read_text()


async def test_a_draft_without_a_gain_must_be_strong():
    await grow("parallel", "30 30", "90 90", "85 85", "60 60", "bad", width=5)
    build()
    assert rows("selection")[0]["detail"] == "rounds 2, 3"


async def test_a_path_that_ends_below_the_lowest_score_is_left_out():
    await grow("parallel", "2 2", "60 60", "8 8", "70 70", width=2)
    build()
    assert rows("selection")[0]["detail"] == "rounds 2-4"


async def test_weak_drafts_alone_are_no_gain_however_they_follow_each_other():
    drafts = map(submit, ["20 20", "30 30", "20 20", "60 60"])
    await play(*drafts, tasks="ab", rounds=2, strategy="parallel", width=2)
    build()
    assert fates() == ["no_gain", "kept"]


async def test_equal_drafts_are_no_loop_and_are_trained_once():
    # Only the first two chains have a third round, and are told so.
    await grow("parallel", *["20 20"] * 5, "30 30", "40 40", "40 40", *["bad"] * 4, width=5)
    card = build()
    assert reasons() == ["first_valid gain", f"{SHARED} gain"]
    assert card.duplicate_rows == 1


@pytest.mark.parametrize("last", ["30 30", "90 90"])
async def test_a_chain_that_loops_spoils_no_other(last):
    looping, sound = [*["bad"] * 4, last], ["20 20", "60 60", *["bad"] * 3]
    both = [each for pair in zip(looping, sound, strict=True) for each in pair]
    await grow("parallel", *both, width=2)
    build()
    assert rows("selection")[0]["detail"] == "rounds 2-4"


@pytest.mark.parametrize("strategy", ["greedy", "reflexion"])
async def test_failures_that_no_row_holds_do_not_cost_the_gain(strategy):
    await grow(strategy, "20 20", "60 60", *["bad"] * 5, width=1 if strategy == "greedy" else None)
    assert build().turns["gain"] == 1


async def test_a_branch_that_is_in_no_row_is_still_searched_for_cheating():
    peek = calls(("look", {"at": "../private/test.csv"}))
    replies = submit("60 60"), peek, submit("bad"), submit("60 60"), submit("bad")
    await play(*replies, tasks="ab", rounds=2, strategy="parallel", width=2)
    build()
    assert fates() == ["reached_for_answers", "kept"]


async def test_an_attempt_with_lessons_must_beat_all_before_it_and_builds_on_none():
    await grow("reflexion", "50 50\na", "20 20\nb\nc\nd", "40 40\ne", "60 60\nb\nc\nd")
    card = build()
    assert reasons() == ["first_valid", "gain"]
    assert card.turns["setback"] == 2
    assert rows()[1]["messages"][1]["content"].count("Try harder.") == 3


async def test_a_candidate_that_a_lesson_quotes_is_not_the_starting_code():
    quoting = Reply(Message("assistant", "Next:\n```\n60 60\n```"))
    replies, tasks = (submit("20 20"), quoting, submit("60 60")), [task("a", family="table")]
    await play(*replies, tasks=tasks, rounds=2, strategy="reflexion")
    build()
    assert reasons() == ["first_valid", "gain"]


async def test_parallel_research_learns_the_right_answer_of_each_chain(endpoint):
    drafts = finishing("gull", 30), finishing(GOLD, 40)
    replies = *drafts, reviewing(), finishing(GOLD, 70), reviewing(), finishing("tern", 50)
    await research(endpoint, *replies, rounds=4, strategy="parallel", width=2, concurrency=1)
    build()
    assert rows("selection")[0]["detail"] == "rounds 1-3, 2"
    assert reasons() == ["first_valid"] * 2
    assert "Marrowgate" in rows()[0]["messages"][-2]["content"]


async def test_a_shared_turn_keeps_its_loss_if_the_row_that_had_it_is_not_drawn():
    await play(submit("60 60"), rounds=1, tasks="z")
    await grow("parallel", *["20 20"] * 3, "30 30", "40 40", "50 50", width=3, folder=Path("tree"))
    build(mix="tree=0.5")
    assert "50 50" not in str(rows())
    assert reasons() == ["first_valid", "first_valid gain"]
    build(folder=Path("more"), mix="tree=0.75")
    assert sum(row["reasons"].count("first_valid") for row in rows(folder=Path("more"))) == 2


def test_a_reviewer_can_neither_double_a_shared_turns_loss_nor_take_it_from_another_row(endpoint):
    asyncio.run(grow("parallel", *["20 20"] * 3, "30 30", "40 40", "50 50", width=3))

    def respond(body):
        change = {"turn": 2, "useful": "30 30" not in str(body), "why": "So."}
        return completion(json.dumps({"changes": [change]}))

    endpoint.respond = respond
    build(reviewer={"model": "critic", "base_url": endpoint.url})
    firsts = [weighted(row)[0] for row in rows()]
    assert firsts == [("model_labelled_useless: So.", 0), ("first_valid", 1), (SHARED, 0)]


class RandomAgent:
    """Numbers each reply, and keeps the request that it answered."""

    def __init__(self, seed):
        self.dice, self.numbers, self.asked = Random(seed), count(), {}

    def __call__(self, body):
        dice, name = self.dice, f"#{next(self.numbers)}#"
        self.asked[name] = body
        if body["messages"][0]["role"] != "system":  # A summary or a lesson.
            return completion("Notes.")
        usage = {"prompt_tokens": dice.choice([50, 50, 9000]), "completion_tokens": 5}
        score = dice.randrange(11, 99 if len(body["messages"]) > 2 else 40)
        candidate = f"{score} {score} {name}" if dice.random() < 0.75 else f"bad {name}"
        if dice.random() < 0.1:
            return completion(f"Hm. {name}", usage=usage)
        if not body.get("tools"):
            return completion(f"```\n{candidate}\n```", usage=usage)
        look, hand_in = ("look", {"at": name}), ("submit", {"answer": candidate})
        return calling(*dice.choice([[look], [hand_in], [hand_in], [hand_in, look]]), usage=usage)


def name_in(text):
    return re.search(r"#\d+#", str(text))[0]


def seen(messages):
    def calls_of(message):
        made = [call["function"] for call in message.get("tool_calls") or ()]
        return [(call["name"], json.loads(call["arguments"])) for call in made]

    return [(m["role"], m.get("content") or "", calls_of(m)) for m in messages]


def gains_in(folder):
    """The candidates that beat their parent and all its ancestors, by the stored results."""
    for case in cases(folder, read_manifest(folder)):
        best = {None: None}
        rounds = zip(case.result().rounds, replay(case.folder)[0].rounds, strict=True)
        for number, (played, ended) in enumerate(rounds, 1):
            before = best[played.parent]
            if before and played.rank and played.rank > before:
                yield name_in(ended.candidate)
            best[number] = max(filter(None, [before, played.rank]), default=None)


@pytest.mark.parametrize("actions", ["tools", "reply"])
@pytest.mark.parametrize("strategy", ["parallel", "greedy", "adaptive", "reflexion"])
def test_random_trees_train_each_turn_once_after_what_the_model_saw(endpoint, strategy, actions):
    endpoint.respond = agent = RandomAgent(f"{strategy} {actions}")
    for rounds in (6, 20):  # The second run extends the first.
        settings = RunSettings(
            **{"model": "random", "base_url": endpoint.url, "concurrency": 1, "compact_at": 5000},
            **{"strategy": strategy, "actions": actions, "rounds": rounds},
        )
        asyncio.run(run_all([wired_batch({"t": list(map(task, "abcde"))}, settings, RUN)]))
    card = make_dataset([RUN], DatasetSettings(min_share_of_best=0, strong_score=0), DATA)
    trained, shared, gains = Counter(), set(), set()
    for row in rows() + rows("validation"):
        turns = [at for at, m in enumerate(row["messages"]) if m["role"] == "assistant"]
        for at, reason in zip(turns, row["reasons"], strict=True):
            name = name_in(row["messages"][at])
            assert seen(row["messages"][:at]) == seen(agent.asked[name]["messages"])
            assert row["tools"] == agent.asked[name].get("tools", [])
            trained[name] += row["messages"][at]["weight"]
            shared |= {name} if reason == SHARED else set()
            gains |= {name} if reason == "gain" else set()
    assert max(trained.values()) == 1
    assert all(trained[name] == 1 for name in shared)
    assert (card.trajectories, card.turns["gain"]) == ({"kept": 5}, len(gains))
    # The dice must have given compactions and shared turns.
    assert "replaced by these notes" in str(rows()) or (strategy, actions) == ("reflexion", "reply")
    assert shared or strategy != "adaptive"
    if strategy != "reflexion":
        assert gains == set(gains_in(RUN))
