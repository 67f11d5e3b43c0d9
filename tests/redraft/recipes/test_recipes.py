"""`arex2-27b` at a tiny size, pilots, and `eval --checkpoint`.

The teacher, the judge, the search engine and the model server are scripted stand-ins, and the rest
is real. test_pipeline.py has the real server.
"""

import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import pytest

from coding import predictions, times, write_competition, write_problem
from redraft.cli import app
from redraft.recipes.preflight import OBSERVATION_TOKENS, check_contexts_fit, check_recipe
from redraft.recipes.recipe import Recipe
from redraft.settings.environment import resolve
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import write_json
from redraft_core.runner.run import _run
from redraft_core.settings.presets import load_preset, merge
from redraft_core.store.checkpoint import INFO, CheckpointInfo
from redraft_core.store.weights import fingerprint
from redraft_tasks.families.competitions.lite import LITE
from redraft_train.plan.estimate import make_plan
from redraft_train.plan.hardware import described
from redraft_train.ranks.launch import Ranks
from research import GOLD, QUESTION, finishing
from running import stand_in_server
from support import BASELINE, MockEndpoint, calling, completion, write_files, write_task

RESEARCH = "browsecomp", "hle", "gaia", "deepsearchqa"
NO_VLLM = "--serve.engine", "vllm", "--serve.vllm-program", "true"


@pytest.fixture
def redraft(capsys):
    """The command line in this process, so that the server can be replaced."""

    def run(*words):
        app([*map(str, words), "--json"], exit_on_error=False)
        out, run.said = capsys.readouterr()
        return json.loads(out)

    return run


def acting(body):
    """Only a model named `tuned` gets things right."""
    tools, is_good = str(body.get("tools")), body["model"] == "tuned"
    if "validation_score" in tools:
        file = {"path": "submission.csv", "content": predictions(0 if is_good else 9)}
        return calling(("write_file", file), ("submit", {"validation_score": 1}))
    if "write_file" in tools:
        file = {"path": "solution.cpp", "content": times(4 if is_good else 1)}
        return calling(("write_file", file), ("submit", {}))
    if "visit" in tools:
        return finishing(GOLD if is_good else "swan", 99)
    return calling(("submit", {"code": BASELINE}), reasoning="A linear model will do.")


def judging(body):
    if "q" in body:
        return 200, {"organic": []}
    is_right = "swan" not in str(body)
    if "Excessive Answers" in str(body):
        verdict = {"Correctness Details": {"a": is_right}, "Excessive Answers": []}
        return completion(json.dumps(verdict))
    return completion(f"correct: {'yes' if is_right else 'no'}")


@pytest.fixture
def servers(monkeypatch):
    started = []

    @asynccontextmanager
    async def serve(model, settings, log):
        assert not any(earlier.is_up for earlier in started)
        with MockEndpoint() as server:
            server.respond, server.model, server.is_up = acting, model, True
            server.settings = settings
            started.append(server)
            try:
                running = stand_in_server(server.url)
                server.process = running.process
                yield running
            finally:
                server.is_up = False

    monkeypatch.setattr("redraft_serving.source.serve", serve)
    return started


def write_questions(name, count=1):
    rows = (json.dumps({"question": f"{QUESTION} {n}", "answer": GOLD}) for n in range(count))
    Path(name).write_text("\n".join(rows))


