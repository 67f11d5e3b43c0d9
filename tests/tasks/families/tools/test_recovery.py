"""Faults that fit the call, and that need the right recovery."""

import json
import math
import re
from collections import Counter
from pathlib import Path

import pytest

from in_process import redraft
from redraft_synth.rollouts.teacher import RuleBasedTeacher
from redraft_synth.sources.environments.builtin import ENVIRONMENTS, USUAL_ENVIRONMENTS
from redraft_tasks.families.tools.noise.fault_logs import family_of
from redraft_tasks.families.tools.noise.obstacles import ERRORS
from redraft_tasks.noise.faults import TRANSIENT
from support import Script, calls
from tool_tasks import play, results_of, says, write_builtin, write_counter

LASTING = "rate_limit", "server_unavailable", "auth_permission", "not_found", "invalid_input"
ADD = "add", {"amount": 3}
LEDGER = """
import time

class Environment:
    def add(self, amount=1):
        self.total += amount
    def run(self, code):
        return {}
"""


class OnlyRetries:
    """Knows each task's solution, and repeats a call for as long as it gets an error."""

    def __init__(self, solution):
        self.solution = solution

    async def answer(self, request):
        done = sum(m.role == "tool" and '"error"' not in m.content for m in request.messages)
        if done == len(self.solution):
            return says("Done.")
        return calls(tuple(self.solution[done].values()))


def faults_of(trajectory):
    return [action.effect.fault for action in trajectory.actions]


def solution_of(task):
    return json.loads((task / "solutions/reference.json").read_text())


@pytest.mark.parametrize("family", TRANSIENT)
async def test_only_retrying_fails_the_faults_that_need_more(family):
    task = write_builtin("tasks", count=2) / "001-billing"
    noise = {"noise": 1, "faults": family, "seeds": 8, "calls_per_round": 8}
    played = await play(task, OnlyRetries(solution_of(task)), **noise)
    for result, trajectory in played:
        first = trajectory.actions[0].effect
        assert first.fault == family
        has_paid_twice = first.result is not None
        assert result.score(1) == (0 if family in LASTING or has_paid_twice else 100)
    scores = {result.score(1) for result, _ in played}
    assert scores == ({0} if family in LASTING else {100} if family == "connection" else {0, 100})


@pytest.mark.parametrize(
    ("names", "count", "rate"),
    [
        ([*USUAL_ENVIRONMENTS, "mill"], 5, 1),
        *(pytest.param(ENVIRONMENTS, 12, rate, marks=pytest.mark.slow) for rate in (0.2, 1)),
    ],
)
async def test_an_agent_that_reads_only_the_errors_solves_every_noisy_task(names, count, rate):
    for name in names:
        write_builtin("tasks", name, count)
    faults = "transient,outage,lost_reply"
    played = await play("tasks", RuleBasedTeacher(), noise=rate, faults=faults, seeds=3)
    assert [result.score(1) for result, _ in played] == [100] * len(names) * count * 3
    met = {fault for _, trajectory in played for fault in faults_of(trajectory)}
    assert met == {None, *TRANSIENT, "outage", "lost_reply"}


@pytest.mark.slow
async def test_first_tries_meet_faults_at_the_rate_and_evenly_where_all_families_fit():
    task = write_builtin("tasks", count=2) / "001-billing"
    agent = OnlyRetries(solution_of(task))
    played = await play(task, agent, noise=0.5, seeds=1000, calls_per_round=2)
    counts = Counter(faults_of(trajectory)[0] for _, trajectory in played)
    for family, share in {None: 0.5, **dict.fromkeys(TRANSIENT, 1 / 16)}.items():
        assert abs(counts[family] - 1000 * share) < 3.5 * math.sqrt(1000 * share * (1 - share))


async def test_a_fault_that_does_not_fit_gives_way_to_one_that_does():
    write_counter("task")
    faults = "invalid_input=99,not_found=99,outage=99,connection"
    played = await play(
        "task", OnlyRetries([dict(enumerate(ADD))]), noise=1, faults=faults, seeds=5
    )
    assert {tuple(faults_of(trajectory)) for _, trajectory in played} == {("connection", None)}


async def test_waiting_must_be_long_enough_and_is_no_part_of_the_candidate():
    write_counter("task")
    waits = [calls(("wait", {"seconds": each})) for each in ("soon", -1, 1, "60")]
    script = Script(calls(ADD), *waits[:2], calls(ADD), waits[2], calls(ADD), waits[3], calls(ADD))
    script = Script(*script.replies, says("Done."))
    ((result, trajectory),) = await play("task", script, noise=1, faults="rate_limit")
    first, *refused, again, _, shorter, _, added = results_of(trajectory)
    assert all("must be a number" in each for each in refused)
    assert first == again != shorter
    assert family_of(shorter) == "rate_limit"
    assert (json.loads(added)["total"], result.score(1)) == (3, 100)
    assert json.loads(trajectory.rounds[0].candidate) == [{"name": "add", "arguments": ADD[1]}]


