import asyncio
import json
from pathlib import Path

import pytest

from in_process import redraft
from redraft.settings.tracks import track_settings
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import write_json
from redraft_synth.rollouts.teacher import RuleBasedTeacher
from redraft_tasks.families.tools.baselines.experience import (
    Advisor,
    Experience,
    Rule,
    Success,
    TrainingTask,
    fingerprints,
)
from redraft_tasks.families.tools.folder import ToolFolder
from support import Script, calls, write_task
from tool_tasks import IS_THREE, play, says, write_builtin, write_counter

DONE = says("Done.")
REFLEXION, RESTART = {"strategy": "reflexion"}, {"control": "restart"}


def adds(amount):
    return calls(("add", {"amount": amount})), DONE


async def evaluate(agent, folder="run", **flags):
    return await play("tasks", agent, folder, is_evaluation=True, **flags)


async def test_an_attempt_starts_afresh_with_the_last_three_critiques_and_nothing_of_the_checks():
    write_counter("tasks/a")
    failures = (each for n in "1234" for each in (*adds(2), says(f"Note {n}.")))
    agent = Script(*failures, *adds(3))
    ((result, _),) = await evaluate(agent, rounds=9, **REFLEXION)
    assert [result.score(n) for n in (4, 5, 9)] == [0, 100, 100]
    assert (result.ending, result.tallies["tool_calls"]) == ("accepted", 5)
    system, request = agent.requests[-2].messages
    assert [f"Note {n}." in system.content for n in "1234"] == [False, True, True, True]
    assert request.content == "Count to 3."
    (critique,) = agent.requests[5].messages
    assert all(text in critique.content for text in ("Note 1.", 'add({"amount": 2})', "It failed"))
    assert "check_total" not in repr(agent.requests)


async def test_both_arms_meet_the_same_user_and_faults_and_each_attempt_new_faults():
    write_counter("tasks/a")
    noise = {"noise": 0.5, "faults": "padded", "user_noise": "vague,digressive", "seeds": 1}
    attempt = calls(*[("run", {"code": "1"})] * 12), DONE, DONE
    scripts = [*attempt, says("Note."), *attempt], attempt * 2, attempt
    met = []
    for number, flags in enumerate([REFLEXION, RESTART, {}]):
        given = noise | flags | {"rounds": 2, "conditions": "both"}
        ((_, state),) = await evaluate(Script(*scripts[number]), str(number), **given)
        faults = [[t.action.effect.fault for t in own if t.action] for own in state.contexts]
        met.append((faults, {own[1].message.content for own in state.contexts}))
    (first, second), requests = met[0]
    assert met[1:] == [([first, second], requests), ([first], requests)]
    assert first != second
    assert len(requests) == 1


async def test_a_case_that_is_stopped_and_extended_asks_what_a_straight_one_does():
    write_counter("tasks/a")
    replies = [*adds(1), says("One."), *adds(2), says("Two."), *adds(3)]
    ((whole, _),) = await evaluate(straight := Script(*replies), "whole", rounds=3, **REFLEXION)
    agent = Script(*replies[:4], Failure("endpoint", "gone"), *replies[4:])
    for rounds in (1, 2, 2, 3):
        ((result, _),) = await evaluate(agent, rounds=rounds, **REFLEXION)
        if (
            result.status == "failed"
        ):  # As after a kill, the first attempt is graded from its record.
            next(Path("run").rglob("result.json")).unlink()
    del agent.requests[4]
    assert agent.requests == straight.requests
    assert (result.rounds, result.tallies) == (whole.rounds, whole.tallies)


@pytest.mark.parametrize(
    ("fault", "recovery"),
    [
        ("auth_permission", says("Access was denied.")),
        ("rate_limit", calls(("wait", {"seconds": 60}))),
    ],
)
async def test_each_attempt_needs_its_own_recovery_also_if_stopped_and_extended_within_it(
    fault, recovery
):
    write_counter("tasks/a")
    flags = {"noise": 1, "faults": fault, "conditions": "tool-noise", **REFLEXION}
    first, second = ([adds(n)[0], recovery, *adds(n)] for n in (1, 3))
    replies = [*first, says("Note."), *second]
    ((whole, _),) = await evaluate(straight := Script(*replies), "whole", rounds=3, **flags)
    assert [whole.score(n) for n in (1, 2)] == [0, 100]
    assert whole.tallies[f"fault_{fault}"] == 2
    agent = Script(*replies[:6], Failure("endpoint", "gone"), *replies[6:])
    for rounds in 2, 3:
        ((result, _),) = await evaluate(agent, rounds=rounds, **flags)
    del agent.requests[6]
    assert agent.requests == straight.requests
    assert (result.rounds, result.tallies) == (whole.rounds, whole.tallies)


async def test_each_attempt_is_graded_again_from_its_record_under_its_own_faults():
    write_builtin("tasks", count=4)
    flags = {"noise": 0.7, "faults": "invalid_input,rate_limit", "conditions": "tool-noise"}
    played = await evaluate(RuleBasedTeacher("rule-based-hasty"), **flags, **REFLEXION)
    assert any(result.score(4) > result.score(1) for result, _ in played)
    for file in Path("run").rglob("result.json"):
        file.unlink()
    again = await evaluate(Script(), **flags, **REFLEXION)
    assert [result.rounds for result, _ in again] == [result.rounds for result, _ in played]


async def test_broken_checks_end_the_case_as_unverified():
    broken = IS_THREE.replace("return", "return 'yes' if after['total'] == 2 else")
    write_counter("tasks/a", broken)
    ((result, _),) = await evaluate(Script(*adds(1), *adds(2)), **RESTART)
    assert (len(result.rounds), result.selected_grade(4).status) == (2, "judge_error")