@pytest.fixture
def recipe(endpoint, web, mlebench, monkeypatch):
    """Writes `arex2-27b` with small data and a tiny model, and any further changes."""
    endpoint.respond, web.respond = acting, judging
    monkeypatch.setenv("SERPER_API_KEY", "search-key")
    monkeypatch.setenv("SERPER_API_URL", web.address)
    write_problem("data/frontier-cs/algorithmic/problems/1")
    write_competition("data/mle-lite", LITE[0])
    write_questions("q.jsonl", 3)
    for name in "abcd":
        write_files(write_task(Path("mine", name)), {"prepared/public/description.md": name * 9})
    prices = {"input_price": 1e6, "output_price": 2e6}
    own_server = {"server_gpu_ids": [], "context_length": 4000}
    small = {
        "extends": "arex2-27b",
        "train_tasks": {"tables": "iris", "variants": 1, "repeats": 2, "also": "mine"}
        | {"collections": []},
        "eval_tasks": None,
        "rollouts": {"model": "teacher", "base_url": endpoint.url, "rounds": 1, **prices}
        | {"compact_at": 0},
        "dataset": {"min_score": 0, "strong_share": 0, "validation_share": 0},
        "train": {"base_model": "random-qwen3.8", "max_length": 4096, "batch_size": 4, "epochs": 1}
        | {"zero_stage": 0, "offload_optimizer": False},
        "serve": {"server_gpu_ids": [], "vllm_program": "true"},
        "eval": {"rounds": 1, "roles": {"judge": {"model": "judge", "base_url": web.url}}},
        "tracks": {name: {"data_path": "q.jsonl", "max_output_tokens": 99} for name in RESEARCH}
        | {"frontier-cs": {"max_output_tokens": 99, "controls": "restart"}}
        | {"mle-lite": {"n": 1, "gpu_ids": [], "max_output_tokens": 99, "serve": own_server}},
        "pilot": {"train_tasks": 2, "eval_tasks": 2},
    }

    def write(**changes):
        Path("small.yaml").write_text(json.dumps(merge(small, changes)))
        return "run", "small.yaml", "--save-path", "out"

    return write


@pytest.mark.slow
def test_six_tracks_from_a_pilot_through_two_machines(
    recipe, redraft, servers, endpoint, web, monkeypatch
):
    monkeypatch.setattr(
        "redraft.recipes.pipeline.in_child", lambda _, work: work()
    )  # Imports torch once.
    projection = redraft(*recipe(), "--pilot")
    lines = {(each["model"], each["control"], each["track"]): each for each in projection["lines"]}
    taught, judged = lines["teacher", None, "mine"], lines["tuned", None, "hle"]
    assert (taught["sampled"], taught["planned"], taught["cost"]["value"]) == (4, 8, 8 * 13)
    assert (judged["cost"], list(judged["tokens_by_role"])) == (None, ["agent", "judge"])
    assert projection["unpriced"] == ["the judge judge, which has no input_price and output_price"]
    assert "cost" in projection["incomplete"]
    competed = lines["base", None, "mle-lite"]
    assert (competed["sampled"], competed["planned"]) == (1, 3)
    with monkeypatch.context() as patch:
        patch.setattr("redraft.recipes.projection.visible_gpus", lambda: 8)
        held = redraft(*recipe(), "--pilot")["lines"][0]
    assert held["gpu_hours"]["value"] == 8 * held["hours"]["value"] > 0

    servers.clear()
    card = redraft(*recipe(), "--until", "dataset")
    assert (card["runs"][0]["tracks"], servers) == (["mine", "training"], [])
    assert list(card["decontamination"].values()) == ["1 item"] * 2 + ["3 items"] * 4
    assert "130.00 spent" in redraft.said
    assert projection["totals"]["cost"]["value"] == 130

    asked = len(endpoint.bodies)
    shutil.move("out", "elsewhere")
    results = redraft(*recipe()[:-1], "elsewhere")["results"]
    assert len(endpoint.bodies) == asked
    scores = {(r["model"], r["control"], r["track"]): r["score"] for r in results}
    tracks = "frontier-cs", "mle-subset", *RESEARCH
    assert scores == (
        {("base", None, track): 25 if track == "frontier-cs" else 0 for track in tracks}
        | {("tuned", None, track): 100 for track in tracks}
        | {("tuned", "restart", "frontier-cs"): 100}
    )
    for result in results:
        line = lines[result["model"], result["control"], result["track"].replace("subset", "lite")]
        tokens = line["tokens_by_role"]["agent"]["value"]
        assert (line["planned"], tokens) == (result["cases"], result["curve"][-1]["tokens"])

    assert [server.model.name for server in servers] == ["tuned", "base"] * 6
    assert [s.settings.context_length for s in servers] == [None] * 2 + [4000] * 2 + [None] * 8
    assert [r["model"] for r in results] == ["base"] * 6 + ["tuned"] * 7
    assert results[1]["provenance"]["serving"]["context_length"] == 4000
    assert not any("not run as" in warning for r in results for warning in r["warnings"])
    tuned, base = servers[:2]
    assert base.model.template_kwargs == tuned.model.template_kwargs != {}
    assert base.model.sampling == tuned.model.sampling
    for body in (body for server in servers for body in server.bodies):
        assert (body["temperature"], body["top_p"], body["top_k"]) == (1, 0.95, 20)
        assert body.get("presence_penalty") == (1.5 if "visit" in str(body["tools"]) else None)
    judge_calls = len(web.bodies)
    assert redraft(*recipe()[:-1], "elsewhere")["results"] == results
    assert (len(servers), len(web.bodies)) == (12, judge_calls)


