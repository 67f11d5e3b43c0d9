"""What a release left unfinished resumes. Mend the code or migrate; never edit a sample."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from filelock import FileLock

from faults import is_check
from formats.resuming import copy_here, model_calls, outcome, request_key, run
from support import completion
from tool_tasks import rule_based_reply
from training import logged

FAMILIES = "tables", "tables-in-full", "problem", "scripted", "competition", "tools", "research"
FAMILIES += "bfcl", "tau2", "python"
SYNTHESIS = "tasks", "authoring", "dataset", "skills"
UNORDERED = {"spending_cap"}
"""No stored checksum holds these keys, and their place in the output is free."""


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    with tarfile.open(Path(__file__).with_name("1-unfinished.tar.xz")) as sample:
        sample.extractall(home := tmp_path_factory.mktemp("unfinished"), filter="data")
    return home, json.loads((home / "expected.json").read_text())


@pytest.fixture
def restore(unpacked, endpoint, web):
    """Puts a folder of the sample here, and returns what is expected of it."""
    home, expected = unpacked

    def restore(name):
        copy_here(home / name, endpoint.url, former_url=web.url)
        return expected[name]

    yield restore
    assert not web.bodies, "An address that may change on a resume was taken from the stored run."


def contents(*patterns):
    return {path: path.read_bytes() for pattern in patterns for path in Path().glob(pattern)}


def records():
    return contents("**/events.jsonl")


def stamps():
    """Of a recipe's finished stages. The mark of a stage that has only begun is empty."""
    return {path: text for path, text in contents("**/.done/*", "**/.settings").items() if text}


def assert_extended(before):
    for path, content in before.items():
        assert path.read_bytes().startswith(content), path


def assert_holds(now, then, place):
    """Keys may be added. The others keep their values and their order."""
    if isinstance(then, dict):
        ordered = [key for key in then if key not in UNORDERED]
        assert [key for key in now if key in ordered] == ordered, place
        for key in then:
            assert_holds(now[key], then[key], f"{place}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for number, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{place}.{number}")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), place


def replaying(replies):
    def respond(body):
        if is_check(body):
            return completion()
        reply = replies.get(request_key(body))
        return (200, reply) if reply else (404, "The release made no such call on this resume.")

    return respond


def test_dry_runs_keep_their_keys_in_order_and_their_values(restore, endpoint):
    for command, then in restore("dry-runs")["printed"].items():
        if command == "run arex2-27b":  # It has changed, and the changelog gives these keys.
            command += " --set train_tasks.collections=null --set train_tasks.variants=24"
            command += " --set eval_tasks=null"
            command += " --set rollouts.compact_at=24576 --set train.max_length=49152"
            command += " --set slurm.save_minutes=20"
        if command.startswith("train orpo"):  # It is now left to the plan.
            command += " --set generation_share=0.4"
        if command in ("run agent-reflex-8b", "run reflex"):
            command += " --set orpo.generation_share=0.4"
            command += " --set train_tasks.hold_out=null --set train_tasks.envscaler=null"
            command += " --set orpo.reward=score"
            for tasks in ("train_tasks", "eval_tasks"):
                command += f" --set {tasks}.environments=billing,rooms,warehouse"
        assert_holds(json.loads(run(f"{command} --dry-run", endpoint.url)[0]), then, command)


@pytest.mark.parametrize("name", [*FAMILIES, "regrade", *SYNTHESIS])
def test_a_killed_command_resumes_and_extends_with_the_calls_and_results_of_its_release(
    name, restore, endpoint
):
    """A task's checksums are among the results, and each call is compared whole."""
    expected, stamped = restore(name), stamps()
    for step in expected["steps"]:
        before, endpoint.respond = records(), replaying(step["replies"])
        endpoint.bodies.clear()
        _, said = run(step["command"], endpoint.url, step["status"])
        if expected["folder"] and "--save-path" not in step["command"]:
            assert f"Resuming {expected['folder']}." in said
        assert sorted(map(request_key, model_calls(endpoint.bodies))) == step["calls"]
        assert_extended(before)
        now = outcome()
        assert now.keys() == step["outcome"].keys()
        for path, then in step["outcome"].items():
            assert_holds(now[path], then, path)
    assert stamps().items() >= stamped.items()


