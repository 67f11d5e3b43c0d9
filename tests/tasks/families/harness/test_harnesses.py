"""Our side of the harnesses' tracks, with a stand-in for the harnesses."""

import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from redraft.cli import app
from redraft.recipes.plans import benchmark_plans, sampled
from redraft.recipes.recipe import Recipe
from redraft_core.base.errors import Failure, UsageError
from redraft_core.store.record import replay
from redraft_tasks.families.harness.benchmarks.bfcl import SPEC as BFCL_SPEC
from redraft_tasks.families.harness.benchmarks.tau2 import SPEC as TAU2_SPEC
from running import stand_in_server
from support import STAND_INS, completion, write_files

STAND_IN = STAND_INS / "stand_in_harness.py"
USER = "--roles.user.model", "user"


def install(script):
    python = write_files(Path("env"), {"bin/python": f"#!/bin/sh\n{script}\n"}) / "bin/python"
    python.chmod(0o755)


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch, tmp_path):
    Path("code").write_text("1")
    install(f'CODE={tmp_path}/code exec {sys.executable} {STAND_IN} "$@"')
    for benchmark in BFCL_SPEC, TAU2_SPEC:
        monkeypatch.setenv(benchmark.variable, "env")
    for variable in "ACEBENCH", "TOOLSANDBOX":
        monkeypatch.setenv(variable, "env")


@pytest.fixture
def evaluate(endpoint, capsys):
    """Returns the last result. With `fails`, the command must end in that failure."""

    def run(*words, model="m", folder="run", fails=None):
        words = "eval", *words, "--model", model, "--base-url", endpoint.url, "--retries", 0
        words = [*map(str, words), "--save-path", folder, "--json"]
        if fails:
            with pytest.raises(Failure, match=fails):
                app(words)
        else:
            app(words)
        return json.loads(capsys.readouterr().out or '{"results": [0]}')["results"][-1]

    endpoint.respond = playing(lambda body: "right")
    return run


def playing(agent, **others):
    """Each role's words, or its whole response."""

    def respond(body):
        roles = {"user": lambda _: "Go on.", "judge": lambda _: "{}", **others}
        said = roles.get(body["model"], agent)(body) if "seed" in body else "OK"
        return completion(said) if isinstance(said, str) else said

    return respond


def task_of(body):
    return body["messages"][0]["content"]


def asked(endpoint):
    found = [(body["model"], task_of(body)) for body in endpoint.bodies if "seed" in body]
    endpoint.bodies.clear()
    return found


def judge(endpoint):
    return "--judge-model", "judge", "--judge-base-url", endpoint.url


