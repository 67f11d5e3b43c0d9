"""Our figures against those of `vita run`, on one scripted endpoint.

TEST_VITABENCH names a clone of vitabench with its `.venv`. With TEST_WHOLE=1, every task of
delivery and instore runs, in each language that the clone has.
"""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path

import pytest
import yaml

from harness_players import (
    ORDER_ID,
    PAID,
    VitaPlayer,
    call,
    ours,
    reply_with,
    requests,
    with_new_ids,
)
from redraft_tasks.families.harness.benchmarks.vitabench import SPEC
from redraft_tasks.families.harness.process import Harness
from support import redraft, start

VITA, WHOLE = map(os.environ.get, ("TEST_VITABENCH", "TEST_WHOLE"))
pytestmark = pytest.mark.skipif(not VITA, reason="TEST_VITABENCH names no installation")
ENV = {"VITABENCH": VITA}


def tasks_of(domain, language):
    file = Path(VITA, "data/vita/domains", domain, f"tasks{'_en' * (language == 'english')}.json")
    if not file.exists():
        pytest.skip(f"the clone has no {file.name} for {domain}")
    return json.loads(file.read_text())


def flags_for(endpoint, tasks, language):
    judge = "--judge-model", "judge", "--judge-base-url", endpoint.url
    return "--tasks", tasks, "--language", language, "--roles.user.model", "user", *judge


def own_command(endpoint, domain, language, flags):
    usual = {"base_url": f"{endpoint.url}/chat/completions", "temperature": 0.0, "headers": {}}
    models = [{"name": name} for name in ("scripted", "user", "judge")]
    Path("models.yaml").write_text(yaml.safe_dump({"default": usual, "models": models}))
    command = f"run --domain {domain} --language {language} {flags} --log-level ERROR"
    command += " --agent-llm scripted --user-llm user --evaluator-llm judge"
    return subprocess.check_output(
        [f"{VITA}/.venv/bin/vita", *command.split(), "--save-to", Path("own.json").absolute()],
        env=os.environ | {"VITA_MODEL_CONFIG_PATH": "models.yaml", "LANG": "C.UTF-8"},
        stderr=subprocess.DEVNULL,
        text=True,
    )


def without_order_ids(asked):
    """Its own command makes them from the clock."""
    return Counter(ORDER_ID.sub("ORDER", request) for request in asked.elements())


@pytest.mark.parametrize("language", ["chinese", "english"])
@pytest.mark.parametrize("domain", ["delivery", "instore"])
def test_it_asks_and_scores_as_its_own_command_does(endpoint, domain, language):
    tasks = tasks_of(domain, language)
    endpoint.respond = with_new_ids(VitaPlayer(tasks))
    size, trials = (100, 1) if WHOLE else (6, 2)
    flags = *flags_for(endpoint, domain, language), "--n", size, "--seeds", trials
    result, passed = ours("vitabench", endpoint, *flags, env=ENV)
    our_requests = without_order_ids(requests(endpoint))

    said = own_command(endpoint, domain, language, f"--num-tasks {size} --num-trials {trials}")
    their_requests = without_order_ids(requests(endpoint))

    names = {task["id"]: f"{domain}_{n}" for n, task in enumerate(tasks)}
    played = json.loads(Path("own.json").read_text())["simulations"]
    rewards = {(names[s["task_id"]], s["trial"]): s["reward_info"]["reward"] for s in played}
    theirs = 100 * float(re.search(r"Average Reward: ([\d.]+)", said)[1])
    apart = our_requests - their_requests
    print(domain, language, result["score"], theirs, result["endings"])
    print(our_requests.total(), their_requests.total(), apart.total())
    assert passed == {case: reward == 1 for case, reward in rewards.items()}
    assert 0.15 < sum(passed.values()) / len(passed) < 0.85
    assert result["score"] == pytest.approx(theirs, abs=0.01)
    assert (result["track"], result["failed"]) == ("vitabench-subset", 0)
    assert our_requests.total() == their_requests.total()
    # Its own command lets a task find an earlier one's address, unless the task runs alone.
    for name in names.keys() & {json.loads(request)[0][1]["content"] for request in apart}:
        print("alone:", names[name])
        Path("own.json").unlink()
        own_command(endpoint, domain, language, f"--task-ids {name} --num-trials {trials}")
    assert not apart - without_order_ids(requests(endpoint))


