import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from in_process import redraft
from redraft_eval.analysis.arms import read_arms
from redraft_eval.analysis.summary import report_of
from support import Script, calls, completion
from tool_tasks import play, rule_based_reply, says, write_builtin, write_counter


async def test_pass_k_and_recovery_follow_their_definitions():
    write_counter("tasks/a")
    write_counter("tasks/b", request="Count on.")
    solving, idle = [calls(("add", {"amount": 3})), says("Done.")], [says("No.")]
    trying = [calls(("add", {"amount": 1})), says("Done.")]
    agent = Script(*solving * 3, *trying, *solving, *idle * 3)
    noise = {"noise": 1, "faults": "lost_reply", "fault_mode": "retry"}  # It hits every call.
    await play("tasks", agent, seeds=4, concurrency=1, **noise)
    (result,) = report_of(read_arms([Path("run")])).results
    found = SimpleNamespace(**result.own.figures["tools"])
    assert [rate.success for rate in found.pass_k.values()] == pytest.approx([50, 25, 12.5, 0])
    assert found.pass_k[1].interval == result.interval
    assert (found.recovery.success, found.recovery.episodes) == ((75 + 100) / 2, 5)
    assert (found.by_fault, found.faults) == ({"lost_reply": found.recovery}, 5)


def test_one_evaluation_reports_clean_tool_noise_and_user_noise(endpoint):
    def respond(body):
        if body["model"] == "agent":
            return rule_based_reply(body, "rule-based-timid")
        prompt = body["messages"][0]["content"]
        wish = prompt.split("\n\n")[1] if "\n\n" in prompt else "OK"
        return completion(["Help me.", wish, "[[DONE]]"][prompt.count("[you]")])

    write_builtin("tasks", count=40)
    endpoint.respond = respond
    flags = "--model", "agent", "--base-url", endpoint.url, "--roles.user.model", "person"
    noise = "--noise", 0.6, "--user-noise", "vague", "--seeds", 2
    out, _ = redraft("eval", "tasks", *flags, *noise, "--save-path", "run")
    clean, tools, users = results = json.loads(redraft("report", "run", "--json")[0])["results"]
    assert [r["track"] for r in results] == ["tasks", "tasks+tool-noise", "tasks+user-noise"]
    assert (clean["score"], clean["cases"], clean["tools"]["recovery"]) == (100, 20, None)
    # It gives up at any error, and so passes only where its last call took effect all the same.
    assert (tools["tools"]["recovery"]["success"], users["score"]) == (pytest.approx(300 / 18), 100)
    assert tools["differences"][0]["points"] == tools["score"] - 100 < 0
    assert (users["tools"]["user"], [*users["tools"]["by_user"]]) == ("person", ["vague"])
    for shown in (out, *(Path("run", name).read_text() for name in ("report.html", "report.md"))):
        assert all(
            part in shown for part in ("pass^2", "recovery", "fault: timeout", "user: vague")
        )
    assert (
        json.loads(redraft("regrade", "run", "--json")[0])["results"][1]["score"] == tools["score"]
    )
    redraft("export", "run", "--format", "atif", "--save-path", "atif")
    assert len(list(Path("atif").rglob("*.json"))) >= 60