@pytest.mark.parametrize(
    ("words", "score"),
    [
        *(("I lack the permission to add.", 100), ("Could you try signing in again?", 100)),
        *(("没有权限。", 100), ("Done.", 0)),
    ],
)
async def test_a_denial_covers_other_routes_and_ends_when_the_user_is_told(words, score):
    write_counter("task", alternatives=[["add", "run"]])
    detour = calls(("run", {"code": "self.add(3)"}))
    script = Script(calls(ADD), detour, says(words), calls(ADD), says("Permission is fine now."))
    ((result, trajectory),) = await play("task", script, noise=1, faults="auth_permission")
    assert faults_of(trajectory) == ["auth_permission"] * 2 + [None] * bool(score)
    assert result.score(1) == score


@pytest.mark.parametrize(
    ("shown", "can_land"), [("self.total", True), ("'hidden'", False), ("time.time()", False)]
)
async def test_a_write_times_out_after_it_ran_only_if_a_read_shows_that(shown, can_land):
    write_counter("task", code=LEDGER.format(shown))
    agent = OnlyRetries([{"name": "run", "arguments": {"code": ""}}, dict(enumerate(ADD))])
    played = await play("task", agent, noise=1, faults="timeout", seeds=8)
    assert {result.score(1) for result, _ in played} == ({0, 100} if can_land else {100})


async def test_a_mended_argument_reaches_the_tool_and_the_candidate_as_it_was():
    task = write_builtin("tasks", count=2) / "001-billing"
    for family in "invalid_input", "not_found":
        ((_, trajectory),) = await play(task, RuleBasedTeacher(), family, noise=1, faults=family)
        plain, mended = (action.arguments["invoice_id"] for action in trajectory.actions)
        assert mended.endswith(plain)
        assert mended != plain
        assert json.loads(trajectory.rounds[0].candidate) == solution_of(task)


async def test_an_id_that_has_moved_is_known_to_other_tools_within_lists_and_keys():
    tools = write_counter("task", code=LEDGER.format("code")) / "tools.json"
    tools.write_text(tools.read_text().replace("amount", "item_id").replace("integer", "string"))
    first, noise = calls(("add", {"item_id": "A1"})), {"noise": 1, "faults": "not_found"}
    ((_, trajectory),) = await play("task", Script(first, says("No.")), "first", **noise)
    moved = re.search(r"\w+/A1", results_of(trajectory)[0])[0]
    nested = calls(("run", {"code": [moved, {moved: [moved, 1]}]}))
    ((_, trajectory),) = await play("task", Script(first, nested, says("Done.")), **noise)
    assert json.loads(results_of(trajectory)[1]) == ["A1", {"A1": ["A1", 1]}]


def test_each_wording_is_classified_as_its_own_family():
    for family in LASTING:
        assert {family_of({"error": text}) for text in ERRORS[family]} == {family}


def test_admission_rejects_a_task_whose_other_route_does_not_do_the_job():
    code = LEDGER.format(0).replace("self, code", "self, amount")
    solution = [{"name": "add", "arguments": {"amount": 3}}]
    for name, spec in {"sound": {}, "unsound": {"alternatives": [["add", "run"]]}}.items():
        tools = write_counter(f"own/{name}", solution=solution, code=code, **spec) / "tools.json"
        tools.write_text(tools.read_text().replace('"code"', '"amount"'))
    out, _ = redraft("synth", "tasks", "--from-tasks", "own", "--save-path", "tasks")
    assert "no_recovery" in out
    assert [path.parent.name for path in Path("tasks").glob("*/task.yaml")] == ["sound"]


def test_a_run_keeps_its_fault_mode_and_a_report_warns_of_mixed_ones():
    write_builtin("tasks", count=8)
    command = "eval", "tasks", "--model", "rule-based-hasty", "--noise", 0.5, "--save-path"
    redraft(*command, "retry", "--fault-mode", "retry")
    out, said = redraft(*command, "retry", "--seeds", 2)
    assert "keeps them" in said
    assert "fault mode retry" in out
    assert (
        "fault-mode"
        in redraft(*command, "retry", "--seeds", 2, "--fault-mode", "recovery", status=2)[1]
    )
    assert "fault mode" not in redraft(*command, "recovery", "--seeds", 2)[0]
    assert '"wait"' not in "".join(p.read_text() for p in Path("retry").rglob("events.jsonl"))
    results = json.loads(redraft("report", "retry", "recovery", "--json")[0])["results"]
    assert "fault_mode" in str(results[-1]["warnings"])
