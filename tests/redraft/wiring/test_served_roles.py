"""A checkpoint in each role. Mock endpoints stand in for the servers, except in the last test."""

import json
import os
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import redraft as api
from in_process import redraft
from redraft_core.store.run import read_manifest
from redraft_synth.rollouts.habits import HABITS
from redraft_train.base_models import RANDOM_MODEL
from research import GOLD, QUESTION, finishing
from running import stand_in_server
from support import MockEndpoint, calling, completion, write_files
from tool_tasks import rule_based_reply, write_builtin

NO_VLLM = "--serve.engine", "vllm", "--serve.vllm-program", "true"
QUESTIONS = "questions", "--data-path", "q.jsonl", "--corpus", "corpus", "--profile", "default"
QUESTIONS += "--rounds", 1, "--save-path", "run", "--json"
REVIEWED = "synth", "dataset", "run", "--reviewer.model", "r"


def write_checkpoint(folder, weights=None):
    write_files(Path(folder), {"config.json": "{}"})
    values = np.frombuffer((weights or folder).encode(), np.uint8)
    save_file({"w": values}, Path(folder, "model.safetensors"))


def researching(body):
    if "tools" not in body:
        return completion("correct: no" if body["model"] == "strict" else "correct: yes")
    if "Marrowgate" in str(body["messages"]) or len(body["messages"]) > 2:
        return finishing(GOLD, 99)
    return calling(("visit", {"url": "corpus://ferry.md", "goal": "the yard"}))


@pytest.fixture
def servers(monkeypatch):
    """Those that were started. Each notes which others were up at that time."""

    class Started(list):
        respond = staticmethod(researching)

        def names(self):
            return [server.name for server in self]

    started = Started()

    @asynccontextmanager
    async def serve(model, settings, log):
        with MockEndpoint() as server:
            server.respond, server.name, server.settings = started.respond, model.name, settings
            server.beside = [other.name for other in started if other.is_up]
            server.is_up = True
            started.append(server)
            try:
                yield stand_in_server(server.url)
            finally:
                server.is_up = False

    monkeypatch.setattr("redraft_serving.source.serve", serve)
    Path("q.jsonl").write_text(json.dumps({"question": QUESTION, "answer": GOLD}))
    write_files(Path("corpus"), {"ferry.md": "It was built at Marrowgate."})
    for name in ("small", "large", "strict"):
        write_checkpoint(name)
    yield started
    assert not any(server.is_up for server in started)


def evaluate(*flags, **options):
    out, err = redraft("eval", *QUESTIONS, *NO_VLLM, *flags, **options)
    return json.loads(out)["results"] if out else err


def test_roles_that_name_one_checkpoint_share_its_server(servers):
    roles = "--roles.judge.checkpoint", "./small", "--roles.summariser.checkpoint", "small/"
    (result,) = evaluate("--checkpoint", "small", *roles)
    assert (servers.names(), result["score"]) == (["small"], 100)
    assert set(read_manifest(Path("run/small/questions")).served) == {
        "agent",
        "judge",
        "summariser",
    }


def test_a_judge_stays_up_while_the_models_under_study_take_turns(servers):
    flags = "--checkpoint", "small", "large", "--judge-checkpoint", "strict"
    results = evaluate(*flags, "--roles.judge.serve.context-length", 2000)
    assert [(s.name, s.beside) for s in servers] == [
        ("strict", []),
        ("small", ["strict"]),
        ("large", ["strict"]),
    ]
    assert [s.settings.context_length for s in servers] == [2000, None, None]
    assert [(result["score"], result["failed"]) for result in results] == [(0, 0), (0, 0)]


def test_a_model_under_study_can_judge_the_others_also_in_a_later_command(servers):
    evaluate("--checkpoint", "small", "large", "--judge-checkpoint", "large")
    assert servers.names() == ["large", "small"]
    results = evaluate("--checkpoint", "strict", "--judge-checkpoint", "large")
    assert len({result["provenance"]["served"]["judge"]["weights"] for result in results}) == 1
    write_checkpoint("other")
    write_checkpoint("large", "retrained")
    assert "judge.weights" in evaluate(
        "--checkpoint", "other", "--judge-checkpoint", "large", status=2
    )