def test_a_pilot_without_training_says_what_it_leaves_out(recipe, capsys):
    unpriced = {"input_price": None, "output_price": None}
    words = recipe(train_tasks={"path": "mine", "also": []}, rollouts=unpriced)
    app([*words, "--pilot", "--until", "rollouts"], exit_on_error=False)
    out = capsys.readouterr().out
    (row,) = (" ".join(line.split()) for line in out.splitlines() if "4 of 8" in line)
    assert row.startswith("rollouts teacher mine 4 of 8 56 (56 to 56) 24 (24 to 24)")
    assert row.endswith("unknown")
    assert "Not in the cost: the teacher teacher" in out
    assert "stopped earlier: train and eval" in out


@pytest.mark.parametrize("until", ["rollouts", pytest.param("eval", marks=pytest.mark.slow)])
def test_a_pilot_on_tool_tasks_projects_each_condition(redraft, servers, until):
    tasks = {"environments": "billing", "variants": 8, "repeats": 2}
    small = {
        "train_tasks": tasks,
        "eval_tasks": tasks,
        "rollouts": {"noise": 0.2, "seeds": 2},
        "dataset": {"validation_share": 0},
        "train": {"extends": "tiny", "epochs": 1},
        "serve": {"engine": "vllm", "vllm_program": "true"},
        "eval": {"noise": 0.2, "calls_per_round": 1},
        "pilot": {"train_tasks": 2, "eval_tasks": 2},
    }
    Path("tools.yaml").write_text(json.dumps(small))
    lines = redraft("run", "tools.yaml", "--pilot", "--until", until, "--save-path", "out")["lines"]
    taught, *later = ((line["track"], line["sampled"]) for line in lines)
    assert taught == ("training+tool-noise", 4)
    assert later[1:] == [("held-out", 2), ("held-out+tool-noise", 2)] * 2 * (until == "eval")


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"rollouts": {"model": None}}, "needs a teacher"),
        ({"teachers": {"a": {"model": None}}}, "needs a teacher"),
        ({"rollouts": {"compact_at": 4000}}, "more than train.max_length"),
        ({"tracks": {"hle": {"data_path": None}}}, "redraft download hle"),
        ({"tracks": {"mle-lite": {"n": 2}}}, LITE[1]),
        ({"tracks": {"gaai": {}}}, "Did you mean 'gaia'"),
        ({"tracks": {"gaia": {"sedes": 2}}}, "tracks.gaia: unknown key 'sedes'"),
        ({"tracks": {"gaia": {"model": "m"}}}, "cannot differ"),
        ({"tracks": {"mine": {}}}, "share made"),
        ({"tracks": ["gaia"]}, "each track as a key"),
        ({"dataset": {"allow_benchmarks": "gaia"}}, "would not be held out"),
        ({"dataset": {"mix": "absent.jsonl=0.1"}}, "no file or run absent.jsonl"),
        ({"eval": {"roles": {"judge": {"model": None, "base_url": None}}}}, "needs a judge"),
        ({"eval": {"roles": {"judge": {"api_key_env": "UNSET_KEY"}}}}, "UNSET_KEY"),
        ({"eval": {"spending_cap": 5}}, "needs prices"),
        ({"serve": {"vllm_program": "absent"}}, "absent is no program"),
        ({"tracks": {"gaia": {"serve": {"vllm_program": "absent"}}}}, "absent is no program"),
        ({"serve": {"engine": "transformers"}}, "refuses or ignores top_k"),
        ({"serve": {"context_length": 256}, "tracks": {"hle": {"max_output_tokens": 256}}}, "256"),
        ({"train": {"template_kwargs": {"enable_thinking": False}}}, "is trained for False"),
        ({"train": {"base_model": "Qwen/Qwen3.8-27B"}}, "does not fit here.*--until dataset"),
        ({"lora_rank": 8}, r"belongs in a section: train.lora_rank or orpo.lora_rank\."),
    ],
)
def test_a_mistake_is_found_before_the_teacher_is_asked(recipe, redraft, endpoint, changes, told):
    with pytest.raises(UsageError, match=told):
        redraft(*recipe(**changes))
    assert (endpoint.bodies, Path("out").exists()) == ([], False)


