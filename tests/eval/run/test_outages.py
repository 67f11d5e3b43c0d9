"""What a failing, uncounted or exchanged endpoint may do to scores and bills."""

import json
from pathlib import Path

import pytest

from coding import times, write_problem
from in_process import redraft
from own_questions import judged_by, last_result, number, questions, right, verdict
from support import completion

PRICES = "--input-price", 100_000, "--output-price", 100_000
"""At which a mock's reply costs 1."""
ZEROS = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


def recorded(run="run"):
    return "".join(path.read_text() for path in Path(run).rglob("events.jsonl"))


def test_a_late_failure_leaves_the_budgets_that_were_finished(endpoint):
    write_problem("problem")
    programs = [completion(f"```cpp\n{times(factor)}```") for factor in (1.6, 3.2, 4)]
    command = "eval", "problem", "--actions", "reply", "--rounds", "1,2,3", "--model", "m"
    command += "--base-url", endpoint.url, "--save-path", "run", "--json"
    endpoint.play(completion(), *programs[:2], (400, {"error": {"message": "No."}}))
    result = last_result(*command, status=1)
    assert [(p["score"], p["failed"]) for p in result["curve"]] == [(40, 0), (80, 0), (0, 1)]
    rows = Path("run/cases.csv").read_text().splitlines()[1:]
    assert [",failed," in row for row in rows] == [False, False, True]
    assert last_result("regrade", "run", "--json", status=1)["curve"] == result["curve"]
    endpoint.play(completion(), programs[2])
    assert [p["score"] for p in last_result(*command)["curve"]] == [40, 80, 100]


def test_an_outage_is_no_difference(endpoint):
    endpoint.respond = lambda body: right()
    redraft(*questions(endpoint, 20, "a"))
    endpoint.respond = lambda body: (503, {}) if number(body) >= 8 else right()
    redraft(*questions(endpoint, 20, "b"), status=1)
    for runs, points in ("ab", -60), ("ba", 60):
        result = last_result("report", *runs, "--json")
        (gap,) = result["differences"]
        assert (gap["points"], gap["failed"], gap["is_clear"]) == (points, 12, False)
        assert any("depends on how" in warning for warning in result["warnings"])
    assert "no clear difference" in redraft("report", "a", "b")[0]


@pytest.mark.parametrize("first", [0, 1])
def test_a_count_of_no_tokens_is_refused_under_a_cap_and_is_no_cost(endpoint, first):
    endpoint.respond = lambda body: right(usage=ZEROS) if number(body) >= first else right()
    capped = questions(endpoint, 4, "run", *PRICES, "--spending-cap", 2)
    assert "no token usage" in redraft(*capped, status=2)[1]
    assert len(endpoint.bodies) == 2 + first
    (point,) = last_result(*questions(endpoint, 4, "run", *PRICES))["curve"]
    assert (point["score"], point["tokens"], point["cost"]) == (100, None, None)


def test_a_regrade_keeps_the_runs_cap_until_it_is_raised(endpoint, web):
    endpoint.respond, web.respond = lambda body: right(), lambda body: verdict()
    redraft(*questions(endpoint, 3, "run", *PRICES, *judged_by(web, 100_000), "--spending-cap", 7))

    def verdicts():
        return sum(number(body) >= 0 for body in web.bodies)

    for _ in range(2):
        assert "7.00 of 7.00 spent" in redraft("regrade", "run", status=1)[1]
        assert verdicts() == 4
    assert last_result("regrade", "run", "--spending-cap", 9, "--json")["cases"] == 3
    assert "9.00 of 9.00 spent" in redraft("regrade", "run", status=1)[1]
    assert (verdicts(), last_result("report", "run", "--json")["cases"]) == (6, 3)
    free = "--roles.judge.input-price", 0, "--roles.judge.output-price", 0
    redraft("regrade", "run", "--judge-model", "local", *free)


def test_a_folder_of_runs_shares_its_cap_and_none_is_regraded_twice(endpoint, web):
    endpoint.respond, web.respond = lambda body: right(), lambda body: verdict()
    for run in "ab":
        paid = *PRICES, *judged_by(web, 100_000), "--spending-cap", 11
        redraft(*questions(endpoint, 2, f"both/{run}", *paid))
    assert "11.00 of 11.00" in redraft("regrade", "both", "--judge-model", "k", status=1)[1]
    redraft("regrade", "both", "--judge-model", "k", "--spending-cap", 12)
    assert sum(number(body) >= 0 for body in web.bodies if body["model"] == "k") == 4


