"""The Python API, which every later release must keep."""

import asyncio
import gc
import inspect
import json
import os
import runpy
import subprocess
import sys
import threading
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

import redraft
from research import finishing
from support import ROOT, calling, completion, write_files
from support import redraft as command
from tool_tasks import write_builtin

EXAMPLE = ROOT / "examples" / "python" / "sequences.py"
_example = runpy.run_path(str(EXAMPLE))
Sequences, TASKS = _example["Sequences"], _example["TASKS"]


def solver(body):
    """Guesses `1 0` first, and then works it out from two terms."""
    shown = [m["content"] for m in body["messages"] if m["role"] == "tool"]
    if not shown:
        return calling(("submit", {"candidate": "1 0"}))
    if len(shown) == 1:
        return calling(("term", {"n": 1}), ("term", {"n": "2"}))
    first, second = map(int, shown[1:3])
    return calling(("submit", {"candidate": f"{second - first} {2 * first - second}"}))


@pytest.fixture
def served(endpoint):
    endpoint.respond = solver
    return {"model": "m", "base_url": endpoint.url}


def curve(report):
    return [round(point["score"], 1) for point in report["results"][0]["curve"]]


def test_the_names_and_their_arguments_stay():
    def arguments(thing):
        return list(inspect.signature(thing).parameters)

    assert all(getattr(redraft, name).__doc__ for name in redraft.__all__)
    kept = {
        "evaluate": "tasks save_path settings",
        "evaluate_async": "tasks save_path settings",
        "Task": "id brief data source",
        "Task.call": "self tool arguments attempt",
        "Task.feedback": "self candidate attempt",
        "Task.grade": "self candidate attempt",
        "Tool": "name description parameters",
        "Feedback": "text rank stop",
        "Verdict": "score metric value message details",
        "Failure": "party detail",
        "orpo_loss": "logp old_logp ref_logp skill_logp rewards mask has_skill",
    }
    assert set(redraft.__all__) == {name.split(".")[0] for name in kept} | {"Attempt", "UsageError"}
    for name, names in kept.items():
        assert " ".join(arguments(attrgetter(name)(redraft))).startswith(names)


def test_the_example_runs_and_its_run_is_like_any_other(endpoint, served):
    done = subprocess.run(
        [sys.executable, EXAMPLE, "m", endpoint.url], capture_output=True, text=True
    )
    assert done.stdout == "After round 1: 8.3\nAfter round 2: 100.0\n", done.stderr
    endpoint.bodies.clear()
    again = redraft.evaluate(TASKS, "runs/sequences", rounds=[1, 2], **served)
    assert not endpoint.bodies
    assert again == json.loads(command("report", "runs/sequences", "--json")[0])
    command("synth", "dataset", "runs/sequences", "--save-path", "dataset")
    assert "That term" not in Path("dataset/train.jsonl").read_text()
    assert '"name":"term"' in Path("dataset/train.jsonl").read_text()


async def test_both_forms_work_inside_a_running_loop(served):
    assert curve(redraft.evaluate(TASKS, "run", rounds=1, **served)) == [8.3]
    thresholds = gc.get_threshold()
    extended, blind = await asyncio.gather(
        redraft.evaluate_async(TASKS, "run", rounds=2, **served),
        redraft.evaluate_async(TASKS[:4], "blind", rounds=1, control="blind", **served),
    )
    assert (curve(extended), curve(blind)) == ([8.3, 100], [25])
    assert gc.get_threshold() == thresholds


async def test_a_cancelled_run_lets_go_of_its_folder_and_resumes(endpoint, served):
    asked = threading.Event()
    endpoint.respond = lambda body: completion() if len(body["messages"]) == 1 else asked.set()
    work = asyncio.create_task(redraft.evaluate_async(TASKS, "run", rounds=2, **served))
    await asyncio.to_thread(asked.wait)
    work.cancel()
    with pytest.raises(asyncio.CancelledError):
        await work
    endpoint.respond = solver
    assert curve(await redraft.evaluate_async(TASKS, "run", rounds=2, **served)) == [8.3, 100]


async def test_a_built_in_track_is_run_by_name(endpoint):
    write_files(
        Path(), {"q.jsonl": '{"question": "Which?", "answer": "heron"}', "c/a.md": "Birds."}
    )
    endpoint.play(completion(), finishing("Heron", 99))
    settings = {"model": "m", "base_url": endpoint.url, "data_path": "q.jsonl", "corpus": "c"}
    assert redraft.evaluate("questions", Path("run"), **settings)["results"][0]["score"] == 100


def test_a_failure_fails_its_case_alone_and_is_retried(served):
    class Flaky(Sequences):
        is_down = True

        async def grade(self, candidate, attempt):
            if self.is_down and self.id == "line-2-0":
                raise redraft.Failure("judge", "it is down")
            return redraft.Verdict(np.float32(50))

    tasks = [Flaky(1, 0), Flaky(2, 0)]
    with pytest.raises(redraft.Failure, match=r"1 did not finish.* judge: it is down"):
        redraft.evaluate(tasks, "run", rounds=1, **served)
    Flaky.is_down = False
    assert curve(redraft.evaluate(tasks, "run", rounds=1, **served)) == [50]


def test_changed_data_is_another_experiment(served):
    redraft.evaluate([task := Sequences(1, 0)], "run", rounds=1, **served)
    task.data = [2, 0]
    with pytest.raises(redraft.UsageError, match="the data of task Sequences/line-1-0 changed"):
        redraft.evaluate([task], "run", rounds=1, **served)


NOTE = {
    "text": {"type": ["string", "null"]},
    "page": {"type": "integer", "maximum": 9, "default": 1},
}