def test_a_resume_takes_a_moved_judge_and_refuses_other_weights(servers, endpoint, monkeypatch):
    endpoint.respond = researching
    monkeypatch.setenv("REDRAFT_JUDGE_MODEL", "usual")
    monkeypatch.setenv("REDRAFT_JUDGE_BASE_URL", "http://127.0.0.1:9/v1")
    agent = "--model", "m", "--base-url", endpoint.url
    evaluate(*agent, "--judge-checkpoint", "large")
    Path("moved").mkdir()
    Path("large").rename("moved/large")
    evaluate(*agent, "--judge-checkpoint", "moved/large")
    assert servers.names() == ["large"]
    (result,) = evaluate(*agent, "--judge-checkpoint", "moved/large", "--seeds", 2)
    assert (result["cases"], result["score"]) == (2, 100)
    write_checkpoint("large", "retrained")
    assert "judge.weights was" in evaluate(
        *agent, "--judge-checkpoint", "large", "--seeds", 3, status=2
    )
    assert len(servers) == 2


def test_a_regrade_goes_from_an_endpoint_to_a_checkpoint_and_back(servers, endpoint):
    endpoint.respond = researching
    outside = "--judge-model", "j", "--judge-base-url", endpoint.url
    redraft("eval", *QUESTIONS, "--model", "m", "--base-url", endpoint.url, *outside)

    def regrade(*flags):
        return json.loads(redraft("regrade", "run", "--json", *flags)[0])["results"][0]["score"]

    assert regrade("--judge-checkpoint", "strict", *NO_VLLM) == 0
    assert regrade() == 0
    assert "starts its own" in redraft("regrade", "run", "--judge-model", "j", status=2)[1]
    assert regrade(*outside) == 100
    assert servers.names() == ["strict", "strict"]
    assert "go with --judge-checkpoint" in redraft("regrade", "run", *NO_VLLM, status=2)[1]


def test_a_resume_refuses_a_judge_that_is_served_otherwise_or_is_an_endpoint(servers, endpoint):
    endpoint.respond = researching
    agent, judge = ("--model", "m", "--base-url", endpoint.url), ("--judge-checkpoint", "large")
    evaluate(*agent, *judge, "--roles.judge.serve.context-length", 3000)
    shorter = "--roles.judge.serve.context-length", 500
    assert "judge.context_length was '3000'" in evaluate(*agent, *judge, *shorter, status=2)
    namesake = "--judge-model", "large", "--judge-base-url", endpoint.url
    assert "judge.checkpoint" in redraft("eval", *QUESTIONS, *agent, *namesake, status=2)[1]
    assert len(servers) == 1


def test_flags_replace_a_files_checkpoint_by_an_endpoint(servers, endpoint):
    Path("own.yaml").write_text("roles: {judge: {checkpoint: large, serve: {slots: 2}}}")
    flags = "--config", "own.yaml", "--judge-model", "j", "--judge-base-url", endpoint.url
    judge = json.loads(redraft("eval", *QUESTIONS, *flags, "--dry-run")[0])["roles"]["judge"]
    assert (judge["model"], judge["checkpoint"]) == ("j", None)