def test_a_datasets_reviewer_stops_at_its_cap_and_resumes(endpoint, web):
    endpoint.respond, web.respond = lambda body: right(), lambda body: completion('{"changes": []}')
    redraft(*questions(endpoint, 12))
    command = "synth", "dataset", "run", "--reviewer.model", "r", "--reviewer.base-url", web.url
    assert "--reviewer.input-price" in redraft(*command, "--spending-cap", 1, status=2)[1]
    command += "--reviewer.input-price", 100_000, "--reviewer.output-price", 100_000, "--json"
    assert "higher --spending-cap" in redraft(*command, "--spending-cap", 1, status=1)[1]
    asked = len(web.bodies)
    redraft(*command, "--spending-cap", 1, status=1)
    assert len(web.bodies) == asked < 13
    assert json.loads(redraft(*command, "--spending-cap", 12)[0])["reviews"] == {"read": 12}
    assert sum(number(body) >= 0 for body in web.bodies) == 12


def listing(**facts):
    return lambda path: (200, {"data": [{"id": "m", **facts}]})


@pytest.mark.parametrize("role", ["agent", "judge"])
def test_another_model_at_the_address_stops_the_run_and_its_resume(endpoint, web, role):
    endpoint.respond, web.respond = lambda body: right(), lambda body: verdict()
    server, reply = (endpoint, right) if role == "agent" else (web, verdict)
    command = questions(endpoint, 4, "run", *judged_by(web))
    server.respond = lambda body: reply(model="other" if number(body) >= 2 else "m-2026")
    assert f"{role}.model was 'm-2026', now 'other'" in redraft(*command, status=2)[1]
    server.respond, asked = lambda body: reply(model="other"), len(server.bodies)
    assert f"{role}.model was 'm-2026', now 'other'" in redraft(*command, status=2)[1]
    assert {number(body) for body in server.bodies[asked:]} == {-1}
    assert '"other"' not in recorded()
    server.respond = lambda body: reply(model="m-2026")
    result = last_result(*command)
    assert (result["score"], result["warnings"]) == (100, [])
    assert result["provenance"]["served"] == {role: {"model": "m-2026"}}


@pytest.mark.parametrize(
    ("old", "alike", "new", "named"),
    [
        ({"root": "/a"}, {}, {"root": "/b"}, "root was '/a', now '/b'"),
        ({"meta": {"size": 1}}, {"meta": {"size": 1, "n_ctx": 9}}, {"meta": {"size": 2}}, "'2'"),
        (
            {"root": "/tmp/a", "redraft": {"weights": "w"}},
            {"root": "/tmp/b", "redraft": {"weights": "w"}},
            {"root": "/c"},
            "root was '/tmp/b', now '/c'",
        ),
    ],
)
def test_other_weights_under_one_name_refuse_the_resume(endpoint, old, alike, new, named):
    endpoint.respond = lambda body: right()
    for count, facts in enumerate([old, alike], 1):
        endpoint.get = listing(**facts)
        redraft(*questions(endpoint, 3, "run", "--n", count))
    endpoint.get = listing(**new)
    assert named in redraft(*questions(endpoint, 3), status=2)[1]


def test_weights_that_change_under_a_run_stop_it(endpoint, monkeypatch):
    def respond(body):
        endpoint.get = listing(root="/b" if number(body) >= 1 else "/a")
        return right()

    monkeypatch.setattr("redraft_core.models.identity.TRUSTED_SECONDS", 0)
    endpoint.respond = respond
    assert "root was '/a', now '/b'" in redraft(*questions(endpoint, 3), status=2)[1]
    assert recorded().count('"event":"replied"') == 1


def test_a_regrade_takes_on_a_judge_that_changed_under_its_name(endpoint, web):
    endpoint.respond = lambda body: right()
    web.respond = lambda body: verdict(model="j1") if number(body) < 1 else completion("Hm.")
    redraft(*questions(endpoint, 2, "run", *judged_by(web)), status=1)
    web.respond, asked = lambda body: verdict(model="j2"), len(web.bodies)
    result = last_result("regrade", "run", "--json")
    assert [number(body) for body in web.bodies[asked:]] == [-1, 0, 1]
    assert result["provenance"]["served"] == {"judge": {"model": "j2"}}


def test_a_control_by_other_weights_is_not_compared(endpoint):
    endpoint.respond = lambda body: right(model="one")
    redraft(*questions(endpoint, 1, "a"))
    endpoint.respond = lambda body: right(model="two")
    redraft(*questions(endpoint, 1, "b", "--control", "restart"))
    result = last_result("report", "b", "a", "--json")
    assert result["differences"] == []
    assert "is 'one' here and 'two' there" in result["warnings"][0]


def test_a_datasets_reviewer_stays_one_model(endpoint, web):
    def reviewing(model):
        return lambda body: (200, completion('{"changes": []}')[1] | {"model": model})

    endpoint.respond, web.respond = lambda body: right(), reviewing("r1")
    redraft(*questions(endpoint, 12))
    command = "synth", "dataset", "run", "--reviewer.model", "r", "--reviewer.base-url", web.url
    command += "--reviewer.input-price", 100_000, "--reviewer.output-price", 100_000
    redraft(*command, "--spending-cap", 1, status=1)
    web.respond = reviewing("r2")
    assert "reviewer.model was 'r1', now 'r2'" in redraft(*command, status=2)[1]
