"""`iterations`. Every model is a scripted stand-in, that hands in its own score."""

import json
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from in_process import redraft
from redraft.recipes.recipe import Recipe
from redraft_core.base.errors import UsageError
from redraft_core.base.files import write_json
from redraft_core.settings.presets import load_preset, merge
from redraft_core.store.checkpoint import INFO, CheckpointInfo, read_info
from redraft_core.store.weights import fingerprint
from running import stand_in_server
from support import MockEndpoint, calling, write_files
from tool_tasks import read_lines

SCORES = {"teacher": 80, "base": 20, "tuned": 85, "iteration-1": 95, "iteration-2": 90}
SPEC = "format: 1\ncandidate: n\nscore: sh private/score.sh\nmetric: n\nworst: 0\nbest: 100\n"
SCORER = "grep -xE '[0-9]{2}' output/n || echo 'invalid: no number'"


def answer(body):
    return calling(
        ("write_file", {"path": "n", "content": str(SCORES[body["model"]])}), ("submit", {})
    )


@pytest.fixture
def served(monkeypatch):
    """The requests to all checkpoints."""
    bodies = []

    @asynccontextmanager
    async def serve(model, settings, log):
        with MockEndpoint() as server:
            server.respond = lambda body: bodies.append(body) or answer(body)
            yield stand_in_server(server.url)

    monkeypatch.setattr("redraft_serving.source.serve", serve)
    return bodies


@pytest.fixture
def no_training(monkeypatch):
    """A stand-in for the training, whose weights are its rows."""

    def train(_, data, folder):
        write_files(folder, {"config.json": "{}"})
        rows = np.fromfile(data.dataset / "train.jsonl", np.uint8)
        save_file({"rows": rows}, folder / "model.safetensors")
        facts = {"base_model": "b", "base_weights": "b", "weights": fingerprint(folder)}
        empty = {"template_kwargs": {}, "sampling": {}, "training": {}, "trained_on": ()}
        write_json(folder / INFO, CheckpointInfo(stand_in="untrained", **facts, **empty))

    monkeypatch.setattr("redraft.recipes.pipeline.Pipeline._train", train)
    monkeypatch.setattr("redraft.recipes.pipeline.check_recipe", lambda *_: None)


@pytest.fixture
def run(endpoint, served):
    endpoint.respond = answer
    for place in ("training/a", "training/b", "stopping/c", "held-out/d"):
        files = {"task.yaml": f"{SPEC}source: {place[-1]}", "private/score.sh": SCORER}
        write_files(Path(place), files | {"description.md": f"Task {place[-1]}."})
    recipe = {
        "train_tasks": {"path": "training"},
        "eval_tasks": {"path": "held-out"},
        "rollouts": {"model": "teacher", "base_url": endpoint.url, "rounds": 1, "top_p": 0.5},
        "train": {"base_model": "random-qwen3.8", "max_length": 4096},
        "serve": {"engine": "vllm", "server_gpu_ids": [], "vllm_program": "true"},
        "eval": {"rounds": 1, "temperature": 0.3, "controls": []},
        "iterations": 3,
    }

    def run(*words, status=0, **changes):
        Path("mine.yaml").write_text(json.dumps(merge(recipe, changes)))
        out, run.said = redraft(
            "run", "mine.yaml", "--save-path", "out", "--json", *words, status=status
        )
        return json.loads(out or "null")

    return run


def scores_in(dataset):
    calls = (row["messages"][-1]["tool_calls"] for row in read_lines(f"{dataset}/train.jsonl"))
    return [int(json.loads(call["function"]["arguments"])["content"]) for call, _ in calls]


def asked(bodies):
    """Without the checks of the endpoint."""
    tasks = ((body["model"], str(body).partition("Task ")[2][:1]) for body in bodies)
    return [(model, task) for model, task in tasks if task]


