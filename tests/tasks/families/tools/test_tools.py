import json
from pathlib import Path

import pytest

from backends import in_every_backend
from redraft_core.base.errors import Failure, UsageError
from redraft_core.models.settings import RULE_BASED_POLICIES
from redraft_synth.rollouts.teacher import RuleBasedTeacher
from redraft_synth.sources.environments.builtin import USUAL_ENVIRONMENTS
from redraft_tasks.folders.resources import TaskResources, try_candidate
from redraft_tasks.settings import RunSettings
from support import Script, calls
from tool_tasks import IS_THREE, play, results_of, says, write_builtin, write_counter

ADD = calls(("add", {"amount": 1}))


def run(code):
    return calls(("run", {"code": code}))


@in_every_backend
async def test_a_plain_reply_ends_the_episode_and_the_verdict_never_reaches_the_agent(backend):
    seen = []
    for name, goal in (("met", 3), ("missed", 4)):
        write_counter(f"{name}/task", IS_THREE.replace("3", str(goal)))
        agent = Script(ADD, calls(("add", {}), ("add", {"amount": 1})), says("Done."))
        ((result, trajectory),) = await play(name, agent, f"run-{name}", backend=backend, rounds=5)
        assert (result.score(1), result.replies_malformed) == (100 * (goal == 3), 0)
        assert [tool.name for tool in agent.requests[0].tools] == ["add", "run"]
        seen.append(trajectory.messages)
    assert seen[0] == seen[1]


@pytest.mark.parametrize("name", [*USUAL_ENVIRONMENTS, "bakery"])
async def test_on_every_builtin_task_doing_nothing_scores_0_and_a_policy_100(name):
    write_builtin("tasks", name)
    idle = await play("tasks", Script(*[says("Done.")] * 60), "idle")
    assert {(r.score(1), r.rounds[0].grade.status, r.rounds[0].grade.value) for r, _ in idle} == {
        (0, "ok", 0)
    }
    solved = await play("tasks", RuleBasedTeacher(), "solved")
    assert [result.score(1) for result, _ in solved] == [100] * 60


@pytest.mark.slow
async def test_the_policies_differ_in_skill_under_noise():
    write_builtin("tasks", count=20)
    noise = {"noise": 0.4, "faults": "transient,lost_reply=8", "seeds": 3}
    careful, hasty, timid = [
        sum(result.score(1) for result, _ in await play("tasks", RuleBasedTeacher(n), n, **noise))
        for n in RULE_BASED_POLICIES
    ]
    assert careful > hasty > timid > 0


async def test_a_check_that_held_from_the_start_earns_nothing():
    guard = "def check_log(before, after):\n    return len(after['log']) < 3\n"
    half = "def check_some(before, after):\n    return after['total'] > 0\n"
    write_counter("task", IS_THREE + guard + half)
    write_counter("vacuous", guard)
    async with TaskResources(RunSettings()) as resources:

        async def grade(folder, *amounts):
            made = json.dumps([{"name": "add", "arguments": {"amount": n}} for n in amounts])
            verdict = (await try_candidate(await resources.task(Path(folder)), made, Path()))[1]
            return verdict.status, verdict.score, verdict.value

        assert await grade("task") == ("ok", 0, 0)
        assert await grade("task", 1) == ("ok", 0, 0.5)
        assert await grade("task", 1, 2) == ("ok", 100, 1)
        assert await grade("task", 1, 1, 1) == ("ok", 0, 0)
        assert await grade("vacuous") == ("judge_error", 0, None)
        task = await resources.task(Path("task"))
        for candidate in (
            '[{"name": "hidden"}]',
            "{}",
            "[1]",
            '[{"name": "add", "args": {}}]',
            "x",
        ):
            assert (await try_candidate(task, candidate, Path()))[1] is None