def test_a_role_that_is_never_asked_gets_no_server(servers):
    write_builtin("tasks", count=8)
    flags = "--model", "rule-based", "--n", 1, "--roles.reviewer.checkpoint", "absent"
    assert "use the network" not in redraft("eval", "tasks", *flags, "--network")[0]
    assert not servers


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            ("eval", *QUESTIONS, "--judge-checkpoint", "large", "--serve.server-gpu-ids", 3),
            "Use --roles.judge.serve.server-gpu-ids",
        ),
        (
            ("eval", *QUESTIONS, "--judge-checkpoint", "large", "--roles.judge.serve.slot", 2),
            "'slots'",
        ),
        (
            (*REVIEWED, "--reviewer.base-url", "http://127.0.0.1:9", "--reviewer.serve.slots", 2),
            "goes with reviewer.checkpoint",
        ),
    ],
)
def test_a_dry_run_refuses_settings_that_reach_no_server(servers, words, message):
    assert message in redraft(*words, "--dry-run", status=2)[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            ("--judge-checkpoint", "large", "--judge-base-url", "http://127.0.0.1:9/v1"),
            "starts its own",
        ),
        (("--judge-checkpoint", "large", "--judge-model", "other"), "starts its own"),
        (("--judge-checkpoint", "large", "--roles.judge.checkpoint", "strict"), "two values"),
        (("--judge-checkpoint", "absent"), "absent"),
        (("--serve.tensor-parallel", 2), "as in --serve.tensor-parallel"),
        (("--roles.judge.serve.slots", 2), "goes with roles.judge.checkpoint"),
        (("--judge-checkpoint", "large", "--roles.judge.serve.slot", 2), "'slots'"),
        (("--judge-checkpoint", "small", "--roles.judge.serve.slots", 2), "share the server"),
        (("--judge-checkpoint", "large"), "roles.judge.serve.server_gpu_ids"),
    ],
)
def test_a_mistake_shows_before_any_server_starts(servers, monkeypatch, tmp_path, flags, message):
    write_files(tmp_path, {"bin/nvidia-smi": "#!/bin/sh\necho '0, GPU-0abc, 81920'\n"})
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}")
    assert message in evaluate("--checkpoint", "small", *flags, status=2)
    assert not servers


def test_the_policy_the_analyzer_and_the_datasets_reviewer_are_served(servers):
    behind = {"small": "rule-based-hasty", "large": "rule-based"}
    servers.respond = lambda body: (
        rule_based_reply(body, behind[body["model"]])
        if body["model"] in behind
        else completion('{"changes": []}')
    )
    write_builtin("tasks", count=8)
    skills = [HABITS["repeats"].rule]  # One that the stand-in can match to a failure.
    Path("skills.jsonl").write_text(json.dumps({"env_id": "billing", "skills": skills}))
    command = "synth", "resft", "tasks", "--skills", "skills.jsonl", "--checkpoint", "small"
    command += "--analyzer.checkpoint", "large", "--dataset.reviewer.checkpoint", "strict"
    command += *NO_VLLM, "--noise", 0.6, "--faults", "lost_reply", "--seeds", 2
    command += "--strategies", "self-reflection", "--save-path", "out", "--json"
    card = json.loads(redraft(*command)[0])
    assert servers.names() == ["small", "large", "small", "strict"]
    assert card["reviews"]["read"] > 0
    redraft(*command)
    assert len(servers) == 4
    assert card["settings"]["reviewer"].keys() >= {"weights", "quantization"}
    write_checkpoint("strict", "retrained")
    assert "settings differ" in redraft(*command, status=2)[1]


def test_one_checkpoint_mines_its_own_episodes_on_one_server(servers):
    servers.respond = lambda body: rule_based_reply(
        body, "rule-based-hasty" if "tools" in body else "rule-based"
    )
    write_builtin("tasks", count=24)
    roles = "--checkpoint", "small", "--analyzer.checkpoint", "small", *NO_VLLM
    sizes = "--min-tasks", 1, "--n", 4, "--trial-seeds", 1, "--noise", 0.5, "--faults", "lost_reply"
    redraft("synth", "skills", "tasks", *roles, *sizes, "--save-path", "out")
    assert list(Path("out/analysis").rglob("result.json"))
    assert servers.names() == ["small"]


@pytest.mark.slow
def test_mining_starts_no_checkpoint_anew_for_each_environment(servers):
    servers.respond = lambda body: rule_based_reply(
        body, "rule-based-hasty" if "tools" in body else "rule-based"
    )
    for name in ("billing", "warehouse"):
        write_builtin("tasks", name, count=12)
    command = "synth", "skills", "tasks", "--checkpoint", "small", "--analyzer.checkpoint", "large"
    command += *NO_VLLM, "--min-tasks", 2, "--trial-seeds", 1, "--noise", 0.5, "--faults"
    command += "lost_reply", "--seeds", 3, "--save-path", "out", "--json"
    for _ in "ab":
        found = json.loads(redraft(*command)[0])["environments"]
        assert [bool(each["evidence"]) for each in found] == [True, True]
        assert servers.names() == ["small", "large", "small"]


