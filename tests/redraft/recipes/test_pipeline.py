"""The `tiny` recipe: the real pipeline, stopped once in each long stage."""

import json
import shutil
import signal
import subprocess
from itertools import takewhile
from pathlib import Path

import pytest

from redraft_core.store.record import replay
from support import descendants, is_alive, redraft, start, wait_for

pytestmark = pytest.mark.slow
STOPS = (
    ("rollouts/cases/*/*/*/result.json", signal.SIGKILL),
    ("checkpoint/steps/checkpoint-*", signal.SIGKILL),
    ("eval/tuned/cases/*/*/*/events.jsonl", signal.SIGKILL),
    ("eval/tuned-restart/cases/*/*/*/result.json", signal.SIGINT),
)


def records(folder):
    whole_lines = {p: p.read_bytes().rpartition(b"\n")[0] for p in folder.rglob("events.jsonl")}
    return whole_lines, {path: path.stat().st_mtime_ns for path in folder.rglob("result.json")}


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    home = tmp_path_factory.mktemp("pipeline")
    snapshots, logs = [], []
    for sign, stop in STOPS:
        process = start("run", "tiny", "--json", cwd=home, stdout=subprocess.DEVNULL)
        wait_for(lambda: any(home.glob(f"runs/*/{sign}")) or process.poll() is not None)  # noqa: B023
        assert process.poll() is None, process.communicate()[1]
        family = descendants(process)
        process.send_signal(stop)
        logs.append(process.communicate()[1])
        wait_for(lambda: not any(map(is_alive, family)), seconds=30)  # noqa: B023
        snapshots.append(records(home))
    out, log = redraft("run", "tiny", "--json", cwd=home)
    (folder,) = home.glob("runs/2*")
    return {
        "folder": folder,
        "report": json.loads(out),
        "snapshots": snapshots,
        "logs": [*logs, log],
    }


def test_it_reports_both_models_and_both_controls(pipeline):
    results = pipeline["report"]["results"]
    arms = [(result["model"], result["control"]) for result in results]
    assert arms == [("base", None), ("tuned", None), ("tuned", "restart"), ("tuned", "blind")]
    for result in results:
        assert (result["cases"], result["failed"], len(result["curve"])) == (2, 0, 2)
        assert result["curve"][1]["tokens"] > result["curve"][0]["tokens"] > 0
        assert "random" in result["stand_in"]
    assert "rule-based" in results[1]["stand_in"]
    assert (pipeline["folder"] / "report.html").exists()
    again = json.loads(redraft("report", pipeline["folder"], "--json")[0])["results"]
    assert sorted(r["curve"][1]["tokens"] for r in again) == sorted(
        r["curve"][1]["tokens"] for r in results
    )


def test_reasoning_and_tool_calls_travel_from_the_teacher_to_the_served_student(pipeline):
    folder = pipeline["folder"]
    config = json.loads((folder / "checkpoint/config.json").read_text())
    assert config["architectures"] == ["Qwen3_5ForCausalLM"]
    assert "reasoning_effort" in (folder / "checkpoint/chat_template.jinja").read_text()

    def submissions(run):
        states = [replay(case)[0] for case in folder.glob(f"{run}/cases/*/*/*")]
        replies = [call.reply.message for state in states for _, call in state.calls]
        return [m for m in replies if m.reasoning and [c.name for c in m.tool_calls] == ["submit"]]

    assert len(submissions("rollouts")) == 20
    assert submissions("eval/tuned*")
    assert not submissions("eval/base")


def test_no_finished_work_was_done_again(pipeline):
    events, results = records(pipeline["folder"])
    for events_then, results_then in pipeline["snapshots"]:
        assert all(events[path].startswith(then) for path, then in events_then.items())
        assert results.items() >= results_then.items()
    assert "Resuming from checkpoint-" in pipeline["logs"][2]
    assert not any("training steps" in log or "Traceback" in log for log in pipeline["logs"][3:])
    _, log = redraft("run", "tiny", "--save-path", pipeline["folder"])
    assert "Starting the server" not in log
    assert records(pipeline["folder"]) == (events, results)


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ("train.epochs=1", "epochs was"),
        ("rollouts.rounds=3", "fewer rollouts"),
        ("train_tasks.variants=6", "new since the dataset"),
        ("eval_tasks.tables=fair", "no longer in the recipe"),
    ],
)
def test_a_changed_recipe_is_refused_and_changes_nothing(pipeline, change, told):
    folder = pipeline["folder"]

    def state():
        """A stage that refused stays marked as begun, since it may have refused part way."""
        files = sorted(path for path in folder.rglob("[!.]*") if path.suffix != ".begun")
        return files, (folder / "recipe.json").read_text(), records(folder)

    before = state()
    assert told in redraft("run", "tiny", "--set", change, "--save-path", folder, status=2)[1]
    assert state() == before
    assert "training steps" not in redraft("run", "tiny", "--save-path", folder)[1]
    assert state() == before
    assert not any(folder.glob(".done/*.begun"))


def test_a_retrained_checkpoint_does_not_inherit_the_old_scores(pipeline):
    shutil.copytree(pipeline["folder"], "copy", ignore=shutil.ignore_patterns("checkpoint"))
    _, log = redraft("run", "tiny", "--set", "train.epochs=1", "--save-path", "copy", status=2)
    assert "weights changed" in log


def test_eval_serves_an_untuned_base_as_the_recipe_does(pipeline):
    folder = pipeline["folder"]
    flags = "--n", 1, "--rounds", 1, "--max-calls", 1, "--max-output-tokens", 20
    checkpoints = "--checkpoint", "random-qwen3.8", folder / "checkpoint"
    out, _ = redraft("eval", folder / "tasks/held-out", *checkpoints, *flags, "--json")

    def origins(results):
        return {(result["provenance"]["weights"], result["stand_in"]) for result in results}

    assert origins(json.loads(out)["results"]) == origins(pipeline["report"]["results"])


def test_the_checkpoint_is_served_and_evaluated_by_hand(pipeline):
    server = start("serve", pipeline["folder"] / "checkpoint", "--port", 0, "--json")
    try:
        ready = json.loads("".join(takewhile("}\n".__ne__, server.stdout)) + "}")
        family = descendants(server)
        redraft(
            *(
                "eval",
                pipeline["folder"] / "tasks/held-out",
                "--n",
                1,
                "--rounds",
                1,
                "--max-calls",
                1,
            ),
            *(
                "--model",
                ready["model"],
                "--base-url",
                ready["base_url"],
                "--max-output-tokens",
                20,
            ),
            *("--save-path", "run"),
        )
    finally:
        server.send_signal(signal.SIGINT)
    assert server.wait() == 0
    wait_for(lambda: not any(map(is_alive, family)), seconds=30)
    (result,) = json.loads(Path("run/report.json").read_text())["results"]
    tuned = pipeline["report"]["results"][1]
    assert (result["model"], result["stand_in"]) == ("checkpoint", tuned["stand_in"])
    assert result["provenance"]["weights"] == tuned["provenance"]["weights"]
