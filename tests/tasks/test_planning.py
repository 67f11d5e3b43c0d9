"""A setting that a track does not read changes no request, and blocks no resume or comparison."""

import json
from pathlib import Path

import pytest

from coding import write_problem
from in_process import redraft
from redraft_tasks.planning import unread_settings
from redraft_tasks.registry import family_named
from redraft_tasks.settings import RunSettings
from research import finishing
from scripted import write_scripted
from support import completion, write_files, write_task
from tool_tasks import write_counter

WORKSPACE = "--cpus 2 --memory-gib 1 --disk-gib 1 --command-seconds 9 --packages absent "
RESEARCH = "--accept-at 5 --plausible-at 5 --review-tokens 9 --code-interpreter --corpus absent "
TOOLS = "--noise-seed 3 --split selection "


def write_questions(folder):
    write_files(folder, {"q.csv": "question,answer\nOne?,a\nTwo?,a\n", "corpus/a.md": "Text."})
    return "questions", "--data-path", folder / "q.csv", "--corpus", folder / "corpus"


@pytest.fixture
def evaluate(endpoint):
    def run(*words, folder="run", status=0):
        reach = "--model", "m", "--base-url", endpoint.url, "--save-path", folder
        return redraft("eval", *words, *reach, status=status)[1]

    return run


@pytest.mark.parametrize(
    ("write", "unread", "read"),
    [
        (write_task, WORKSPACE + RESEARCH + TOOLS, "--plateau 9"),
        (write_problem, RESEARCH + TOOLS, "--memory-gib 1"),
        (write_scripted, RESEARCH + TOOLS, "--memory-gib 1"),
        (write_counter, WORKSPACE + RESEARCH + "--plateau 1 --patience 1", "--noise-seed 3"),
        (write_questions, WORKSPACE + TOOLS + "--backend none --image other", "--accept-at 5"),
    ],
    ids=["table", "problem", "scripted", "tools", "research"],
)
def test_a_run_resumes_with_other_values_of_unread_settings(
    evaluate, endpoint, write, unread, read
):
    written = write(Path("task"))
    words = *(written if isinstance(written, tuple) else ["task"]), "--n", 1, "--max-calls", 1
    endpoint.respond = lambda body: completion()
    evaluate(*words)
    asked = list(endpoint.bodies)
    evaluate(*words, *unread.split())
    assert endpoint.bodies == asked
    assert f"{read.split()[0][2:].replace('-', '_')} was" in evaluate(
        *words, *read.split(), status=2
    )
    evaluate(*words, *unread.split(), folder="other")
    assert endpoint.bodies == asked * 2


def test_shards_are_pooled_and_controls_compared_whatever_their_unread_settings(evaluate, endpoint):
    words = *write_questions(Path("data")), "--rounds", 1
    endpoint.respond = lambda body: finishing("a", 99)
    evaluate(*words, "--n", 1, folder="one")
    evaluate(*words, "--start-index", 1, "--cpus", 2, folder="two")
    evaluate(*words, "--control", "restart", "--backend", "none", folder="control")
    out, _ = redraft("report", "one", "two", "control", "--json", "--transcripts", "none")
    pooled, _ = json.loads(out)["results"]
    assert (pooled["cases"], "restart" in pooled["differences"][0]["against"]) == (2, True)


def test_a_role_that_is_never_asked_may_have_any_model(evaluate, endpoint):
    words = *write_questions(Path("data")), "--rounds", 1, "--n", 1, "--roles.user.model"
    endpoint.respond = lambda body: (200, finishing("a", 99)[1] | {"model": body["model"]})
    evaluate(*words, "first")
    evaluate(*words, "second", "--seeds", 2)
    evaluate(*words, "third", "--seeds", 2, "--start-index", 1, folder="shard")
    (pooled,) = json.loads(redraft("report", "run", "shard", "--json")[0])["results"]
    assert pooled["cases"] == 4
    assert "reviewer" in evaluate(*words, "second", "--roles.reviewer.model", "r", status=2)


def unread(*families, **settings):
    return unread_settings(families, RunSettings(**settings).model_dump())


def test_what_each_family_leaves_unread():
    assert unread("competition") == unread("problem") > {"accept_at", "noise_seed", "roles.user"}
    assert {"backend", "calls_per_round", "cpus"} < unread("harness")
    assert not {"temperature", "roles.user", "roles.judge"} & unread("harness")
    assert {"backend", "cpus", "roles.reviewer"} < unread("custom")
    assert not {"backend", "image", "roles.summariser"} & unread("research", code_interpreter=True)
    assert unread("table") - unread("table", compact_at=9) == {"roles.summariser"}
    assert unread("table", "problem") == unread("problem")
    assert unread("table", "of a later release") == set()


def test_a_family_cannot_read_a_group_that_it_does_not_list():
    narrowed = family_named("table").narrow(RunSettings(cpus=2, rounds=3))
    assert (narrowed.rounds, narrowed.model_fields_set) == ((3,), {"rounds"})
    with pytest.raises(AttributeError):
        _ = narrowed.cpus