class Notebook(Sequences):
    track, tools_can_repeat = "notes", False
    tools = (redraft.Tool("note", "Take a note.", {"properties": NOTE, "required": ["text"]}),)

    async def call(self, tool, arguments, attempt):
        if arguments["text"] == "crash":
            raise ConnectionError
        (attempt.workspace / "note").write_text(text := json.dumps([attempt.seed, arguments]))
        return text


def noting(endpoint, *notes):
    taken = calling(*(("note", each) for each in notes))
    endpoint.play(completion(), taken, calling(("submit", {"candidate": "1 0"})))


def test_arguments_fit_the_schema_and_are_otherwise_as_written(endpoint, served):
    fit = {"text": " ", "page": "2", "more": [1]}, {"text": None}, {"text": "", "page": 3}
    noting(endpoint, *fit, {"text": "a", "page": 10}, {"page": 1})
    redraft.evaluate([Notebook(1, 0)], "run", rounds=1, **served)
    *shown, too_high, lacking = (m["content"] for m in endpoint.bodies[-1]["messages"][3:])
    given = fit[0] | {"page": 2}, fit[1] | {"page": 1}, fit[2]
    assert list(map(json.loads, shown)) == [[0, each] for each in given]
    assert "arguments.page must be smaller than or equal to 9" in too_high
    assert "['text']" in lacking
    assert Path("run/cases/notes/line-1-0/seed-0/workspace/note").read_text() == shown[-1]


def test_a_result_that_the_agent_never_got_is_reported(endpoint, served):
    noting(endpoint, {"text": "crash"})
    with pytest.raises(ConnectionError):
        redraft.evaluate([Notebook(1, 0)], "run", rounds=1, **served)
    endpoint.play(completion(), calling(("submit", {"candidate": "1 0"})))
    (result,) = redraft.evaluate([Notebook(1, 0)], "run", rounds=1, **served)["results"]
    assert "stopping the run cost the agent the results of 1 tool call" in result["warnings"]


def test_tasks_are_chosen_across_families_and_a_new_source_is_recorded(served):
    tasks = [*TASKS[:2], Notebook(9, 0), Notebook(9, 1)]
    for source in ("one", "another"):
        tasks[2].source = source
        report = redraft.evaluate(tasks, "run", rounds=1, tasks=["line-1-0", "line-9-0"], **served)
    assert [(r["track"], r["cases"]) for r in report["results"]] == [("Sequences", 1), ("notes", 1)]
    (change,) = json.loads(Path("run/run.json").read_text())["changes"]
    assert change["what"] == ["the source of 1 task changed, such as line-9-0"]


def test_neither_dotenv_nor_other_tracks_variables_reach_the_run(served, monkeypatch):
    Path(".env").write_text("REDRAFT_TEMPERATURE=0.2")
    monkeypatch.setenv("REDRAFT_NOISE", "0.5")
    monkeypatch.setenv("REDRAFT_TOP_P", "0.9")
    redraft.evaluate(TASKS[:1], "run", rounds=1, **served)
    used = json.loads(Path("run/run.json").read_text())["settings"]
    assert (used["temperature"], bool(used["noise"]), used["top_p"]) == (None, False, 0.9)
    assert "REDRAFT_TEMPERATURE" not in os.environ


def test_only_the_named_track_of_a_shared_folder_is_returned():
    for name in "ab":
        write_builtin(name, count=1)
    command("eval", "a", "b", "--model", "rule-based", "--split", "all", "--save-path", "two")
    report = redraft.evaluate("b", "two", model="rule-based", split="all")
    assert [result["track"] for result in report["results"]] == ["b"]


def changed(**attributes):
    task = Sequences(1, 0)
    vars(task).update(attributes)
    return [task]


def returning(value):
    async def method(*_):
        return value

    return method


async def peeking(candidate, attempt):
    return attempt.workspace


@pytest.mark.parametrize(
    ("tasks", "settings", "told"),
    [
        ([], {}, "no tasks"),
        ([7], {}, "not a redraft.Task"),
        (["runs/a", "runs/b"], {}, "one track or folder"),
        (TASKS[0], {}, "a list"),
        (TASKS[:1] * 2, {}, "2 tasks have the id"),
        (changed(id="../up"), {}, "cannot name a folder"),
        (changed(data=object()), {}, "must fit into JSON"),
        (changed(tools=[redraft.Tool("submit", "", {})]), {}, "is taken"),
        (changed(feedback=returning("Good.")), {}, "must return a Feedback"),
        (changed(feedback=returning(redraft.Feedback("", float("nan")))), {}, "finite"),
        (changed(feedback=lambda *_: redraft.Feedback("", 1)), {}, "async def"),
        (changed(grade=returning(redraft.Verdict(101))), {}, "from 0 to 100"),
        (changed(grade=peeking), {}, "`grade` has no workspace"),
        (changed(tools=[redraft.Tool("t", "", {"type": "word"})]), {}, "a JSON schema"),
        (changed(track="a/b"), {}, "cannot name a folder"),
        (TASKS, {"actions": "reply"}, "would not offer"),
        (TASKS, {"tasks": ["line-9"]}, "no task 'line-9'"),
        (TASKS, {"roles": {"judge": {"model": "j"}}}, "roles.judge is for built-in"),
        (TASKS, {"roles": {"sumariser": {}}}, "Did you mean 'summariser'"),
        (TASKS, {"round": 2}, "Did you mean 'rounds'"),
        (TASKS, {"noise": 0.2}, "for built-in tracks"),
    ],
)
def test_a_mistake_is_named(served, tasks, settings, told):
    with pytest.raises(redraft.UsageError, match=told):
        redraft.evaluate(tasks, "run", **served, **settings)
