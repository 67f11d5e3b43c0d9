import asyncio
import json
import os
import socket
import subprocess
import urllib.request
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import pytest

from redraft.commands.doctor import _ask
from redraft_core.base.errors import UsageError
from redraft_core.chat.replies import Request
from redraft_core.loop.task import RoundRules
from redraft_core.models.client import GREETING, ChatClient
from redraft_core.models.settings import Endpoint
from redraft_core.runner.run import run_all
from redraft_core.runner.template_probes import check_agent
from redraft_tasks.families.harness.task import HarnessTask
from redraft_tasks.settings import RunSettings
from running import wired_batch
from support import NumberTask, completion, wait_for

SUBMIT = '<tool_call>{"name": "submit", "arguments": {"answer": "1 70"}}</tool_call>'
SERVER, GGUF = os.environ.get("TEST_LLAMA_SERVER"), os.environ.get("TEST_GGUF")


def template_without(*lost):
    """Counts what it would print, in either wire format, with a date of changing length."""
    dates = cycle([0, 3, 1])

    def respond(body):
        printed = [] if "tools" in lost else [body.get("tools")]
        for item in body.get("messages") or body["input"]:
            is_result = item.get("role") == "tool" or "output" in item
            if ("results" if is_result else item.get("role")) not in lost:
                printed += [item.get("content"), item.get("output")]
            if "calls" not in lost:
                printed += [item.get("tool_calls"), item.get("arguments")]
        count = len(json.dumps(printed)) // 4 + next(dates)
        if "messages" in body:
            return completion(SUBMIT, usage={"prompt_tokens": count, "completion_tokens": 1})
        said = {"type": "message", "content": [{"text": SUBMIT}]}
        return 200, {"output": [said], "usage": {"input_tokens": count, "output_tokens": 1}}

    return respond


async def run(endpoint, folder, **flags):
    settings = RunSettings(model="m", base_url=endpoint.url, rounds=1, **flags)
    batch = wired_batch({"numbers": [NumberTask()]}, settings, folder / "run")
    await run_all([batch])
    assert not batch.unfinished()


async def check(url, task=None, **flags):
    async with ChatClient(Endpoint(model="m", base_url=url, **flags)) as client:
        await check_agent(
            client, NumberTask.tools, task, bool(task and issubclass(task, HarnessTask))
        )


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize(
    ("lost", "named"),
    [("tools", "the tool list"), ("calls", "earlier tool calls"), ("results", "tool results")],
)
async def test_a_lost_part_is_named_before_the_run(endpoint, tmp_path, api, lost, named):
    endpoint.respond = template_without(lost)
    with pytest.raises(UsageError, match=f"drops {named}: .*--tool-format text.*--actions reply"):
        await run(endpoint, tmp_path, api=api)
    assert not (tmp_path / "run").exists()
    await run(endpoint, tmp_path, api=api, tool_format="text")


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_whole_template_draws_no_warning(endpoint, tmp_path, capsys, api):
    endpoint.respond = template_without()
    await run(endpoint, tmp_path, api=api)
    assert "Warning" not in capsys.readouterr().err
    allowances = [
        body.get("max_tokens") or body["max_output_tokens"] for body in endpoint.bodies[1:-1]
    ]
    assert allowances == [1 if api == "chat" else 16] * 6


@pytest.mark.parametrize(("count", "requests"), [(None, 1), (7, 1), (0, 2), (500, 2)])
async def test_a_server_that_does_not_count_draws_nothing(endpoint, count, requests):
    endpoint.respond = lambda _: completion(usage={"prompt_tokens": count, "completion_tokens": 1})
    await check(endpoint.url)
    assert len(endpoint.bodies) <= requests


@pytest.mark.parametrize("status", [400, 500])
async def test_a_refused_probe_draws_nothing_and_is_not_repeated(endpoint, status):
    lossy, refusal = template_without("calls"), (status, "The call has no signature.")
    endpoint.respond = lambda body: refusal if len(body["messages"]) > 1 else lossy(body)
    await check(endpoint.url)
    assert len(endpoint.bodies) == 4