@pytest.mark.parametrize(
    ("more", "status", "said"),
    [
        ("from ipaddress import ip_address as check_ip\ndef checksum(x): ...", "ok", None),
        ("def check_it(after): ...", "judge_error", "check_it must take two states"),
        ("def check_it(a, b): return b['total'] and totl", "judge_error", "raises NameError"),
        ("def check_it(a, b): return b['total']", "judge_error", "returns 3, and not True"),
        ("def check_it(a, b): return b['totl'] > 0", "ok", "KeyError"),
    ],
)
async def test_a_faulty_check_does_not_pass_for_a_failure_of_the_agent(more, status, said):
    write_counter("task", IS_THREE + more)
    ((result, _),) = await play("task", Script(calls(("add", {"amount": 3})), says("Done.")))
    grade = result.rounds[0].grade
    assert grade.status == status
    assert said in str([grade.message, grade.details]) if said else grade.score == 100


async def test_a_reminder_after_an_empty_reply_is_not_the_users_answer():
    write_counter("task", request="Count to 3, for Ada.")
    agent = Script(says(""), says("Pardon?"), says("Done."))
    await play("task", agent, user_noise="vague")
    assert agent.requests[-1].messages[-1].content.endswith("Count to 3, for Ada.")


@pytest.mark.parametrize(
    ("mode", "faults"), [("retry", "timeout,lost_reply"), ("recovery", "timeout,rate_limit")]
)
async def test_restored_state_equals_the_originals_at_every_turn(mode, faults):
    """The tool draws ids, numbers and times, and each resumption is in new processes."""
    write_counter("task")
    waits = [calls(("wait", {"seconds": 40}))] * (mode == "recovery")
    replies = [*[ADD, ADD, *waits] * 5, says("Done.")]
    noise = {"noise": 0.6, "faults": faults, "fault_mode": mode}
    ((whole, original),) = await play("task", Script(*replies), "whole", **noise)
    assert {action.effect.fault for action in original.actions} == {None, *faults.split(",")}
    for reply in replies:
        agent = Script(reply, Failure("endpoint", "gone"))
        ((result, resumed),) = await play("task", agent, "broken", **noise)
    assert (resumed.messages, resumed.actions) == (original.messages, original.actions)
    assert result.rounds[0].grade.details["state"] == whole.rounds[0].grade.details["state"]


async def test_code_that_does_not_repeat_fails_the_case_and_is_not_scored():
    write_counter("task")
    agent = Script(run("open('/dev/urandom', 'rb').read(16).hex()"), ADD)
    ((result, _),) = await play("task", agent)
    assert result.status == "failed"
    assert "cannot be restored" in result.ending


async def test_what_a_call_breaks_is_an_observation_and_leaves_no_trace(tmp_path):
    (secret := tmp_path / "secret.txt").write_text("hidden")
    write_counter("task", limits={"seconds": 2, "memory_mib": 256})
    bad = ["os._exit(1)", "sum(iter(int, 1))", "len(bytearray(2**30))", f"open('{secret}').read()"]
    files = "[os.path.exists('left'), open('left', 'w').write('x')]"
    agent = Script(
        *(calls(("add", {"amonut": 1})), calls(("hidden", {})), *map(run, bad), run(files)),
        *(calls(("add", {"amount": 3})), says("Done.")),
    )
    ((result, trajectory),) = await play("task", agent)
    wanted = "TypeError", "no such tool", "crashed", "timed out", "MemoryError", "FileNotFound"
    for said, part in zip(
        results_of(trajectory), (*wanted, "[false, 1]", '"total": 3'), strict=True
    ):
        assert part in said
    assert result.score(1) == 100


async def test_an_episode_that_runs_out_of_calls_is_graded_as_it_stands():
    write_counter("task")
    ((result, _),) = await play("task", Script(ADD, ADD, ADD), calls_per_round=3)
    assert result.score(1) == 100


