"""The Python API, which every later release must keep."""

import asyncio
import inspect
import json
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import redraft
from research import finishing
from support import calling, completion, write_files
from support import redraft as command

EXAMPLE = Path(__file__).parents[2] / "examples" / "python" / "sequences.py"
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

    assert set(redraft.__all__) >= {"Failure", "UsageError", "orpo_loss"}
    assert all(getattr(redraft, name).__doc__ for name in redraft.__all__)
    for function in (redraft.evaluate, redraft.evaluate_async):
        assert arguments(function) == ["tasks", "save_path", "settings"]
    assert arguments(redraft.Task) == ["id", "brief", "data", "source"]
    assert arguments(redraft.Task.call) == ["self", "tool", "arguments", "workspace"]
    assert arguments(redraft.Task.feedback) == ["self", "candidate", "workspace"]
    assert arguments(redraft.Task.grade) == ["self", "candidate"]
    assert arguments(redraft.Tool)[:3] == ["name", "description", "parameters"]
    assert arguments(redraft.Feedback)[:4] == ["text", "rank", "stop", "error"]
    fields = ["status", "score", "metric", "value", "message", "details"]
    assert arguments(redraft.Verdict)[:6] == fields


def test_the_example_runs_and_its_run_is_like_any_other(endpoint, served):
    done = subprocess.run(
        [sys.executable, EXAMPLE, "m", endpoint.url], capture_output=True, text=True
    )
    assert done.stdout == "1 rounds: 8.3\n2 rounds: 100.0\n", done.stderr
    endpoint.bodies.clear()
    again = redraft.evaluate(TASKS, "runs/sequences", rounds=[1, 2], **served)
    assert not endpoint.bodies
    assert again == json.loads(command("report", "runs/sequences", "--json")[0])
    command("synth", "dataset", "runs/sequences", "--save-path", "dataset")
    assert "That term" not in Path("dataset/train.jsonl").read_text()
    assert '"name":"term"' in Path("dataset/train.jsonl").read_text()


async def test_both_forms_work_inside_a_running_loop(served):
    assert curve(redraft.evaluate(TASKS, "run", rounds=1, **served)) == [8.3]
    extended, blind = await asyncio.gather(
        redraft.evaluate_async(TASKS, "run", rounds=2, **served),
        redraft.evaluate_async(TASKS[:4], "blind", rounds=1, control="blind", **served),
    )
    assert (curve(extended), curve(blind)) == ([8.3, 100], [25])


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

        async def grade(self, candidate):
            if self.is_down and self.id == "line-2-0":
                raise redraft.Failure("judge", "it is down")
            return redraft.Verdict("ok", np.float32(50))

    tasks = [Flaky(1, 0), Flaky(2, 0)]
    with pytest.raises(redraft.Failure, match="1 did not finish"):
        redraft.evaluate(tasks, "run", rounds=1, **served)
    Flaky.is_down = False
    assert curve(redraft.evaluate(tasks, "run", rounds=1, **served)) == [50]


def test_changed_data_is_another_experiment(served):
    redraft.evaluate([task := Sequences(1, 0)], "run", rounds=1, **served)
    task.data = [2, 0]
    with pytest.raises(redraft.UsageError, match="the data of task Sequences/line-1-0 changed"):
        redraft.evaluate([task], "run", rounds=1, **served)


def changed(**attributes):
    task = Sequences(1, 0)
    vars(task).update(attributes)
    return [task]


def returning(value):
    async def method(*_):
        return value

    return method


@pytest.mark.parametrize(
    ("tasks", "settings", "told"),
    [
        ([], {}, "no tasks"),
        (["a task"], {}, "not a redraft.Task"),
        (TASKS[0], {}, "a list"),
        (TASKS[:1] * 2, {}, "2 tasks have the id"),
        (changed(id="../up"), {}, "cannot name a folder"),
        (changed(data=object()), {}, "must fit into JSON"),
        (changed(tools=[redraft.Tool("submit", "", {})]), {}, "is taken"),
        (changed(feedback=returning("Good.")), {}, "must return a Feedback"),
        (changed(feedback=returning(redraft.Feedback("", float("nan")))), {}, "finite"),
        (changed(feedback=lambda *_: redraft.Feedback("", 1)), {}, "async def"),
        (changed(grade=returning(redraft.Verdict("ok", 101))), {}, "from 0 to 100"),
        (changed(grade=returning(redraft.Verdict("judge_error", 0))), {}, "raise redraft.Failure"),
        (TASKS, {"round": 2}, "Did you mean 'rounds'"),
        (TASKS, {"noise": 0.2}, "for built-in tracks"),
    ],
)
def test_a_mistake_is_named(served, tasks, settings, told):
    with pytest.raises(redraft.UsageError, match=told):
        redraft.evaluate(tasks, "run", **served, **settings)