def test_a_subset_is_named_so_and_has_no_curve_and_no_key(evaluate, endpoint, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-secret")
    endpoint.respond = playing(lambda b: "right" if b["seed"] or "_1" in task_of(b) else "no")
    flags = "--tasks", "parallel,multi_turn_base", "--start-index", 1, "--seeds", 2
    result = evaluate("bfcl", *flags, "--api-key-env", "MY_KEY")
    assert (result["track"], result["score"], result["curve"]) == ("bfcl-subset", 75, [])
    own = result["official"]["categories"]["parallel-subset"]
    assert {k: rate["success"] for k, rate in own.items()} == {"1": 75, "2": 50}
    assert result["provenance"]["data_revision"] == "stand-in 1"
    assert result["provenance"]["task_range"] == [1, 3]
    assert result["spending"]["usage"]["agent"]["prompt"] == 8 * 2 * 7
    assert {body["temperature"] for body in endpoint.bodies} == {0.001}
    assert {headers["Authorization"] for headers in endpoint.headers} == {"Bearer sk-secret"}
    # The stand-in puts its environment and arguments into each result.
    files = [path.read_text() for path in Path("run").rglob("*") if path.is_file()]
    assert any("BFCL_PROJECT_ROOT" in text for text in files)
    assert not any("sk-secret" in text for text in files)
    assert "parallel-subset, pass^2" in Path("run/report.md").read_text()


@pytest.mark.slow
def test_the_whole_benchmark_is_weighed_and_compared_as_its_owners_do(evaluate, endpoint, capsys):
    endpoint.respond = playing(lambda body: "right" if "airline" in task_of(body) else "no")
    one = evaluate("tau2", *USER, *judge(endpoint), model="one", folder="one")
    assert (one["track"], one["cases"]) == ("tau2", 278)
    assert one["score"] == pytest.approx(100 / 3)  # And not 50 in 278.
    assert one["interval"][0] < one["score"] < one["interval"][1]
    endpoint.respond = playing(lambda body: "right")
    evaluate("tau2", *USER, *judge(endpoint), model="two", folder="two")
    app(["report", "one", "two", "--json", "--transcripts", "none"])
    (gap,) = json.loads(capsys.readouterr().out)["results"][1]["differences"]
    assert (gap["points"], gap["is_clear"]) == (pytest.approx(200 / 3), True)


def sampling(endpoint):
    keys = "temperature", "top_p", "top_k", "max_tokens"
    return {b["model"]: tuple(map(b.get, keys)) for b in endpoint.bodies if "seed" in b}


def test_acebench_needs_a_user_only_for_its_conversations(evaluate, endpoint):
    assert evaluate("acebench", "--tasks", "multi_step", "--n", 1, folder="alone")["score"] == 100
    assert sampling(endpoint) == {"m": (0.7, 0.95, None, 10000)}
    assert evaluate("acebench", "--n", 1, *USER)["cases"] == 2
    assert sampling(endpoint)["user"] == (0.001, None, None, 10000)


def test_toolsandbox_gives_credit_for_a_part_and_runs_further_tasks_only_if_named(
    evaluate, endpoint
):
    endpoint.respond = playing(lambda body: "100" if body["seed"] else "50")
    result = evaluate("toolsandbox", "--n", 1, "--seeds", 2, *USER)
    assert (result["track"], result["score"], result["cases"]) == ("toolsandbox-subset", 75, 8)
    assert list(result["official"]["pass_k"]) == ["1"]
    assert any("the benchmark has 200" in warning for warning in result["warnings"])
    assert sampling(endpoint) == {"m": (0.6, 0.95, 20, 8192), "user": (1, None, None, None)}
    flags = "--tasks", "further_0", "--extra-body", "{}", *USER
    assert evaluate("toolsandbox", *flags, folder="further")["score"] == 50
    assert sampling(endpoint)["m"] == (0.6, 0.95, None, 8192)


@pytest.mark.slow
def test_further_tasks_do_not_move_toolsandboxs_score(evaluate, endpoint):
    scores = {"single_call": "100", "further": "0"}
    endpoint.respond = playing(lambda body: scores.get(task_of(body).rpartition("_")[0], "50"))
    result = evaluate("toolsandbox", "--tasks", "offline", *USER)
    assert (result["track"], result["cases"]) == ("toolsandbox", 203)
    assert result["score"] == pytest.approx((68 * 100 + 132 * 50) / 200)
    assert any("without the further ones" in warning for warning in result["warnings"])


def test_bfcls_weights():
    bfcl = BFCL_SPEC
    weights = bfcl.weights()
    assert (sum(bfcl.sizes.values()), sum(weights.values())) == (5106, pytest.approx(1))
    some = {"simple_java": 0.1 / 12, "parallel": 0.1 / 4, "live_parallel": 0.1 * 16 / 1351}
    some |= {"irrelevance": 0.05, "multi_turn_base": 0.075, "memory_kv": 0.2 / 3}
    assert {name: weights[name] for name in some} == pytest.approx(some)
    assert bfcl.sizes.keys() - weights.keys() == {"live_relevance"}


def test_failures_are_apart_and_only_their_last_step_is_retried(evaluate, endpoint):
    def agent(body):
        return (500, "down") if task_of(body) == "retail_0" and body["messages"][1:] else "right"

    endpoint.respond = playing(agent, judge=lambda _: "No JSON.")
    flags = "tau2", "--tasks", "retail", "--n", 3, *USER, *judge(endpoint)
    result = evaluate(*flags, fails="2 did not finish")
    assert (result["failed"], result["score"]) == (2, pytest.approx(100 / 3))
    assert result["official"]["categories"]["retail-subset"]["1"]["failed"] == 2
    ending = json.loads(Path("run/cases/tau2/retail_1/seed-0/result.json").read_text())["ending"]
    assert ending.startswith("judge: the harness cannot use its reply 'No JSON.'")
    asked(endpoint)
    endpoint.respond = playing(lambda body: "right")
    assert evaluate(*flags)["score"] == 100
    assert sorted(asked(endpoint)) == [("judge", "retail_1"), ("m", "retail_0")]
    (context,) = replay(Path("run/cases/tau2/retail_0/seed-0"))[0].contexts
    assert [turn.message.content for turn in context[:4]] == [
        "retail_0",
        "right",
        "Go on.",
        "right",
    ]

    Path("code").write_text("2")
    with pytest.raises(UsageError, match="different experiment"):
        evaluate(*flags)


def test_what_the_agent_caused_is_a_wrong_answer(evaluate, endpoint):
    broken = completion("", tool_calls=[{"id": "c", "function": {"name": "f", "arguments": "{"}}])
    replies = {"airline_0": broken, "airline_1": (400, "maximum context length exceeded")}
    endpoint.respond = playing(lambda body: replies[task_of(body)])
    result = evaluate("tau2", "--tasks", "airline_0,airline_1", *USER)
    assert (result["failed"], result["score"]) == (0, 0)
    assert result["endings"] == {"unusable_reply": 1, "context_overflow": 1}
    assert any("leave them out" in warning for warning in result["warnings"])


def test_a_user_that_is_cut_off_fails_the_case_and_has_its_own_allowance(evaluate, endpoint):
    cut_off = completion("Go", "length")
    endpoint.respond = playing(lambda body: "right", user=lambda _: cut_off)
    flags = "tau2", "--tasks", "airline_0", *USER, "--max-output-tokens", 50
    assert evaluate(*flags, fails="1 did not finish")["failed"] == 1
    assert {b["model"]: b.get("max_tokens") for b in endpoint.bodies} == {"m": 50, "user": None}
    endpoint.respond = playing(lambda body: "right")
    assert evaluate(*flags)["score"] == 100


def test_a_user_that_says_nothing_is_blamed_and_asked_again(evaluate, endpoint):
    endpoint.respond = playing(lambda body: "right", user=lambda _: "")
    flags = "tau2", "--tasks", "airline_0", *USER
    evaluate(*flags, fails="1 did not finish")
    assert '"ending": "user: ' in next(Path("run").rglob("result.json")).read_text()
    endpoint.respond = playing(lambda body: "right")
    assert evaluate(*flags)["score"] == 100


def test_bfcl_warns_of_a_refused_history_and_of_an_unchecked_revision(evaluate, endpoint):
    endpoint.respond = playing(lambda body: (400, "no content") if body["messages"][1:] else "")
    warnings = " ".join(evaluate("bfcl", "--tasks", "parallel_0")["warnings"])
    assert "1 case ended in an unusable reply" in warnings
    assert "run by stand-in 1, and Redraft was checked against bfcl-eval 2026.3.23" in warnings


@pytest.mark.parametrize("form", ["<think>Hm.</think><tool_call>%s</tool_call>", "I call %s"])
def test_the_harness_gets_replies_as_they_came(evaluate, endpoint, form):
    text = form % '{"name": "f", "arguments": {}}'
    endpoint.respond = playing(lambda body: completion(text, tool_calls=[], extra=1))
    result = evaluate("bfcl", "--tasks", "parallel_0")
    assert any("as text in 2 replies" in warning for warning in result["warnings"])
    assert endpoint.bodies[-1]["messages"][1] == {"role": "assistant", "content": text, "extra": 1}


def test_questions_wait_for_their_memory_and_fail_with_it(evaluate, endpoint):
    flags = "bfcl", "--tasks", "memory_kv", "--n", 2
    endpoint.respond = playing(lambda body: (500, "down"))
    evaluate(*flags, fails="3 did not finish")
    assert asked(endpoint) == [("m", "memory_kv_prereq_all")]
    endpoint.respond = playing(lambda body: "right" if "note" in task_of(body) else "note")
    result = evaluate(*flags)
    assert (result["score"], result["official"]["pass_k"]["1"]["tasks"]) == (100, 2)
    asked(endpoint)
    assert evaluate(*flags[:-2])["score"] == 100
    assert asked(endpoint) == [("m", "memory_kv_2 note")] * 2


def test_a_harness_that_dies_is_started_again(evaluate, endpoint):
    endpoint.respond = playing(lambda body: "crash" if task_of(body) == "parallel_0" else "right")
    result = evaluate("bfcl", "--tasks", "parallel", "--concurrency", 1, fails="1 did not finish")
    assert result["endings"] == {"failed": 1, "finished": 2}


def test_the_spending_cap_stops_a_case_midway(evaluate, endpoint):
    flags = "bfcl", "--tasks", "parallel_0", "--input-price", 1e6, "--output-price", 0
    evaluate(*flags, "--spending-cap", 1, fails="spending cap")
    assert evaluate(*flags, "--spending-cap", 99)["score"] == 100
    assert len(asked(endpoint)) == 2


def test_checkpoints_are_served_for_it(evaluate, endpoint, monkeypatch, capsys):
    @asynccontextmanager
    async def serve(*_):
        yield stand_in_server(endpoint.url)

    monkeypatch.setattr("redraft_serving.source.serve", serve)
    save_file(
        {"w": np.zeros(1)}, write_files(Path("c"), {"config.json": "{}"}) / "model.safetensors"
    )
    engine = "--serve.engine vllm --serve.vllm-program true"
    app(f"eval bfcl --tasks parallel --json {engine} --checkpoint c".split())
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert (result["model"], result["score"]) == ("c", 100)


def test_a_recipes_shared_settings_pass_it_by():
    def plans(**own):
        shared = {"train_tasks": {}, "train": {"base_model": "b"}, "eval": {"rounds": 8}}
        return benchmark_plans(Recipe.parse(shared | {"tracks": {"bfcl": own}}))

    (work,) = plans(tasks="live")
    assert (work.settings.rounds, work.settings.tasks, work.controls) == ((1,), ("live",), ())
    with pytest.raises(UsageError, match="--pilot cannot sample"):
        sampled(work, 2)
    with pytest.raises(UsageError, match="--rounds does not apply"):
        plans(rounds=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bfcl --rounds 4", "--rounds does not apply"),
        ("bfcl --backend docker", "--backend does not apply"),
        ("bfcl --noise 0.2", "--noise does not apply"),
        ("bfcl --api responses", "chat completions"),
        ("bfcl --roles.user.model u", "`user` has no part"),
        ("bfcl --tasks multiturn", "Did you mean 'multi_turn'"),
        ("bfcl --tasks parallel_9", "no task 'parallel_9'"),
        ("bfcl", "SERPAPI_API_KEY"),
        ("tau2 --control restart", "--control does not apply"),
        ("tau2", "play the user"),
        ("acebench", "play the user"),
        ("toolsandbox --tasks single_call", "play the user"),
        ("tau2 --roles.user.model u", "judges 1 of these tasks"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(evaluate, endpoint, words, message):
    with pytest.raises(UsageError, match=message):
        evaluate(*words.split())
    assert not endpoint.bodies


def test_the_installation_is_checked_first(evaluate, endpoint, monkeypatch):
    install(f'exec {sys.executable} "$@"')
    with pytest.raises(UsageError, match=r"No module named.*unrelated package"):
        evaluate("tau2", *USER)
    monkeypatch.setenv("TAU2_BENCH", "nowhere")
    with pytest.raises(UsageError, match="there is no Python"):
        evaluate("tau2", *USER)
    monkeypatch.delenv("TAU2_BENCH")
    with pytest.raises(UsageError, match="Set TAU2_BENCH"):
        evaluate("tau2", *USER)
    app(["eval", "tau2", *USER, "--dry-run"])
    assert not endpoint.bodies


def test_other_commands_refuse_it(evaluate):
    evaluate("bfcl", "--tasks", "parallel_0")
    for command, message in {
        "regrade run": "cannot grade it again",
        "export run": "has no export",
        "download bfcl": "comes with its harness",
        "synth dataset run": "no training data",
        "synth rollouts bfcl": "no training data",
    }.items():
        with pytest.raises(UsageError, match=message):
            app(command.split())


@pytest.mark.parametrize("is_confined", [True, False])
def test_what_bfcl_evaluates_reaches_no_file_and_no_network(evaluate, endpoint, is_confined):
    secret, port = Path("notes").absolute(), int(endpoint.address.rpartition(":")[2])
    secret.write_text("private")
    reach = f"__import__('socket').socket().connect_ex(('127.0.0.1', {port})) == 0"
    writes = f"os.access({str(Path('env/bin/python').absolute())!r}, os.W_OK)"
    endpoint.respond = playing(
        lambda body: f"eval os.path.exists({str(secret)!r}), {writes}, {reach}"
    )
    flags = () if is_confined else ("--backend", "none")
    evaluate("bfcl", "--tasks", "multi_turn_base_0", *flags)
    (result,) = Path("run").rglob("result.json")
    said = json.loads(result.read_text())["rounds"][0]["grade"]["message"]
    assert said == repr((not is_confined,) * 3)
    # A run of the first release, which had no sandbox here, resumes in it.
    assert evaluate("bfcl", "--tasks", "multi_turn_base_0,multi_turn_base_1")["cases"] == 2


@pytest.mark.parametrize("track", ["acebench", "toolsandbox"])
def test_other_harnesses_that_run_replies_are_confined_too(evaluate, endpoint, track):
    endpoint.respond = playing(lambda body: f"eval os.path.exists({str(Path('run').absolute())!r})")
    evaluate(track, "--n", 1, *USER)
    results = [json.loads(file.read_text()) for file in Path("run").rglob("result.json")]
    assert {result["rounds"][0]["grade"]["message"] for result in results} == {"False"}


def test_a_limit_on_replies_ends_a_case_as_wrong_and_says_so(evaluate, endpoint):
    flags = "tau2", "--tasks", "airline_0", *USER
    result = evaluate(*flags, "--max-replies", 1)
    assert (result["score"], result["failed"], result["endings"]) == (0, 0, {"replies_spent": 1})
    assert [model for model, _ in asked(endpoint)] == ["m", "user"]
    (stored,) = Path("run").rglob("result.json")
    grade = json.loads(stored.read_text())["rounds"][0]["grade"]
    assert grade["message"] == "--max-replies is reached"
    assert any("--max-replies ended 1 case" in warning for warning in result["warnings"])
    with pytest.raises(UsageError, match="max_replies was 1"):
        evaluate(*flags)
    result = evaluate(*flags, "--max-replies", 2, folder="enough")
    assert result["score"] == 100
    assert not any("--max-replies" in warning for warning in result["warnings"])