def test_a_served_policy_writes_its_own_rules_with_the_analyzers_sampling(servers):
    servers.respond = lambda body: rule_based_reply(body, "rule-based")
    write_builtin("tasks", count=2)
    command = "synth", "experience", "tasks", "--checkpoint", "small", *NO_VLLM, "--noise", 0
    command += "--temperature", 0.7, "--top-p", 0.9, "--analyzer.temperature", 0
    for _ in "ab":
        redraft(*command, "--spending-cap", 1, "--save-path", "out")
    sampled = [(s.bodies[-1]["temperature"], s.bodies[-1]["top_p"]) for s in servers]
    assert (servers.names(), sampled) == (["small"] * 2, [(0.7, 0.9), (0, 0.9)])


@pytest.mark.parametrize("command", [("skills",), ("resft", "--skills", "skills.jsonl")])
def test_serve_flags_are_refused_unless_a_policy_or_the_analyzer_is_served(command):
    write_builtin("tasks", count=8)
    skills = [HABITS["repeats"].rule]  # One that the stand-in can match to a failure.
    Path("skills.jsonl").write_text(json.dumps({"env_id": "billing", "skills": skills}))
    words = "synth", command[0], "tasks", *command[1:], *NO_VLLM, "--dry-run"
    assert "go with --checkpoint" in redraft(*words, status=2)[1]
    redraft(*words, "--analyzer.checkpoint", "large")
    shown = redraft(*words, "--checkpoint", "./mine", "--analyzer.model", "rule-based")[0]
    assert ('"./mine"' in shown, '"vllm"' in shown) == (True, True)


def test_the_simulated_user_and_the_teacher_that_writes_tasks_are_served(servers):
    servers.respond = lambda body: completion("Thanks.")
    write_builtin("tasks", count=8)
    user = "--user-noise", "plain", "--conditions", "user-noise", "--roles.user.checkpoint", "large"
    redraft("eval", "tasks", "--model", "rule-based", "--n", 1, *user, *NO_VLLM, "--save-path", "a")
    assert len(servers[0].bodies) > 1
    Path("list.json").write_text('{"tools": [{"name": "add", "inputSchema": {"type": "object"}}]}')
    writing = "--from-tool-list", "list.json", "--repairs", 0, "--checkpoint", "small", *NO_VLLM
    redraft("synth", "tasks", *writing, "--save-path", "b", status=1)
    assert servers.names() == ["large", "small"]
    assert "write_file" in str(servers[1].bodies[-1]["tools"])


def test_a_program_evaluates_a_checkpoint(servers):
    serve = {"engine": "vllm", "vllm_program": "true"}
    settings = {"data_path": "q.jsonl", "corpus": "corpus", "profile": "default", "serve": serve}
    roles = {"judge": {"checkpoint": "strict"}}
    report = api.evaluate("questions", "run", checkpoint=Path("small"), roles=roles, **settings)
    assert [(each["model"], each["score"]) for each in report["results"]] == [("small", 0)]


@pytest.mark.slow
def test_one_real_server_passes_the_checks_of_two_roles():
    write_builtin("tasks", count=8)
    roles = "--checkpoint", RANDOM_MODEL, "--roles.user.checkpoint", RANDOM_MODEL
    noise = "--user-noise", "plain", "--conditions", "user-noise", "--n", 1
    limits = "--max-output-tokens", 2, "--roles.user.max-output-tokens", 2, "--calls-per-round", 1
    _, err = redraft("eval", "tasks", *roles, *noise, *limits, "--save-path", "run")
    served = read_manifest(Path("run", RANDOM_MODEL, "tasks")).served
    assert (err.count("Starting the server"), served["user"]["engine"]) == (1, "transformers")
    assert served["user"]["weights"] == served["agent"]["weights"]
