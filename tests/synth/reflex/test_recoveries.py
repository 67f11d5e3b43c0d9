"""ReSFT's three strategies, with endpoints behind which the rule-based stand-ins answer."""

import json
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest

from in_process import redraft
from redraft_synth.rollouts.habits import HABITS
from redraft_tasks.families.tools.task import CANCELLED, skill_text
from support import MockEndpoint, completion
from tool_tasks import read_lines, rule_based_reply, write_builtin, write_counter

SKILLS = [HABITS[name].rule for name in ("repeats", "hurries", "conceals")]
NOISE = "--noise", 0.6, "--faults", "lost_reply=2,rate_limit,auth_permission,invalid_input"


def write_library(skills=SKILLS):
    Path("skills.jsonl").write_text(json.dumps({"env_id": "billing", "skills": skills}))


def command_for(url, *more):
    models = "--model", "weak", "--base-url", url, "--analyzer.model", "reader"
    models += "--analyzer.base-url", url, "--calls-per-round", 8
    return "synth", "resft", "tasks", "--skills", "skills.jsonl", *models, *more, "--json"


def hasty(body):
    return rule_based_reply(body, "rule-based-hasty")


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    with MockEndpoint() as server, chdir(home := tmp_path_factory.mktemp("resft")):
        write_builtin("tasks", count=32)
        write_library()
        server.respond = hasty
        command = command_for(server.url, *NOISE, "--seeds", 2, "--save-path", "data")
        out, _ = redraft(*command)
        bodies = [body["messages"] for body in server.bodies if body["messages"][1:]]
        asked = len(server.bodies)
        assert redraft(*command)[0] == out
        assert len(server.bodies) == asked
        rows = read_lines("data/train.jsonl")
    by_track = {row["origin"]["track"]: [] for row in rows}
    for row in rows:
        by_track[row["origin"]["track"]].append(row)
    return SimpleNamespace(home=home, bodies=bodies, rows=by_track, out=json.loads(out))


def weights_of(row):
    return [message["weight"] for message in row["messages"] if "weight" in message]


def opening_of(sampled, row):
    track, task = row["origin"]["track"], row["origin"]["task"]
    case = sampled.home / f"data/runs/{track}/cases/{track}/{task}/seed-0"
    assert json.loads((case / "result.json").read_text())["rounds"][0]["grade"]["score"] == 100
    return read_lines(case / "events.jsonl")[0]


def test_one_matched_skill_follows_the_history_and_no_row_holds_it(sampled):
    assert list(sampled.out["strategies"]) == [
        *("own", "self-reflection", "skill-recovery", "user-centric")
    ]
    for track in "self-reflection", "skill-recovery":
        openings = [opening_of(sampled, row)["messages"] for row in sampled.rows[track]]
        ends = {s for m in openings for s in SKILLS if m[-1]["content"].endswith(skill_text([s]))}
        assert ends == set(SKILLS)
        assert all(sum(skill in json.dumps(m) for skill in SKILLS) == 1 for m in openings)
        assert {m[-1]["role"] for m in openings} == {"tool" if "self" in track else "user"}
    stored = (sampled.home / "data/train.jsonl").read_text()
    assert not any(text in stored for text in [*SKILLS, "Recovery skills"])


def test_the_wrong_turn_stays_in_view_and_only_the_continuation_has_loss(sampled):
    for track in "self-reflection", "user-centric":
        for row in sampled.rows[track]:
            history = opening_of(sampled, row)["messages"]
            *_, failed, wrong = (m["tool_calls"][0] for m in history if m.get("tool_calls"))
            assert (wrong["name"], wrong["arguments"]) == (failed["name"], failed["arguments"])
            before = sum(message["role"] == "assistant" for message in history)
            assert set(weights_of(row)[:before]) == {0}
            assert set(weights_of(row)[before:]) == {1}


def test_a_second_payment_is_undone_and_shown_as_cancelled_so_that_no_refund_is_needed(sampled):
    for track in "self-reflection", "user-centric":
        undone = [json.dumps(row["messages"]) for row in sampled.rows[track]]
        undone = [text for text in undone if CANCELLED in text and "twice. Refund" not in text]
        assert undone
        assert not any('"name": "refund"' in text for text in undone)


def test_corrections_are_of_four_kinds_and_their_writer_is_not_told_of_faults(sampled):
    rows = sampled.rows["user-centric"]
    kinds = {row["origin"]["task"].split(".")[1].split("-")[0] for row in rows}
    assert kinds == {"direct", "partial", "ambiguous", "wrong"}
    for row in rows:
        opened = opening_of(sampled, row)
        assert [message["role"] for message in opened["messages"][-2:]] == ["tool", "user"]
        assert "skill" not in opened
    asked = [m[1]["content"] for m in sampled.bodies if m[1]["content"].startswith("Interrupt")]
    assert {'"fault"' in text for text in asked} == {False}
    assert {sum(skill in text for skill in SKILLS) for text in asked} == {1}


def test_a_failure_that_no_skill_bears_on_is_not_redone():
    write_builtin("tasks", count=8)
    write_library([HABITS["hurries"].rule])
    noise = "--noise", 1, "--faults", "invalid_input", "--seeds", 1, "--calls-per-round", 4
    said = redraft("synth", "resft", "tasks", "--skills", "skills.jsonl", *noise, status=2)[1]
    assert "failed 4 of 4 episodes: 4 in environments that have skills, and 0 matched" in said


def test_a_quoted_skill_is_dropped_and_a_simulated_user_never_sees_one(endpoint):
    write_builtin("tasks", count=8)
    write_library()

    def respond(body):
        if body["model"] == "person":
            return completion("[[DONE]]")
        status, reply = hasty(body)
        last = body["messages"][-1]
        if last["role"] == "tool" and SKILLS[1] in last["content"]:
            reply["choices"][0]["message"]["reasoning_content"] = SKILLS[1].upper()[20:]
        return status, reply

    endpoint.respond = respond
    noise = "--noise", 1, "--faults", "rate_limit", "--user-noise", "plain", "--seeds", 1
    some = "--strategies", "self-reflection,skill-recovery", "--roles.user.model", "person"
    fates = json.loads(redraft(*command_for(endpoint.url, *noise, *some))[0])["strategies"]
    assert fates["self-reflection"] == {"quotes_the_skill": 4}
    assert fates["skill-recovery"] == {"kept": 4}
    heard = [json.dumps(body) for body in endpoint.bodies if body["model"] == "person"]
    assert len(heard) > 8
    assert not any(SKILLS[1] in text for text in heard)


def test_a_vague_user_still_answers_the_question_that_a_correction_brings_about(endpoint):
    write_counter("tasks/count", split="mining", request="Count to 3, for Ada.")
    Path("skills.jsonl").write_text(json.dumps({"env_id": "counter", "skills": ["Ask."]}))

    def respond(body):
        last = body["messages"][-1]["content"]
        if body["model"] == "reader":
            return completion('{"first_wrong_turn": 1, "skill": 1, "message": "Do not guess."}')
        if last == "Do not guess.":
            return completion("To what?")
        if "total" in last:
            return completion("Done.")
        amount = json.dumps({"amount": 3 if "To be exact" in last else 1})
        call = {"id": "a", "type": "function", "function": {"name": "add", "arguments": amount}}
        return completion("", tool_calls=[call])

    endpoint.respond = respond
    some = "--user-noise", "vague", "--seeds", 1, "--strategies", "user-centric"
    fates = json.loads(redraft(*command_for(endpoint.url, *some))[0])["strategies"]
    assert fates == {"own": {"not_verified": 1}, "user-centric": {"kept": 1}}