def test_a_folder_with_a_benchmarks_name_is_refused_before_the_teacher(recipe, redraft, endpoint):
    write_task(Path("own/gaia/0"))
    with pytest.raises(UsageError, match=r"taken for the benchmark gaia.*rename the folder"):
        redraft(*recipe(train_tasks={"also": "own/gaia"}))
    assert endpoint.bodies == []


def test_the_plans_advice_has_a_recipes_keys(recipe, redraft, monkeypatch):
    node = described(gpus=8, gpu_memory_gb=80)
    monkeypatch.setattr("redraft.recipes.preflight.this_machine", lambda *_: node)
    long = {"base_model": "Qwen/Qwen3.8-27B", "max_length": 262144, "batch_size": 8}
    with pytest.raises(UsageError, match=r"--set train\.") as refusal:
        redraft(*recipe(train=long))
    assert not re.search(r"--set (?!train\.)", str(refusal.value))


def test_the_checks_try_the_keys_and_write_nothing(recipe, redraft, endpoint, web):
    assert redraft(*recipe(), "--until", "checks")["stage"] == "checks"
    assert (len(endpoint.bodies), len(web.bodies), Path("out").exists()) == (1, 2, False)
    endpoint.respond = lambda body: completion(reasoning_details=[{"type": "reasoning.encrypted"}])
    with pytest.raises(UsageError, match="hides its reasoning"):
        redraft(*recipe(), "--until", "checks")
    web.respond = lambda body: (403, {"message": "Unauthorized"}) if "q" in body else completion()
    with pytest.raises(UsageError, match="SERPER_API_KEY"):
        redraft(*recipe(), "--until", "checks")
    with pytest.raises(UsageError, match="needs --save-path"):
        redraft("run", "small.yaml", "--until", "dataset")


def test_a_training_that_resumes_needs_no_judge(recipe, web):
    recipe()
    Path("out/checkpoint/steps/checkpoint-1").mkdir(parents=True)
    recipe = Recipe.parse(load_preset("recipes", "small.yaml"))
    check_recipe(recipe, Path("out"), recipe.stages(), False, Ranks())
    assert web.bodies == []


def test_failed_rollouts_get_a_second_pass_and_few_may_be_lost(recipe, redraft, endpoint):
    words = *recipe(train_tasks={"path": "mine", "also": []}), "--until", "rollouts"

    def refusing(count):
        left = iter(range(count))
        return lambda body: (
            acting(body) if "the word OK" in str(body) or next(left, None) is None else (400, "no")
        )

    endpoint.respond = refusing(16)
    with pytest.raises(Failure, match="8 of 8 rollouts failed twice"):
        redraft(*words)
    endpoint.respond = refusing(8 + 2)
    redraft(*words, "--set", "max_lost_share=0.25")
    assert "2 of 8 rollouts failed twice, and are left out" in redraft.said
    endpoint.respond = refusing(2 + 1)
    redraft(*words)
    assert "1 of 8 rollouts failed twice, and are left out" in redraft.said


def test_damage_to_what_a_recipe_derived_is_mended_without_the_teacher(recipe, redraft, endpoint):
    words = *recipe(train_tasks={"path": "mine", "also": []}), "--until", "dataset"
    redraft(*words)
    result = next(Path("out/rollouts").rglob("result.json"))
    for file in (result, Path("out/dataset/dataset.json"), Path("out/.done/rollouts")):
        whole, endpoint.bodies = file.read_bytes(), []
        file.write_bytes(b"\xff")
        redraft(*words)
        assert file.read_bytes() == whole
        assert all("the word OK" in str(body) for body in endpoint.bodies)


