"""Noise over the real harnesses, which TEST_TAU2_BENCH and TEST_VITABENCH name.

These scripted agents take little notice of what they are shown, so the harness must grade as
it does without noise. With TEST_WHOLE=1, twenty tasks of each run, and otherwise four.
"""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

from harness_players import PAID, Tau2Player, VitaPlayer, with_new_ids
from redraft_core.base.files import checksum
from redraft_core.store.record import replay
from support import redraft

TAU2, VITA, WHOLE = map(os.environ.get, ("TEST_TAU2_BENCH", "TEST_VITABENCH", "TEST_WHOLE"))
SIZE = 20 if WHOLE else 4
ADDED = "# How you talk"


def under_noise(endpoint, player, track, *flags, env):
    """Stops the run where agents have seen three results, and resumes it. Returns its results."""
    words = "eval", track, *flags, "--n", SIZE, "--model", "scripted", "--base-url", endpoint.url
    words += "--roles.user.model", "user", "--judge-model", "judge", "--retries", 0, "--json"
    words += "--judge-base-url", endpoint.url, "--save-path", "run", "--noise", 0.5
    words += "--user-noise", "vague,contradictory,digressive"
    refused = []

    def respond(body):
        if sum(message["role"] == "tool" for message in body["messages"]) != 3:
            return player(body)
        refused.append(body)
        return 500, "down"

    endpoint.respond = respond
    redraft(*words, env=env, status=1)
    endpoint.respond = player
    results = json.loads(redraft(*words, env=env)[0])["results"]
    assert refused
    answered = [body for body in endpoint.bodies if not any(body is each for each in refused)]
    by_role = Counter(body["model"] for body in answered if "word OK" not in str(body["messages"]))
    records = [replay(case)[0] for case in Path("run/cases").glob("*/*/seed-0")]
    calls = Counter(call.role for state in records for _, call in state.calls)
    assert [by_role[name] for name in ("scripted", "user", "judge")] == [
        calls[role] for role in ("agent", "user", "judge")
    ]

    seen = {
        message["content"]
        for body in answered
        for message in body["messages"]
        if message["role"] == "tool"
    }
    assert seen == {m.content for state in records for m in state.messages if m.role == "tool"}
    assert {body["model"] for body in answered if ADDED in str(body["messages"])} == {"user"}
    for result in results:
        own = result["tools"] or {}
        print(result["track"], result["score"], own.get("faults"), own.get("tool_calls"))
        assert not result["failed"]
    assert results[1]["tools"]["faults"] > 0
    return results


@pytest.mark.skipif(not TAU2, reason="TEST_TAU2_BENCH names no installation")
def test_tau2_grades_what_really_happened(endpoint):
    tasks = json.loads(Path(TAU2, "data/tau2/domains/retail/tasks.json").read_text())
    player = with_new_ids(Tau2Player({task["id"]: task for task in tasks}))
    results = under_noise(endpoint, player, "tau2", "--tasks", "retail", env={"TAU2_BENCH": TAU2})
    assert 0 < results[0]["score"] < 100
    for noisy in results[1:]:
        assert [gap["points"] for gap in noisy["differences"]] == [0]


@pytest.mark.skipif(not VITA, reason="TEST_VITABENCH names no installation")
def test_vitabenchs_judge_sees_what_really_happened(endpoint):
    tasks = json.loads(Path(VITA, "data/vita/domains/delivery/tasks_en.json").read_text())
    flags = "--tasks", "delivery", "--language", "english"
    player = with_new_ids(VitaPlayer(tasks))
    clean, tools, users = under_noise(
        endpoint, player, "vitabench", *flags, env={"VITABENCH": VITA}
    )
    assert 0 < clean["score"] == users["score"] < 100
    # It cannot pay for an order whose id it has lost, but a payment counts whatever it was shown.
    for case in Path("run/cases/vitabench+tool-noise").glob("*/seed-0"):
        actions = replay(case)[0].actions
        has_paid = any(action.effect.result == checksum(PAID) for action in actions)
        grade = json.loads((case / "result.json").read_text())["rounds"][0]["grade"]
        assert grade["score"] == 100 * has_paid
    assert tools["score"] <= clean["score"]