@pytest.mark.parametrize("kind", ["vague", "contradictory", "digressive"])
async def test_a_rule_based_user_muddles_the_request_and_then_states_it(kind):
    write_counter("task", request="Count to 3, for Ada.")
    agent = Script(says("Pardon?"), says("Done."))
    ((result, trajectory),) = await play("task", agent, user_noise=kind)
    first, second = [m.content for m in agent.requests[-1].messages if m.role == "user"]
    figures = len(set(filter(str.isdigit, first)))
    assert figures == {"vague": 0, "digressive": 1, "contradictory": 2}[kind]
    assert first != "Count to 3, for Ada."
    assert second.endswith("Count to 3, for Ada.")
    assert (result.tallies[f"user_{kind}"], len(trajectory.calls)) == (1, 2)


async def test_a_model_user_can_correct_the_agent_and_sees_no_tool_or_check():
    write_counter("task")
    user = Script(says("Count a bit."), says(""), says("No, to 3."), says("Thanks. [[DONE]]"))
    agent = Script(ADD, says("I counted to 1."), calls(("add", {"amount": 2})), says("Now 3."))
    flags = {"user_noise": "vague", "roles": {"user": user}}
    endpoint = {"user": {"model": "u", "base_url": "http://127.0.0.1:9/v1"}}
    ((result, _),) = await play("task", agent, endpoints=endpoint, **flags)
    assert result.ending.startswith("user: ")
    ((result, _),) = await play("task", agent, endpoints=endpoint, **flags)
    assert result.score(1) == 100
    said = [m.content for m in agent.requests[-1].messages if m.role == "user"]
    assert said == ["Count a bit.", "No, to 3."]
    shown = user.requests[-1].messages[0].content
    assert "I counted to 1." in shown
    assert "total" not in shown


async def test_a_published_library_is_found_by_id_or_class_name():
    write_counter("tasks/a")
    write_counter("tasks/b", source="other", class_name="Environment", request="Count.")
    line = {"env_name": "x", "environment_description": "", "tools": [], "bad_patterns": ["b"]}
    lines = [line | {"env_id": "counter", "skills": ["先查询", "Then add."]}]
    lines += [line | {"env_id": "env_7", "env_name": "Environment", "skills": ["By name."]}]
    Path("lib.jsonl").write_text("\n".join(map(json.dumps, lines)))
    played = await play("tasks", Script(says("No."), says("No.")), skills="lib.jsonl")
    first, second = (trajectory.messages[0].content for _, trajectory in played)
    assert first.endswith("- 先查询\n- Then add.")
    assert second.endswith("- By name.")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"control": "blind"}, "neither --control blind"),
        ({"actions": "reply"}, "nor --actions reply"),
        ({"faults": "hard"}, "need a rate"),
        ({"noise": 0.1, "faults": "timout"}, "Did you mean 'timeout'"),
        ({"noise": 0.1, "faults": "timeout=-1"}, "from 0 up"),
        ({"noise": 0.1, "faults": "all=0"}, "above 0"),
        ({"conditions": "both", "noise": 0.1}, "both needs --user-noise"),
        ({"conditions": "both,tool-noise,user-noise"}, "both needs --noise and --user-noise"),
        ({"split": "mining"}, "No task in tasks is in the split"),
        ({"skills": "tasks/a/tools.json"}, "not a line of a skill library"),
    ],
)
async def test_settings_that_cannot_work_are_refused(flags, message):
    write_counter("tasks/a")
    with pytest.raises(UsageError, match=message):
        await play("tasks", Script(), **flags)


async def test_a_long_return_is_read_to_its_end_across_a_resume_and_its_call_runs_once():
    write_counter("task")
    long = run("self.add(1) and 0 or ''.join(f'{n:09},' for n in range(4500))")
    agent = Script(long, long, Failure("endpoint", "gone"), long, long, ADD, says("Done."))
    for _ in "ab":
        ((result, trajectory),) = await play("task", agent)
    *pages, anew, _ = results_of(trajectory)
    assert "".join(page.partition("\n[")[0] for page in pages) == "".join(
        f"{n:09}," for n in range(4500)
    )
    assert "[25000 more characters. To read on, repeat this call" in pages[0]
    assert (anew, result.score(1)) == (pages[0], 100)