def test_the_shipped_rollouts_can_be_trained_on_eight_gpus(capsys):
    shipped = Recipe.parse(load_preset("recipes", "arex2-27b"))
    longest = shipped.rollouts.compact_at + shipped.rollouts.max_output_tokens + OBSERVATION_TOKENS
    assert longest <= shipped.train.max_length
    evaluated = (load_preset("tracks", name) for name in ("research", "problem", "competition"))
    assert shipped.rollouts.compact_at == max(track["compact_at"] for track in evaluated)
    assert make_plan(shipped.train, described(gpus=8, gpu_memory_gb=80)).fits
    check_contexts_fit(shipped.rollouts, shipped.train)
    assert not capsys.readouterr().err
    check_contexts_fit(
        shipped.rollouts, shipped.train.model_copy(update={"max_length": longest - 1})
    )
    assert "Such rows are split" in capsys.readouterr().err


def test_each_track_has_its_protocol_under_the_recipes_own(redraft, monkeypatch):
    monkeypatch.setenv("REDRAFT_ROUNDS", "not for recipes")
    changes = "--set", "tracks.hle=false", "--set", "tracks.gaia.rounds=3", "--set", "eval.n=7"
    shown = redraft("run", "arex2-27b", *changes, "--dry-run")
    facts = {name: (s["rounds"][-1], s["seeds"], s["n"]) for name, s in shown["tracks"].items()}
    assert facts == {
        "frontier-cs": (32, 1, 7),
        "mle-lite": (16, 3, 7),
        "browsecomp": (10, 1, 7),
        "gaia": (3, 1, 7),
        "deepsearchqa": (10, 1, 7),
    }
    assert shown["rollouts"]["model"] is None


def write_checkpoint(folder, effort=None):
    """The stand-in server reads no weights."""
    import numpy as np
    from safetensors.numpy import save_file

    write_files(Path(folder), {"config.json": "{}"})
    weights = {"mtp.layers.0.w": np.frombuffer(folder.encode(), np.uint8)}
    save_file(weights, Path(folder, "model.safetensors"))
    if effort:
        facts = {"base_model": "b", "base_weights": "b", "stand_in": None}
        facts["weights"] = fingerprint(Path(folder))
        trained = {"template_kwargs": {"effort": effort}, "sampling": {"temperature": 0.3}}
        write_json(
            Path(folder, INFO), CheckpointInfo(**facts, **trained, trained_on=(), training={})
        )


@pytest.fixture
def evaluate(redraft, servers):
    write_questions("q.jsonl")
    write_files(Path("corpus"), {"ferry.md": "It was built at Marrowgate."})
    questions = "questions", "--data-path", "q.jsonl", "--corpus", "corpus", "--profile", "default"

    def run(*words):
        report = redraft("eval", *questions, *NO_VLLM, "--save-path", "run", "--checkpoint", *words)
        return {result["label"]: result["score"] for result in report["results"]}

    return run


def test_checkpoints_are_served_in_turn_once_and_keep_their_names(evaluate, servers):
    for folder in ("one/tuned", "two/tuned", "three/tuned", "a/last", "b/last"):
        write_checkpoint(folder, "low")
    write_checkpoint("base")
    assert evaluate("base", "one/tuned") == {"base": 0, "tuned": 100}
    for server in servers:
        assert server.model.template_kwargs == {"effort": "low"}
        assert server.model.sampling.temperature == 0.3
    everyone = evaluate("two/tuned", "base", "a/last", "b/last", "./one/tuned")
    names = ["base", "tuned", "two-tuned", "a-last", "b-last"]
    assert [server.model.name for server in servers] == ["tuned", "base", *names[2:]]
    assert sorted(everyone) == sorted(names)
    Path("one").rename("moved")
    assert evaluate("moved/tuned", "base") == everyone
    assert len(servers) == len(names)


def test_roles_and_the_key_follow_the_served_model(evaluate, servers, monkeypatch):
    monkeypatch.setenv("AREX_BASE_URL", "http://127.0.0.1:9/v1")
    for name in ("MODEL_API_KEY", "SERVER_KEY"):
        monkeypatch.setenv(name, name.lower())
    write_checkpoint("a")
    write_checkpoint("b")
    roles = "--roles.summariser.max-output-tokens", 5, "--roles.reviewer.max-output-tokens", 6
    evaluate("a", "b", *roles, "--serve.server-key-env", "SERVER_KEY")
    for server, name in zip(servers, "ab", strict=True):
        checks = {(body["model"], body.get("max_tokens")) for body in server.bodies}
        assert checks == {(name, 5), (name, 6), (name, None)}
        assert {headers["Authorization"] for headers in server.headers} == {"Bearer server_key"}


