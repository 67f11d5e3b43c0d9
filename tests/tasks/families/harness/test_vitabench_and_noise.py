"""Our side of the track vitabench and of noise over a harness, with a stand-in for the harness."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness_players import call, reply_with
from redraft.cli import app
from redraft.recipes.plans import benchmark_plans
from redraft.recipes.recipe import Recipe
from redraft.settings.tracks import plan_tracks
from redraft_core.base.errors import Failure, UsageError
from redraft_core.store.record import replay
from redraft_tasks.families.harness.noise import Noise
from support import STAND_INS, write_files

TRUE = '{"balance": 100}'
FAULTS = "lost_reply", "wrong", "incomplete", "misleading", "padded"
JUDGE = {"model": "judge", "base_url": "http://127.0.0.1/v1"}
ROLES = {"roles": {"user": {"model": "user"}, "judge": JUDGE}}


def reading(times):
    """An agent that believes the last of its reads."""

    def agent(messages):
        results = [message["content"] for message in messages if message["role"] == "tool"]
        if len(results) < times:
            return call(("read", {}))
        return reply_with("100" if results[-1] == TRUE else "Something else.")

    return agent


def playing(agent, judge=lambda _: reply_with("[]")):
    roles = {"user": lambda _: reply_with("My balance?"), "judge": judge, "m": agent}
    return lambda b: roles[b["model"]](b["messages"]) if "seed" in b else reply_with("OK")


def asked(endpoint, model):
    return [b["messages"] for b in endpoint.bodies if "seed" in b and b["model"] == model]


@pytest.fixture
def evaluate(endpoint, capsys, monkeypatch, tmp_path):
    """Returns the results by track."""
    program = (
        f'CODE={tmp_path}/bin/python exec {sys.executable} {STAND_INS}/stand_in_harness.py "$@"'
    )
    (write_files(tmp_path, {"bin/python": f"#!/bin/sh\n{program}\n"}) / "bin/python").chmod(0o755)
    monkeypatch.setenv("VITABENCH", str(tmp_path))
    endpoint.respond = playing(reading(1))

    def run(flags, folder="run"):
        roles = f"--roles.user.model user --judge-model judge --judge-base-url {endpoint.url}"
        agent = f"--model m --base-url {endpoint.url} --retries 0 --roles.judge.retries 0"
        capsys.readouterr()
        app(f"eval vitabench {flags} {roles} {agent} --save-path {folder} --json".split())
        return {each["track"]: each for each in json.loads(capsys.readouterr().out)["results"]}

    return run


def test_the_language_reaches_the_harness_and_is_part_of_the_experiment(evaluate, endpoint):
    (result,) = evaluate("--tasks ota_0 --language english").values()
    assert asked(endpoint, "user")[0][0]["content"] == "ota_0 english"
    assert any("published figures are for Chinese" in each for each in result["warnings"])
    with pytest.raises(UsageError, match="language was"):
        evaluate("--tasks ota_0")


def test_a_resume_asks_again_only_for_what_was_lost_or_unreadable(evaluate, endpoint):
    down, empty, verdict = (500, "down"), reply_with(""), reply_with("[]")
    agent = [empty, empty, down, reply_with("100")]
    judge = [verdict, down, reply_with("All is well."), down, verdict]
    endpoint.respond = playing(lambda _: agent.pop(0), lambda _: judge.pop(0))
    for _ in range(4):
        with pytest.raises(Failure, match="1 did not finish"):
            evaluate("--tasks ota_0")
    assert evaluate("--tasks ota_0")["vitabench-subset"]["score"] == 100
    assert [messages[0]["content"][0] for messages in asked(endpoint, "judge")] == [*"12222"]
    assert (len(asked(endpoint, "user")), len(asked(endpoint, "m"))) == (1, 4)


def test_a_resume_gives_no_further_tries_at_an_empty_reply(evaluate, endpoint):
    agent = [reply_with(""), reply_with(""), (500, "down"), reply_with(""), reply_with("100")]
    endpoint.respond = playing(lambda _: agent.pop(0))
    with pytest.raises(Failure):
        evaluate("--tasks ota_0")
    assert evaluate("--tasks ota_0")["vitabench-subset"]["score"] == 0


def test_each_noise_is_a_track_that_is_paired_with_the_clean_one(evaluate, endpoint):
    results = evaluate("--tasks delivery --n 8 --noise 0.5 --user-noise vague,digressive")
    assert [*results] == [f"vitabench-subset{end}" for end in ("", "+tool-noise", "+user-noise")]
    clean, tools, users = results.values()
    met = tools["tools"]["faults"]
    assert 0 < met < tools["tools"]["tool_calls"] == 8
    assert (clean["score"], tools["score"], users["score"]) == (100, 100 - 100 * met / 8, 100)
    (gap,) = tools["differences"]
    assert (gap["kind"], gap["points"]) == ("noise", tools["score"] - 100)
    assert tools["tools"]["recovery"]["success"] == 0
    assert users["tools"]["by_user"].keys() == {"vague", "digressive"}
    assert (users["tools"]["faults"], users["tools"]["tool_calls"]) == (0, 8)
    assert clean["official"]
    for noisy in tools, users:
        assert noisy["official"] is None
        assert "no official figure" in noisy["warnings"][0]

    prompts = [messages[0]["content"] for messages in asked(endpoint, "user")]
    assert Counter("# 你的说话方式" in prompt for prompt in prompts) == {True: 8, False: 16}
    for messages in asked(endpoint, "judge"):
        assert f"'content': '{TRUE}'" in messages[0]["content"]
        assert "说话方式" not in messages[0]["content"]
    seen = [m[-1]["content"] for m in asked(endpoint, "m") if m[-1]["role"] == "tool"]
    cases = Path("run/cases").glob("*/*/seed-0")
    recorded = [m.content for case in cases for m in replay(case)[0].messages if m.role == "tool"]
    assert Counter(seen) == Counter(recorded)
    assert sum(text != TRUE for text in seen) == met


def test_noise_stays_the_same_over_turns_and_a_resume_and_a_repeat_is_true(evaluate, endpoint):
    flags = "--tasks ota --n 4 --noise 1 --conditions both --user-noise contradictory"
    endpoint.respond = playing(lambda m: (500, "down") if len(m) > 4 else reading(2)(m))
    with pytest.raises(Failure, match="4 did not finish"):
        evaluate(flags)
    before = {m[0]["content"]: m[3]["content"] for m in asked(endpoint, "m") if len(m) == 4}
    endpoint.bodies.clear()
    endpoint.respond = playing(reading(2))
    result = evaluate(flags)["vitabench-subset+tool-and-user-noise"]
    assert [len(messages) for messages in asked(endpoint, "m")] == [6] * 4
    assert {m[0]["content"]: m[3]["content"] for m in asked(endpoint, "m")} == before
    assert not asked(endpoint, "user")
    assert (result["score"], result["tools"]["faults"], result["tools"]["tool_calls"]) == (
        100,
        4,
        8,
    )

    endpoint.bodies.clear()
    evaluate(f"{flags} --noise-seed 1", folder="other")
    assert {m[0]["content"]: m[3]["content"] for m in asked(endpoint, "m") if m[3:]} != before


@pytest.mark.slow
def test_the_whole_is_the_mean_of_four_domains_and_is_not_official_under_noise(evaluate, endpoint):
    endpoint.respond = playing(lambda m: reading(1)(m) if "ota" in str(m) else reply_with("No."))
    results = evaluate("--noise 1")
    assert {track: each["score"] for track, each in results.items()} == {
        "vitabench": 25,
        "vitabench+tool-noise": 0,
    }
    noisy = results["vitabench+tool-noise"]
    assert (noisy["official"], noisy["differences"][0]["points"]) == (None, -25)


def history(*results):
    """One reply with a call for each result. Servers may give them all one id."""
    calls = [
        {"id": "c", "function": {"name": "read", "arguments": json.dumps({"page": page})}}
        for page in range(len(results))
    ]
    answers = [{"role": "tool", "content": text, "tool_call_id": "c"} for text in results]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *answers]


@pytest.mark.parametrize("family", FAULTS)
def test_a_fault_alters_a_result_and_never_a_real_error(family):
    messages = history(TRUE, "Error: no such page 3")
    shown, effects = Noise("seed", 1, {family: 1}).for_agent(messages)
    assert [effect.fault for effect in effects.values()] == [family, None]
    assert [ours == theirs for ours, theirs in zip(shown, messages, strict=True)] == [1, 0, 1]
    assert messages == history(TRUE, "Error: no such page 3")


def test_faults_come_at_the_rate_and_weights_given():
    _, effects = Noise("seed", 0.2, {"wrong": 3, "padded": 1}).for_agent(history(*[TRUE] * 2000))
    counts = Counter(effect.fault for effect in effects.values())
    assert counts == pytest.approx({None: 1600, "wrong": 300, "padded": 100}, abs=45)


@pytest.mark.parametrize("language", ["english", "chinese"])
def test_a_user_keeps_its_instructions_and_each_kind_adds_its_own(language):
    messages = [{"role": "system", "content": "End with ###STOP###."}, {"role": "user"}]
    kinds = "plain", "vague", "contradictory", "digressive"
    shown = [Noise(users=[kind], language=language).for_user(messages) for kind in kinds]
    assert shown[0] == messages
    assert len({system["content"] for system, _ in shown}) == 4
    assert all(system["content"].startswith(messages[0]["content"]) for system, _ in shown)


@pytest.mark.parametrize(
    ("tracks", "given", "message"),
    [
        ("tau2", {"noise": 0.2, "faults": "transient"}, "`timeout` cannot be injected into tau2"),
        ("vitabench", {"noise": 0.2, "faults": "hard"}, "`outage` cannot .* some of lost_reply"),
        ("tau2", {"faults": "wrong"}, "needs a rate"),
        ("tau2", {"noise": 0.2, "conditions": "both"}, "needs --user-noise"),
        ("tau2", {"noise": 0.2, "fault_logs": "log"}, "--fault-logs does not apply"),
        ("tau2", {"noise": 0.2, "fault_mode": "retry"}, "--fault-mode does not apply"),
        ("tau2", {"language": "english"}, "--language does not apply"),
        ("acebench", {"user_noise": "vague"}, "--user-noise does not apply"),
    ],
)
def test_what_does_not_fit_is_refused(tracks, given, message):
    with pytest.raises(UsageError, match=message):
        plan_tracks(tracks.split(), {"model": "m", **ROLES, **given}, None)


def test_among_several_tracks_a_setting_goes_to_those_that_it_is_for(capsys):
    given = {"model": "m", **ROLES, "noise": 0.2, "language": "english"}
    plan = plan_tracks(["bfcl", "tau2", "vitabench"], given, None)
    assert [(own.noise, own.language) for own in plan.values()] == [
        (0, "chinese"),
        (0.2, "chinese"),
        (0.2, "english"),
    ]
    assert (plan["bfcl"].conditions, plan["tau2"].faults) == ((), FAULTS)

    write_files(Path("tools"), {"task.yaml": "", "tools.json": ""})
    plan = plan_tracks(["tau2", "tools"], given | {"faults": "all", "user_noise": "vague"}, None)
    assert [(own.noise, len(own.conditions)) for own in plan.values()] == [(0, 0), (0.2, 3)]
    assert "tau2 runs without noise" in capsys.readouterr().err


def test_tool_tasks_leave_the_user_to_a_harness_beside_them(capsys):
    write_files(Path("tools"), {"task.yaml": "", "tools.json": ""})
    given = {"model": "m", **ROLES, "noise": 0.2, "experience": "learned"}
    plan = plan_tracks(["tools", "tau2"], given, None)
    assert ["user" in own.roles for own in plan.values()] == [False, True]
    assert plan["tools"].conditions == ("clean", "tool-noise")
    assert "tau2 runs without --experience" in capsys.readouterr().err
    assert plan_tracks(["tools", "tau2"], given | {"user_noise": "plain"}, None)["tools"].roles[
        "user"
    ]
    with pytest.raises(UsageError, match="needs --user-noise"):
        plan_tracks(["tools"], given, None)


def test_a_skill_library_that_no_track_takes_is_left_for_them_to_refuse():
    write_files(Path(), {"library.json": "{}"})
    given = {"model": "m", **ROLES, "skills": "library.json"}
    assert plan_tracks(["tau2", "gaia"], given, None)["gaia"].skill_library


def test_in_a_recipe_a_harness_takes_only_its_own_noise():
    shared = {"train_tasks": {}, "train": {"base_model": "b"}}
    shared |= {"eval": {"noise": 0.2, "faults": "all", "user_noise": "vague", **ROLES}}
    tracks = {"tau2": {}, "vitabench": {"noise": 0.1}}
    plans = benchmark_plans(Recipe.parse(shared | {"tracks": tracks}))
    assert [plan.settings.conditions for plan in plans] == [(), ("clean", "tool-noise")]
    assert (plans[1].settings.noise, plans[1].settings.faults) == (0.1, FAULTS)