@pytest.mark.parametrize("name", ["resft", "recipe"])
def test_recoveries_that_were_begun_are_refused_for_their_prompts_and_sampled_anew(
    name, restore, endpoint
):
    """The policy's own episodes are kept, with the faults that they met."""
    *earlier, last = restore(name)["steps"]
    for step in earlier:
        run(step["command"], endpoint.url)
    said = run(last["command"], endpoint.url, status=2)[1]
    assert "corrected the prompts of ReSFT's strategies" in said
    assert not model_calls(endpoint.bodies)
    for folder in re.search("Move (.*) elsewhere", said)[1].split(", "):
        shutil.rmtree(folder)
    before = records()
    endpoint.respond = lambda body: rule_based_reply(body, "rule-based-hasty")
    run(last["command"], endpoint.url)
    assert records().items() > before.items()
    (rows,) = Path().glob("**/train.jsonl")
    assert '"self-reflection"' in rows.read_text()
    assert '"wait"' not in rows.read_text()


def test_a_pending_regrade_leaves_the_earlier_grading_standing(restore, endpoint):
    restore("regrade")
    (result,) = json.loads(run("report run --json", endpoint.url)[0])["results"]
    assert result["provenance"]["roles"]["judge"]["model"] == "judge"
    assert "regrade is pending" in str(result["warnings"])


def test_each_finished_stage_of_a_recipe_is_accepted_and_none_is_redone(restore, endpoint):
    folder = restore("trained-recipe")["folder"]
    kept = "**/events.jsonl", "**/.done/*", "**/.settings", "**/*.safetensors", "**/train.jsonl"
    before = contents(*kept)
    stages = "tasks", "rollouts", "mining", "resft", "dataset", "train", "orpo"
    assert {path.name for path in Path(folder, ".done").iterdir()} == {*stages}
    for stage in reversed(stages):  # The last one needs the stamps of all the others.
        run(f"run recipe.yaml --save-path {folder} --stage {stage}", endpoint.url)
        assert contents(*kept) == before, stage
    assert not model_calls(endpoint.bodies)


@pytest.mark.parametrize("name", ["trained-recipe", "sft", "orpo", "checkpoints"])
def test_a_command_that_needs_pytorch_finds_its_folder(name, restore, endpoint):
    """The folder's lock stops the command before it loads a model."""
    expected = restore(name)
    with FileLock(Path(expected["folder"], ".lock")):
        _, said = run(expected["command"], endpoint.url, status=2)
    assert f"Resuming {expected['folder']}." in said
    assert "Another command is working" in said


@pytest.mark.parametrize("name", ["sft", "orpo"])
def test_a_training_differs_from_its_job_only_in_the_setting_that_is_changed(
    name, restore, endpoint
):
    expected = restore(name)
    command = f"{expected['command']} --save-path {expected['folder']} --set seed=77"
    _, said = run(command, endpoint.url, status=2)
    assert "seed was 0, now 77" in said
    assert said.count(" was ") == 1, said


def test_a_checkpoint_keeps_its_name_and_its_finished_run(restore, endpoint):
    expected, before = restore("checkpoints"), records()
    shutil.move("tuned", "moved")
    command = expected["command"].replace("tuned base", "moved")
    run(f"{command} --save-path {expected['folder']}", endpoint.url)
    index = json.loads(Path(expected["folder"], "checkpoints.json").read_text())
    assert index["models"]["tuned"]["checkpoint"] == str(Path("moved").resolve())
    assert records() == before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sft", "orpo"])
def test_a_training_resumes_from_its_saved_step(name, restore, endpoint):
    expected, before = restore(name), records()
    folder = Path(expected["folder"])
    *_, saved = sorted(folder.glob("steps/checkpoint-*"))
    history = json.loads((saved / "trainer_state.json").read_text())["log_history"]
    _, said = run(f"{expected['command']} --save-path {folder}", endpoint.url)
    assert f"Resuming from {saved.name}" in said
    losses = logged(folder, "loss")
    assert losses[: len(history)] == [entry["loss"] for entry in history]
    assert len(losses) == json.loads((folder / "job.json").read_text())["steps"] > len(history)
    assert_extended(before)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "models"),
    [("checkpoints", {"base", "tuned"}), ("trained-recipe", {"base", "tuned", "reinforced"})],
)
def test_served_models_finish_their_evaluation(name, models, restore, endpoint):
    expected, before = restore(name), records()
    endpoint.respond = lambda body: completion("correct: no")
    results = json.loads(run(f"{expected['command']} --json", endpoint.url)[0])["results"]
    assert {result["model"] for result in results} == models
    assert not any(result["failed"] or result["unfinished"] for result in results)
    assert {body["model"] for body in model_calls(endpoint.bodies)} <= {"judge"}
    assert_extended(before)
