import asyncio
import json
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from in_process import redraft
from redraft_core.base import clock
from redraft_core.base.errors import Failure, UsageError
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Request
from redraft_core.costs.prices import RunPrices
from redraft_core.models import http, replicas
from redraft_core.models.client import ChatClient
from redraft_core.models.http import Refusal, Retrier
from redraft_core.models.origin import Serving
from redraft_core.models.settings import Endpoint
from redraft_core.runner.batch import Batch
from redraft_tasks.settings import RunSettings
from running import run_with
from support import HELPERS, MockEndpoint, NumberTask, calling, completion, start, write_task

HELLO = Request([Message("user", "Hello")])
REPLICA = """
import sys, time
from support import BASELINE, MockEndpoint, completion
server = MockEndpoint()
def respond(body):
    if "word OK" not in str(body):
        print("asked", flush=True)
        time.sleep(float(sys.argv[1]))
    return completion(f"```\\n{BASELINE}\\n```")
server.respond = respond
print(server.url, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def other():
    with MockEndpoint() as server:
        yield server


def client(*servers, **settings):
    urls = [server.url for server in servers]
    return ChatClient(Endpoint(model="m", base_url=urls, retries=0, **settings))


def serving(server, weights):
    server.get = lambda _: (200, {"data": [{"id": "m", "redraft": {"weights": weights}}]})


async def test_cases_are_shared_evenly_and_each_stays_with_one_replica(endpoint, other):
    tasks = [NumberTask(f"task{n}") for n in range(8)]
    for task in tasks:
        task.brief = f"<{task.info.id}>"
    endpoint.respond = other.respond = lambda _: calling(("submit", {"answer": "1 1"}))
    async with client(endpoint, other) as model:
        await run_with(
            Batch({"t": tasks}, RunSettings(rounds=3, concurrency=4), Path("run")), {"agent": model}
        )
    places = defaultdict(list)
    for server in (endpoint, other):
        for body in server.bodies:
            places[next(task.info.id for task in tasks if task.brief in str(body))].append(
                server.url
            )
    assert [(len(urls), len(set(urls))) for urls in places.values()] == [(3, 1)] * 8
    assert min(len(endpoint.bodies), len(other.bodies)) >= 6


def test_no_case_fails_when_a_replica_is_killed_even_without_retries():
    for n in range(4):
        write_task(Path(f"tasks/t{n}"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = sys.executable, "-c", REPLICA
    with (
        subprocess.Popen([*command, "600"], cwd=HELPERS, **pipes) as doomed,
        subprocess.Popen([*command, "0"], cwd=HELPERS, **pipes) as lasting,
    ):
        first, second = (each.stdout.readline().strip() for each in (doomed, lasting))
        flags = "--model", "m", "--base-url", first, f"--base-url={second}", "--retries", 0
        process = start("eval", "tasks", *flags, "--actions", "reply", "--rounds", 2, "--json")
        assert doomed.stdout.readline().startswith("asked")
        doomed.kill()
        out, err = process.communicate()
    (result,) = json.loads(out)["results"]
    assert (process.returncode, result["cases"], result["failed"], result["score"]) == (
        0,
        4,
        0,
        100,
    )
    assert err.count(f"cases move off {first}") == 1


async def test_a_replica_is_used_again_only_if_it_comes_back_with_the_same_model(
    endpoint, other, monkeypatch
):
    monkeypatch.setattr(replicas, "SUSPENDED_SECONDS", 0)
    for server in (endpoint, other):
        serving(server, "ours")

    async def answers():
        said = await asyncio.gather(*(model.answer(HELLO) for _ in range(4)))
        return {reply.message.content for reply in said}

    async with client(endpoint, other) as model:
        await model.check()
        assert (await model.origin()).weights == "ours"
        other.respond = lambda _: (503, "restarting")
        assert await answers() == {"OK"}
        serving(other, "theirs")
        other.respond = lambda _: completion("second")
        assert await answers() == {"OK"}
        serving(other, "ours")
        assert await answers() == {"OK", "second"}
        endpoint.respond = other.respond = lambda _: (500, "gone")
        with pytest.raises(Failure, match="gone"):
            await model.answer(HELLO)


async def test_the_check_refuses_unlike_replicas_and_leaves_out_one_that_is_down(
    endpoint, other, capsys
):
    serving(endpoint, "ours")
    serving(other, "theirs")
    async with client(endpoint, other) as model:
        with pytest.raises(UsageError, match="must serve one model alike"):
            await model.check()
        other.respond = lambda _: (404, "no such model")
        with pytest.raises(UsageError, match=f"^{other.url}: HTTP 404"):
            await model.check()
        other.respond = lambda _: (503, "loading")
        await model.check()
    assert f"cases move off {other.url}" in capsys.readouterr().err


def test_addresses_are_listed_in_any_usual_way_and_each_is_checked():
    both = "http://a:1/v1,http://b:1/v1"
    for typed in (
        both,
        "http://a:1/v1/ , http://b:1/v1,",
        both.replace(",", "\n"),
        both.split(",") * 2,
    ):
        assert Endpoint(base_url=typed).base_url == both
    flags = "--base-url", "http://a:1/v1", "--base-url", "http://u:secret@b/v1"
    assert "secret" not in redraft("eval", "gaia", *flags, "--dry-run", status=2)[1]
    run_prices = RunPrices(RunSettings(base_url=both), 1, Serving("vllm", tensor_parallel=4))
    assert run_prices.gpus == 8


async def test_the_time_of_failed_requests_is_excused_once(monkeypatch):
    now, excused, outcomes = [0.0], [], [False, False, False, True]

    async def request(replica):
        now[0] += 100
        if not outcomes.pop(0):
            raise Refusal(503, "down", wait=0)

    for module in (replicas, http):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(clock, "refund", excused.append)
    await Retrier("model", 1).send(partial(replicas.Replicas(["a", "b"]).send, request))
    assert sum(excused) == 300