def test_a_kill_at_any_role_repeats_no_recorded_call(endpoint):
    player = with_new_ids(VitaPlayer(tasks_of("delivery", "english")))
    endpoint.respond = player
    flags = flags_for(endpoint, "delivery_2", "english")
    whole, _ = ours("vitabench", endpoint, *flags, env=ENV)
    expected = requests(endpoint)

    words = "eval", "vitabench", "--model", "scripted", "--base-url", endpoint.url, *flags
    words += "--save-path", "killed"
    last_turn, last_window = r"\"Done\.\"", r"evaluating window 2 "
    unanswered = Counter()
    for sign in PAID, last_turn, last_window:
        reached = threading.Event()

        def respond(body, sign=sign, reached=reached):
            if not re.search(sign, json.dumps(body["messages"])):
                return player(body)
            reached.set()
            return threading.Event().wait(60)  # The kill comes first.

        endpoint.respond = respond
        process = start(*words, env=ENV)
        assert reached.wait(60)
        process.send_signal(signal.SIGKILL)
        process.communicate()
        unanswered[endpoint.bodies.pop()["model"]] += 1
    endpoint.respond = player
    (result,) = json.loads(redraft(*words, "--json", env=ENV)[0])["results"]
    assert unanswered == {"scripted": 1, "user": 1, "judge": 1}
    assert requests(endpoint) == expected
    assert result["score"] == whole["score"] == 100


def test_only_a_verdict_that_can_be_read_is_a_score(endpoint):
    player = with_new_ids(VitaPlayer(tasks_of("delivery", "english")))
    flags = "--model", "m", "--base-url", endpoint.url, "--save-path", "run", "--json"
    words = "eval", "vitabench", *flags, *flags_for(endpoint, "delivery_2", "english")

    def judged(text, status):
        def respond(body):
            is_first = "evaluating window 1 " in body["messages"][0]["content"]
            return reply_with(text) if is_first else player(body)

        endpoint.respond = respond
        endpoint.bodies.clear()
        return json.loads(redraft(*words, env=ENV, status=status)[0])["results"][0]

    wrong_name = json.dumps([{"rubric_idx": 0, "meetExpectation": True}])
    undecided = {"rubric_idx": "rubric_0"}
    for text in "All is well.", "", wrong_name, json.dumps([undecided]), json.dumps(undecided):
        assert judged(text, status=1)["failed"] == 1
        assert (
            "the judge's verdict is no list" in next(Path("run").rglob("result.json")).read_text()
        )
    assert judged("<think></think>No change:\n```json\n[]\n```", status=0)["failed"] == 0
    assert [json.loads(each)[1] for each in requests(endpoint).elements()] == [None, None]


def test_only_under_its_own_command_does_a_task_know_an_earlier_ones_address(endpoint):
    tasks = tasks_of("delivery", "english")
    player, address = VitaPlayer(tasks), tasks[0]["environment"]["location"][0]["address"]
    look_up = call(("address_to_longitude_latitude", {"address": address}))
    player.agent = lambda messages: reply_with("###STOP###") if messages[2:] else look_up
    endpoint.respond = player

    for chosen in "delivery_0,delivery_2", "delivery_2":
        flags = *flags_for(endpoint, chosen, "english"), "--concurrency", 1
        ours("vitabench", endpoint, *flags, env=ENV)
        shutil.rmtree("run")
    own_command(endpoint, "delivery", "english", f"--task-ids {tasks[0]['id']} {tasks[2]['id']}")
    lasts = (body["messages"][-1] for body in endpoint.bodies)
    first, second, alone, *theirs = (last["content"] for last in lasts if last["role"] == "tool")
    assert first != second == alone
    assert theirs == [first, first]


def test_texts_has_each_task_in_each_language_with_its_tools(tmp_path, monkeypatch):
    async def texts():
        harness = Harness(SPEC, tmp_path, {})
        try:
            return await harness.call("texts", categories=["delivery"])
        finally:
            await harness.close()

    monkeypatch.setenv("VITABENCH", VITA)
    found = asyncio.run(texts())
    tasks = tasks_of("delivery", "chinese") + tasks_of("delivery", "english")
    assert [each["instruction"] for each in found] == [task["instructions"] for task in tasks]
    assert found[1]["id"] == found[101]["id"] == "delivery_1"
    about = [found[n]["tools"][0]["function"]["description"] for n in (0, 100)]
    assert [text.isascii() for text in about] == [False, True]