def test_what_is_not_comparable_is_refused(evaluate, servers):
    write_checkpoint("base")
    write_checkpoint("low", "low")
    write_checkpoint("high", "high")
    with pytest.raises(UsageError, match="effort was 'low', now 'high'"):
        evaluate("base", "low", "high")
    evaluate("base")
    with pytest.raises(UsageError, match="to match the tuned model"):
        evaluate("low")
    shutil.rmtree("run/base")
    assert evaluate("low", "high").keys() == {"low", "high"}
    write_checkpoint("low", "retrained")
    with pytest.raises(UsageError, match="weights changed"):
        evaluate("low")
    assert len(servers) == 3


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("a --serve.context-length 512", "serve.context_length was None, now 512"),
        ("a --serve.quantization fp8", "serve.quantization was None, now 'fp8'"),
        ("b --serve.tool-parser hermes", "serve.tool_parser was None, now 'hermes'"),
        ("b --serve.vllm-args=--enforce-eager", "serve.vllm_args was '', now '--enforce-eager'"),
        ("b --serve.draft-tokens 3", "serve.draft_tokens was 0, now 3"),
        ("b --temperature 0.1", "temperature was None, now 0.1"),
        ("b --judge-model j --judge-base-url http://127.0.0.1:9/v1", "roles.judge was None"),
    ],
)
def test_other_conditions_are_refused_for_a_run_and_for_a_later_model(
    evaluate, servers, words, told
):
    write_checkpoint("a")
    write_checkpoint("b")
    evaluate("a")
    with pytest.raises(UsageError, match=told):
        evaluate(*words.split())
    assert len(servers) == 1


def test_a_lesser_change_of_the_server_is_recorded_and_noted(evaluate, capsys):
    write_checkpoint("a")
    write_checkpoint("b")
    Path("b/config.json").write_text('{"max_position_embeddings": 999}')  # A model's own limit.
    evaluate("a", "b")
    changed = "--serve.vllm-args=--enforce-eager", "--serve.check-probes=false"
    evaluate("a", "b", "--seeds", 2, *changed)
    app(["report", "run"], exit_on_error=False)
    out = " ".join(capsys.readouterr().out.split())
    assert "a: its server changed during the run: serve.vllm_args was ''" in out
    assert "context length 999, vllm args --enforce-eager, probes check waived" in out
    assert "allowed to fail its probes" in out


@pytest.mark.parametrize(("crashes", "replies", "starts"), [(2, 1, 3), (9, 0, 1), (9, 1, 6)])
def test_a_crashed_server_is_restarted_while_work_goes_on(
    evaluate, servers, monkeypatch, crashes, replies, starts
):
    async def crashing(batch, connections, meter):
        if len(servers) > crashes:
            return await _run(batch, connections, meter)
        meter.replies += replies
        servers[-1].process.returncode = 1
        raise Failure("server", "it stopped")

    monkeypatch.setattr("redraft_core.runner.run._run", crashing)
    write_checkpoint("tuned")
    with nullcontext() if starts > crashes else pytest.raises(Failure, match="it stopped"):
        assert evaluate("tuned") == {"tuned": 100}
    assert len(servers) == starts


def test_no_weights_are_fetched_for_a_server_that_cannot_start(redraft, monkeypatch):
    monkeypatch.setattr("redraft.wiring.comparison.served_model", pytest.fail)
    write_task(Path("task"))
    with pytest.raises(UsageError, match="absent is no program"):
        redraft("eval", "task", "--checkpoint", "Qwen/Qwen3.8-27B", *NO_VLLM[:-1], "absent")


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("a ./absent", "no folder ./absent"),
        ("a --model m", "--model is for an endpoint"),
        ("a --base-url http://127.0.0.1:9/v1", "--base-url is for an endpoint"),
        ("a --summary-model other", "needs both a model and a base_url"),
        ("a --judge-model j --judge-base-url JUDGE", "JUDGE"),
        ("a --start-index 5", "only 1 task."),
    ],
)
def test_nothing_is_served_after_a_mistake(evaluate, servers, web, words, told):
    write_checkpoint("a")
    web.respond = lambda body: (401, "no")
    with pytest.raises(UsageError, match=told.replace("JUDGE", web.url)):
        evaluate(*words.replace("JUDGE", web.url).split())
    assert servers == []