def test_the_report_pairs_the_arms_and_leaves_out_the_figures_of_single_episodes():
    write_counter("tasks/a")
    asyncio.run(evaluate(Script(*adds(1), says("Note."), *adds(3)), "one", rounds=2, **REFLEXION))
    asyncio.run(evaluate(Script(*adds(1), *adds(1)), "other", rounds=2, **RESTART))
    ours, _ = json.loads(redraft("report", "one", "other", "--json")[0])["results"]
    assert [point["score"] for point in ours["curve"]] == [0, 100]
    assert [gap["points"] for gap in ours["differences"] if gap["kind"] == "control"] == [100]
    assert [ours["tools"][key] for key in ("pass_k", "recovery", "by_fault")] == [{}, None, {}]
    assert any("the checks decided whether" in warning for warning in ours["warnings"])
    printed = redraft("report", "one", "other")[0]
    assert ("by round budget" in printed, "episodes  tasks" in printed) == (True, False)
    assert "blind" not in printed  # Tool tasks refuse that control.
    for run in ("one", "other"):
        assert "no training data" in redraft("synth", "dataset", run, status=2)[1]


@pytest.mark.parametrize("flags", [REFLEXION, RESTART, {"experience": "e"}])
def test_no_episode_to_learn_from_is_played_under_a_baseline(flags):
    write_counter("tasks/a")
    with pytest.raises(UsageError, match="are baselines for `eval`"):
        track_settings("tasks", flags, {}, "", is_evaluation=False)


def write_experience(*successes, trained_on=()):
    """Each success is an environment and a request."""
    experience = Experience(
        **{"model": "m", "analyzer": "m", "noise": "none", "rules": [Rule("Look first.", 2)]},
        successes=[Success(text, source, text, f"<{text}>") for source, text in successes],
        tasks=[TrainingTask(f.name, "counter", fingerprints(ToolFolder(f))) for f in trained_on],
    )
    write_json(path := Path("learned/experience.json"), experience)
    return path


def test_an_edited_experience_is_read_as_an_editor_saved_it_or_refused_with_a_remedy():
    path = write_experience()
    edited = path.read_text().replace("Look first.", "Regarde d'abord, 先看.")
    path.write_text(edited, encoding="utf-16", newline="\r\n")
    assert Advisor(path, 2).experience.rules == [Rule("Regarde d'abord, 先看.", 2)]
    path.write_text(edited.replace('"votes": 2', '"votes": 2,'), encoding="utf-8")
    with pytest.raises(UsageError, match=r"trailing comma.*repeat `redraft synth experience`"):
        Advisor(path, 2)


def test_examples_are_the_most_similar_and_come_from_other_environments_only_if_need_be():
    bank = [("bank", text) for text in ("Close account 7.", "Pay bill 7.", "Pay bill 12.")]
    others = [("shop", "Pay bill 123."), ("shop", "取消我的订单"), ("shop", "修改收货地址")]
    advisor = Advisor(write_experience(*bank, *others), 2)

    def advice(environment, request):
        return advisor.advice(environment, request, request)

    def shown(*task):
        return [line for line in advice(*task).splitlines() if line.startswith("<")]

    assert shown("bank", "pay  bill 12.") == ["<Pay bill 7.>", "<Close account 7.>"]
    assert shown("hotel", "请帮我取消订单")[0] == "<取消我的订单>"
    assert "other tools" in advice("hotel", "Pay.")
    assert "other tools" not in advice("bank", "Pay.")


async def test_examples_are_chosen_by_what_the_user_said_and_a_changed_experience_is_refused():
    write_counter("tasks/a", request="Count to 333.")
    write_experience(("bank", "Count to 333!"), ("bank", "Count to (I forget). You know what"))
    flags = {"experience": "learned", "experience_examples": 1, "user_noise": "vague"}
    agent = Script(*adds(3), DONE)
    ((result, _),) = await evaluate(agent, conditions="user-noise", **flags)
    system = agent.requests[0].messages[0].content
    assert ("- Look first." in system, "I forget" in system, "333" in system) == (True, True, False)
    assert result.tallies["experience_of_other_environments"] == 1
    write_experience()
    with pytest.raises(UsageError, match="the prompts"):
        await evaluate(agent, conditions="user-noise", **flags)


async def test_no_example_has_the_request_that_a_vague_user_keeps_back():
    write_counter("tasks/a", request="Count to 333.")
    write_experience(("counter", "Count to 333."), ("counter", "Start again."))
    agent = Script(*adds(3), DONE)
    await evaluate(agent, experience="learned", user_noise="vague", conditions="user-noise")
    system = agent.requests[0].messages[0].content
    assert ("Start again." in system, "333" in system) == (True, False)


@pytest.mark.parametrize(
    "disguise",
    [
        {"source": "renamed", "checks": f"# Mine.\n{IS_THREE}", "request": "count  to 3."},
        {"request": "Make it three."},
    ],
)
async def test_an_experience_of_an_evaluated_task_is_refused_under_any_name(disguise):
    write_counter("tasks/a")
    write_experience(trained_on=[write_counter("training/b", split="mining", **disguise)])
    with pytest.raises(UsageError, match="such as a, which it calls b"):
        await evaluate(Script(), experience="learned")


def test_an_experience_is_only_for_tool_tasks():
    write_task(Path("table"))
    flags = "--model", "rule-based", "--experience", write_experience()
    assert "is for tool tasks" in redraft("eval", "table", *flags, status=2)[1]