def test_iterations_go_on_until_the_validation_source_no_longer_gains(run, served, no_training):
    first = run("--until", "improve", iterations=1)
    assert (first["chosen"], len(first["iterations"])) == (1, 2)
    result = run("--until", "improve")
    steps = result["iterations"]
    assert [step["score"] for step in steps] == [85, 95, 90]
    assert [step["gain"] for step in steps[1:]] == [10, -5]
    assert (result["chosen"], result["stand_in"]) == (1, "untrained")

    card = json.loads(Path("out/dataset/dataset.json").read_text())
    (trained,), (kept,) = card["training_sources"], card["validation_sources"]
    # The second command repeats nothing, and the student never rolls out on what stops it.
    assert asked(served) == [
        *(("tuned", kept), ("tuned", trained), ("iteration-1", kept)),
        *(("iteration-1", trained), ("iteration-2", kept)),
    ]
    assert {(body["temperature"], body.get("top_p")) for body in served} == {(0.3, None)}
    # The cap is twice the teacher's one row, so its own makes way.
    assert scores_in("out/iterations/1/dataset") == [85, 80]
    assert scores_in("out/iterations/2/dataset") == [95, 85]
    assert run("--until", "improve", eval={"rounds": 2}) == result
    assert len(asked(served)) == 5


def test_an_iteration_that_adds_no_row_is_not_trained(run, served, no_training, monkeypatch):
    monkeypatch.setitem(SCORES, "tuned", 30)
    own = {"stopping_tasks": {"path": "stopping"}, "dataset": {"validation_share": 0}}
    result = run("--until", "improve", iterations_without_gain=2, **own)
    assert [(s["from_student"], s["weights"]) for s in result["iterations"][1:]] == [(0, None)] * 2
    assert result["chosen"] == 0
    assert sorted(asked(served)) == [("tuned", task) for task in "aabbc"]
    shutil.copytree("stopping", "other")
    run("--until", "improve", status=2, **own | {"stopping_tasks": {"path": "other"}})
    assert "stopping_tasks or the model has changed" in run.said


def test_without_stopping_tasks_every_iteration_runs(run, no_training):
    result = run("--until", "improve", iterations=2, dataset={"validation_share": 0})
    assert (result["chosen"], result["iterations"][2]["score"]) == (2, None)


@pytest.mark.parametrize("place", ["training", "held-out"])
def test_stopping_tasks_have_sources_of_their_own(run, place):
    run(status=2, stopping_tasks={"path": place})
    assert "stopping_tasks share" in run.said


ONE_FOLDER = {
    "eval_tasks": {"path": "training"},
    "rollouts": {"n": 2},
    "eval": {"start_index": 2},
}


def test_the_evaluations_part_of_the_training_folder_stops_nothing(run, served, no_training):
    shutil.copytree("held-out/d", "training/d")
    run("--until", "improve", **ONE_FOLDER, iterations=1)
    assert {task for _, task in asked(served)} == {"a", "b"}


def test_the_student_may_not_choose_the_evaluations_tasks(run):
    shutil.copytree("held-out/d", "training/d")
    run(status=2, **ONE_FOLDER, student={"n": 3})
    assert "tasks share d," in run.said


def test_the_split_that_stops_tool_tasks_may_not_be_evaluated_on():
    changes = "--set=iterations=1", "--set=eval.split=selection", "--set=train_tasks.hold_out=null"
    changes += ("--set=eval_tasks.environments=billing",)
    _, said = redraft("run", "reflex", *changes, "--stage=checks", status=2)
    assert "The iterations stop by billing/selection" in said


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        ("synth", {}, "start from the checkpoint of train"),
        ("tiny", {"slurm": {"nodes": 2}}, "train on one node"),
        ("tiny", {"student": {"model": "other"}}, "'model' cannot be set"),
        ("tiny", {"student": {"sedes": 2}}, "student: .*seeds"),
    ],
)
def test_what_cannot_iterate_is_refused(recipe, changes, message):
    with pytest.raises(UsageError, match=message):
        Recipe.parse(merge(load_preset("recipes", recipe), {"iterations": 1, **changes}))


@pytest.mark.slow
def test_each_iteration_is_trained_from_the_base_and_reported_on_other_tasks(run):
    results = run(iterations=2, eval={"controls": "restart", "rounds": 2})["results"]
    scores = {result["label"]: result["score"] for result in results}
    expected = {model: score for model, score in SCORES.items() if model != "teacher"}
    expected |= {f"{model}, restart": expected[model] for model in ("tuned", "iteration-1")}
    assert scores == expected
    assert {source for result in results for source in result["provenance"]["sources"]} == {"d"}
    assert "Chosen: iteration-1, in out/iterations/1/checkpoint." in run.said
    first, last = (read_info(Path(home, "checkpoint")) for home in ("out", "out/iterations/2"))
    assert (last.base_weights, last.trained_on) == (first.base_weights, first.trained_on)
    assert last.weights != first.weights
