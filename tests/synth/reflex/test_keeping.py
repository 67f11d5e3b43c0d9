"""Which skills mining keeps, and what it says when it keeps none."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from in_process import redraft
from redraft_core.store.library import SkillCard
from redraft_synth.reflex.mining import MiningStats, _why_all_were_dropped
from redraft_synth.reflex.summary import describe_skills
from redraft_synth.reflex.trials import CandidateSkill, _evidence
from redraft_synth.rollouts.habits import HABITS
from redraft_tasks.settings import RunSettings
from support import completion
from tool_tasks import read_lines, rule_based_reply, write_builtin

NOISE = "--noise", 0.5, "--faults", "lost_reply", "--seeds", 2, "--min-tasks", 2
PLANTED = HABITS["repeats"].rule


def mine(*flags, **options):
    return redraft("synth", "skills", "tasks", *flags, "--save-path", "skills", **options)


@pytest.mark.slow
def test_environments_share_their_runs_and_an_unclear_skill_is_kept_as_unproven():
    made = "--environments", "billing,warehouse", "--variants", 12, "--hold-out", 0
    redraft("synth", "tasks", "--builtin", "tools", *made, "--save-path", "tasks")
    out, _ = mine(*NOISE, "--trial-seeds", 2)
    assert [path.name for path in Path("skills").glob("[at]*/*")] == ["all-environments"] * 2
    for line in read_lines("skills/skills.jsonl"):
        assert PLANTED in line["skills"] == line["unproven"]
        for each in line["evidence"]:
            assert (each["kept"], each["verdict"]) == (True, "unclear")
            assert all(task.endswith(line["env_id"]) for task in each["measured_on"])
    assert "not shown to help" in out

    out, _ = mine(*NOISE, "--trial-seeds", 2, "--keep", "clear-gain")
    assert "No skill for billing, warehouse. There are too few selection tasks" in out
    refused = redraft("synth", "resft", "tasks", "--skills", "skills", status=2)[1]
    assert "set keep to no-clear-harm" in refused


@pytest.mark.slow
def test_an_environment_that_began_in_a_folder_of_its_own_stays_there():
    write_builtin("tasks", count=12)
    mine(*NOISE, "--trial-seeds", 1)
    before = set(Path("skills").glob("[at]*/billing/**/events.jsonl"))
    write_builtin("tasks", "warehouse", count=12)
    mine(*NOISE, "--trial-seeds", 1)
    assert set(Path("skills").glob("[at]*/billing/**/events.jsonl")) == before != set()
    shared = Path("skills/trials/all-environments")
    assert {path.name[4:] for path in shared.glob("*/cases/*/*")} == {"warehouse"}


def test_the_papers_way_needs_no_selection_task_and_runs_no_trial():
    write_builtin("tasks", count=12)
    for spec in Path("tasks").glob("*/task.yaml"):
        spec.write_text(spec.read_text().replace("selection", "mining"))
    assert "no selection tasks" in mine(*NOISE, status=2)[1]
    assert f"Kept, and not measured: {PLANTED}" in mine(*NOISE, "--keep", "recurring")[0]
    assert not Path("skills/trials").exists()
    _, said = redraft("eval", "tasks", "--model", "rule-based", "--skills", "skills")
    assert "were not shown to help" in said


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--noise", 0], "nearly every episode passed"),
        (["--noise", 1, "--model", "rule-based-timid"], "nearly every episode failed"),
        (["--noise", 0.3, "--model", "rule-based-timid"], "Raise seeds, add tasks"),
    ],
)
def test_too_few_tasks_with_both_outcomes_are_told_apart(flags, said):
    write_builtin("tasks", count=12)
    assert said in mine(*flags, "--seeds", 1)[0]
    (line,) = read_lines("skills/skills.jsonl")
    assert said in line["why_empty"]
    assert line["tools"] == json.loads(Path("tasks/000-billing/tools.json").read_text())


def test_an_environment_whose_checks_are_broken_is_not_passed_over():
    for checks in write_builtin("tasks", count=4).glob("*/checks.py"):
        checks.write_text("def check_it(before, after):\n    return nothing\n")
    out, _ = mine("--model", "rule-based", "--seeds", 1, "--min-tasks", 2)
    assert "No skill for billing. Too few tasks had an episode that could be verified" in out


@pytest.mark.parametrize(
    ("question", "answer", "cause"),
    [("Label", {"success": True}, "analyzer"), ("Write", {"rules": []}, "nothing_recurred")],
)
def test_an_analyzer_that_leaves_nothing_is_named_as_the_cause(question, answer, cause, endpoint):
    def respond(body):
        is_it = body["messages"][1:] and body["messages"][1]["content"].startswith(question)
        return completion(json.dumps(answer)) if is_it else rule_based_reply(body, "rule-based")

    endpoint.respond = respond
    write_builtin("tasks", count=8)
    analyzer = "--analyzer.model", "reader", "--analyzer.base-url", endpoint.url
    (found,) = json.loads(mine(*NOISE, *analyzer, "--json")[0])["environments"]
    assert (found["cause"], found["skills"]) == (cause, [])


def evidence(*gains):
    keys = [(f"task-{n}", "p", "clean", 0) for n in range(len(gains))]
    aided = {key: 50 + gain for key, gain in zip(keys, gains, strict=True)}
    pool = {"p": RunSettings(model="m")}
    return _evidence(CandidateSkill("s", "b", ["p"], []), aided, dict.fromkeys(keys, 50), pool)


def test_skills_that_were_all_dropped_are_explained_by_their_trials():
    def cause(*found):
        return _why_all_were_dropped(SimpleNamespace(evidence=found, selection=range(10)))

    harmful, unclear = evidence(*[-50] * 10), evidence(*[0] * 10)
    assert [cause(harmful), cause(harmful, unclear), cause()] == [
        "harmful",
        "unclear",
        "trials_failed",
    ]


def test_a_mean_gain_over_environments_can_be_clear_where_no_single_one_is():
    assert evidence(*[-50] * 10).verdict == "harms"
    small = evidence(50, 25, *[0] * 8)
    assert small.verdict == "unclear"
    cards = [SkillCard(env_id=str(n), skills=[], evidence=[small]) for n in range(40)]
    said = describe_skills(cards, {card.env_id: MiningStats(0, 0) for card in cards}, Path())
    assert any("gains +7.5 on average (95%: 5." in line for line in said)