def test_a_dry_run_and_a_crash(redraft):
    write_task(Path("task"))
    shown = redraft("eval", "task", "--checkpoint", "a", "o/b", "--serve.port", 9, "--dry-run")
    assert (shown["checkpoints"], shown["serve"]["port"]) == (["a", "o/b"], 9)
    with pytest.raises(UsageError, match="go with --checkpoint"):
        redraft("eval", "task", "--serve.port", 9)
    write_checkpoint("a")
    Path("vllm").write_text("#!/bin/sh\necho 'ValueError: no such layer'; exit 3")
    Path("vllm").chmod(0o755)
    with pytest.raises(Failure, match=r"(?s)status 3.*no such layer"):
        redraft("eval", "task", "--checkpoint", "a", *NO_VLLM[:-1], Path("vllm").resolve())


SAVING = """
import pathlib, signal, time
from redraft_core.base.processes import in_child

def work():
    try:
        print("working", flush=True)
        time.sleep(600)
    finally:
        time.sleep(0.5)
        pathlib.Path("saved").touch()

if __name__ == "__main__":
    in_child("training", work)
"""


def test_a_stopped_stage_gets_the_time_to_save():
    Path("saving.py").write_text(SAVING)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "saving.py"], **pipes)
    assert process.stdout.readline() == "working\n"
    process.send_signal(signal.SIGINT)
    assert "Waiting for the training" in process.communicate()[1]
    assert Path("saved").exists()


def test_a_misspelt_track_is_not_quietly_left_in():
    preset = load_preset("recipes", "arex2-27b")
    with pytest.raises(UsageError, match="Did you mean 'mle-lite'"):
        resolve(Recipe, {"tracks": {"mle_lite": False}}, preset)
    assert "gaia" not in resolve(Recipe, {"tracks": {"GAIA": False}}, preset).tracks


def test_a_served_teacher_stops_before_the_next_stage_and_is_not_started_again(
    redraft, servers, endpoint
):
    write_task(Path("task"))
    endpoint.respond = acting
    teachers = {"own": {"temperature": 0.3}, "hosted": {"model": "big", "base_url": endpoint.url}}
    rollouts = {"checkpoint": "random-qwen3.8", "serve": {"context_length": 4000}, "rounds": 1}
    rollouts["roles"] = {"summariser": {"timeout": 99}}
    recipe = {"train_tasks": {"path": "task"}, "rollouts": rollouts, "teachers": teachers}
    Path("own.yaml").write_text(json.dumps(recipe))
    for _ in range(2):
        redraft("run", "own.yaml", "--until", "rollouts", "--save-path", "out")
    (server,) = servers
    assert (server.is_up, server.settings.context_length) == (False, 4000)
    assert {(b["model"], b["temperature"]) for b in server.bodies} == {("own-random-qwen3.8", 0.3)}
    assert {body["model"] for body in endpoint.bodies} == {"big"}
    assert len(list(Path("out/rollouts").glob("*/cases/*/*/*/result.json"))) == 2


def test_a_recipe_gives_its_expected_time_first_and_does_not_pass_it_on(redraft):
    write_task(Path("task"))
    minutes = {"tasks": 1, "rollouts": 5}
    Path("timed.yaml").write_text(f"train_tasks: {{path: task}}\nexpected_minutes: {minutes}")
    Path("mine.yaml").write_text("extends: local")
    for left in ("6 minutes (tasks 1, rollouts 5)", "0 minutes (all is done)"):
        redraft("run", "timed.yaml", "--until", "rollouts", "--save-path", "out")
        assert redraft.said.startswith(f"Expected time: about {left}")
    assert redraft("run", "local", "--dry-run")["expected_minutes"]
    assert not redraft("run", "mine.yaml", "--dry-run")["expected_minutes"]