@pytest.mark.parametrize("status", [429, 503])
async def test_an_outage_during_the_probes_does_not_pass_for_a_whole_template(endpoint, status):
    lossy, busy = template_without("calls"), (status, "Busy.", {"Retry-After": "0"})
    endpoint.respond = lambda body: lossy(body) if len(endpoint.bodies) % 2 else busy
    with pytest.raises(UsageError, match="drops earlier tool calls"):
        await check(endpoint.url)
    endpoint.respond = lambda body: busy if len(body["messages"]) > 1 else lossy(body)
    with pytest.raises(UsageError, match="template could not be checked"):
        await check(endpoint.url, retries=1)


async def test_a_server_that_hangs_up_after_each_stream_is_asked_again_at_once():
    choice = {"index": 0, "delta": {"content": "OK"}, "finish_reason": "stop"}
    events = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode()

    async def answer_once(reader, writer):
        await reader.readuntil(b"}]")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(events), events))
        with suppress(asyncio.IncompleteReadError):
            await reader.readuntil(b"POST")
        writer.close()

    async with await asyncio.start_server(answer_once, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        async with ChatClient(Endpoint(model="m", base_url=url, retries=0)) as client:
            replies = [await client.answer(Request([GREETING])) for _ in range(4)]
    assert [reply.message.content for reply in replies] == ["OK"] * 4


async def test_a_lost_system_message_is_refused_only_where_it_holds_the_tools(endpoint, capsys):
    endpoint.respond = template_without("system")
    await check(endpoint.url)
    assert "drops the system message" in capsys.readouterr().err
    with pytest.raises(UsageError, match="drops the system message"):
        await check(endpoint.url, tool_format="text")


async def test_a_harness_is_refused_if_it_needs_what_is_lost_and_the_doctor_reports_it(endpoint):
    endpoint.respond = template_without("calls")
    await check(
        endpoint.url, type("SingleTurn", (HarnessTask,), {"rules": RoundRules(is_single_turn=True)})
    )
    with pytest.raises(UsageError, match=r"tool calls.*To go on, give the server another template"):
        await check(endpoint.url, HarnessTask)
    with pytest.raises(UsageError, match="drops earlier tool calls"):
        await _ask(RunSettings(model="m", base_url=endpoint.url))


TURNS = """{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}
<|im_start|>{{ m.role }}
{{ m.content or "" }}CALLS<|im_end|>{% endfor %}
<|im_start|>assistant
"""
CALLS = """{% for c in m.tool_calls or [] %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}"""


@pytest.fixture
def llama_server(request, tmp_path):
    """With the named template from llama.cpp's source, or else with one that does the same."""
    name, calls = request.param
    found = (folder / f"models/templates/{name}.jinja" for folder in Path(SERVER).resolve().parents)
    if not (template := next(filter(Path.exists, found), None)):
        (template := tmp_path / "chat.jinja").write_text(TURNS.replace("CALLS", calls))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"-t 1 -c 2048 -np 1 --port {port} --jinja --chat-template-file".split()

    def is_up():
        assert process.poll() is None
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    with subprocess.Popen([SERVER, "-m", GGUF, *flags, template]) as process:
        try:
            wait_for(is_up)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


REAL = pytest.mark.skipif(not (SERVER and GGUF), reason="set TEST_LLAMA_SERVER and TEST_GGUF")


@REAL
@pytest.mark.parametrize("llama_server", [("HuggingFaceTB-SmolLM3-3B", "")], indirect=True)
async def test_smollm3_is_caught_on_a_real_server(llama_server):
    with pytest.raises(UsageError, match="earlier tool calls"):
        await check(llama_server, max_output_tokens=4)
    await check(llama_server, max_output_tokens=4, tool_format="text")


@REAL
@pytest.mark.parametrize("llama_server", [("Qwen-Qwen3-0.6B", CALLS)], indirect=True)
async def test_qwen_passes_on_a_real_server(llama_server, capsys):
    await check(llama_server, max_output_tokens=4)
    assert not capsys.readouterr().err
