import json
import socket
import time
from itertools import repeat

import pytest

from redraft_core.base.errors import Failure
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import ContextOverflow, Request, Usage
from redraft_core.models import client as client_module
from redraft_core.models import http
from redraft_core.models.apis import raw_requests, streams
from redraft_core.models.client import ChatClient
from redraft_core.models.settings import Endpoint
from support import NumberTask, completion, events

HELLO = Request([Message("user", "Hello")], [NumberTask.submit])
DONE = "data: [DONE]\n\n"
USAGE = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
SEAL = {"extra_content": {"google": {"thought_signature": "SEAL"}}}
TEXT = {"type": "message", "content": [{"type": "output_text", "text": "So."}]}
RESPONSE = {"model": "m", "output": [TEXT], "usage": {"input_tokens": 7, "output_tokens": 3}}


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(http, "_backoff", lambda state: 0)


def chunk(reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


def whole(text="OK"):
    return events(chunk(content=text), chunk("stop"), USAGE, DONE)


def call(arguments, name="submit", **more):
    return {"type": "function", "function": {"name": name, "arguments": arguments}, **more}


def client(endpoint, **settings):
    return ChatClient(Endpoint(model="m", base_url=endpoint.url, **settings))


SAME = {
    "reasoning and text": (
        [{"role": "assistant", "reasoning": "wh"}, {"reasoning": "y", "content": None},
         {"content": "s\ud83d"}, {"content": "\ude00o"}],
        {"reasoning": "why", "content": "s\U0001f600o"},
    ),
    "empty reasoning": (
        [{"reasoning_content": ""}, {"reasoning_content": None, "content": "so"}],
        {"reasoning_content": "", "content": "so"},
    ),
    "interleaved calls": (
        [{"tool_calls": [call("", index=0, id="a"), call('{"n"', index=1, id="b")]},
         {"tool_calls": [call('{"n": 1}', None, index=0, id=None)]},
         {"tool_calls": [call(": 2}", index=1, id="")]}],
        {"content": None, "tool_calls": [call('{"n": 1}', id="a"), call('{"n": 2}', id="b")]},
    ),
    "a call without arguments": (
        [{"tool_calls": [call(None, index=0, id="a")]}],
        {"content": None, "tool_calls": [call("{}", id="a")]},
    ),
    "signed calls without an index": (
        [{"tool_calls": [call("{}", id="a", **SEAL)]}, {"tool_calls": [call("{}", id="a")]}],
        {"content": None, "tool_calls": [call("{}", id="a", **SEAL), call("{}", id="a")]},
    ),
    "signed details": (
        [{"reasoning_details": [{"type": "reasoning.text", "index": 0, **part}]}
         for part in ({"text": "wh"}, {"text": "y"}, {"signature": "SEAL"}, {"text": "more"})]
        + [{"content": "so"}],
        {"content": "so", "reasoning_details": [
            {"type": "reasoning.text", "index": 0, "text": "why", "signature": "SEAL"},
            {"type": "reasoning.text", "index": 0, "text": "more"}]},
    ),
    "signed blocks": (
        [{"thinking_blocks": [{"type": "thinking", "index": 0, **part}]}
         for part in ({"thinking": "wh"}, {"thinking": "y"}, {"thinking": "", "signature": "S"})],
        {"content": None,
         "thinking_blocks": [{"type": "thinking", "thinking": "why", "signature": "S"}]},
    ),
}  # fmt: skip


@pytest.mark.parametrize("asked", [HELLO, raw_requests.RawRequest((), fields={"messages": []})])
@pytest.mark.parametrize("kind", SAME)
async def test_a_stream_gives_the_reply_that_a_plain_answer_gives(endpoint, kind, asked):
    deltas, message = SAME[kind]
    chunks = [chunk(**delta) | {"model": "served"} for delta in deltas]
    plain = completion(role="assistant", **message)[1] | {"model": "served"}
    endpoint.play(events(*chunks, chunk("stop"), USAGE, DONE), (200, plain))
    async with client(endpoint, retries=0) as model:
        assert await model.answer(asked) == await model.answer(asked)


async def test_any_line_ends_comments_and_packet_sizes_are_read(endpoint):
    first = json.dumps(chunk(content="ä\u2028b"), ensure_ascii=False, indent=1)
    lines = "".join(f"data:{line}\n" for line in first.split("\n"))
    text = events("\n: ping\n\nevent: x\n", f"{lines}\n", chunk("length"), USAGE)[1]

    def trickle():
        for byte in text.rstrip().replace("\n", "\r\n").encode():
            yield bytes([byte])
            time.sleep(0)

    endpoint.play((200, trickle()))
    async with client(endpoint, retries=0) as model:
        reply = await model.answer(HELLO)
    assert (reply.message.content, reply.cut_off, reply.usage) == ("ä\u2028b", True, Usage(7, 3))


@pytest.mark.parametrize(
    "rest",
    [
        [],
        [DONE],
        ['data: {"choi'],
        [chunk("stop")],
        ["data: {oops\n\n", chunk("stop"), USAGE, DONE],
        [{"error": {"code": 502, "message": "Provider disconnected"}}, chunk("stop"), DONE],
        [{"error": "CUDA out of memory"}],
        [chunk("abort"), chunk("stop"), USAGE, DONE],
    ],
)
async def test_a_stream_that_ends_early_or_fails_is_retried(endpoint, rest):
    endpoint.play(events(chunk()), whole(), events(chunk(content="Half"), *rest), whole("Whole"))
    async with client(endpoint, retries=1) as model:
        await model.check()
        assert (await model.answer(HELLO)).message.content == "Whole"
    assert all(body["stream"] for body in endpoint.bodies)


async def test_responses_stream_too(endpoint):
    delta = {"type": "response.output_text.delta", "delta": "So"}
    item = {"type": "response.output_item.done", "item": TEXT}
    failed = {"status": "failed", "error": {"code": "server_error", "message": "No"}}
    endpoint.play(
        events(delta, item, DONE),
        events(delta, {"type": "error", "code": "server_error", "message": "No"}),
        events(delta, {"type": "response.failed", "response": failed}),
        events(delta, {"type": "response.completed", "response": RESPONSE}),
        events(item, {"type": "response.completed", "response": RESPONSE | {"output": []}}),
        (200, RESPONSE),
        events({"type": "response.incomplete", "response": RESPONSE}),
        events({"type": "error", "error": {"code": "context_length_exceeded"}}),
    )
    async with client(endpoint, api="responses", retries=3) as model:
        first, second, plain, cut = [await model.answer(HELLO) for _ in range(4)]
        with pytest.raises(ContextOverflow):
            await model.answer(HELLO)
    assert first == second == plain
    assert (plain.usage, plain.cut_off, cut.cut_off) == (Usage(7, 3), False, True)
    assert all(body["stream"] and "stream_options" not in body for body in endpoint.bodies)


@pytest.mark.parametrize(
    ("field", "answer", "streams_after"),
    [
        ("stream_options", (422, "Extra inputs are not permitted: stream_options"), True),
        ("stream", (400, "Your organization must be verified to stream this model."), False),
        ("stream", (500, "Cannot use tools with stream"), False),
        ("stream", (400, "Bad request"), False),
        ("stream", events(chunk("stop", content="No usage"), DONE), False),
        ("stream", events(chunk(content="No reason"), DONE), False),
    ],
)
async def test_a_server_that_streams_badly_still_works(endpoint, field, answer, streams_after):
    endpoint.respond = lambda body: (
        answer if field in body else whole() if "stream" in body else completion()
    )
    async with client(endpoint, retries=0) as model:
        assert (await model.check()).usage
        asked = len(endpoint.bodies)
        assert (await model.answer(HELLO)).usage
    assert ["stream" in body for body in endpoint.bodies[asked:]] == [streams_after]


async def test_a_server_that_only_streams_needs_no_usage(endpoint):
    streamed = events(chunk("stop", content="OK"))
    endpoint.respond = lambda body: streamed if body.get("stream") else (400, "only stream mode")
    async with client(endpoint, retries=0) as model:
        await model.check()
        assert (await model.answer(HELLO)).message.content == "OK"


async def test_streaming_can_be_turned_off(endpoint):
    async with client(endpoint, extra_body={"stream": False}) as model:
        await model.answer(HELLO)
    assert endpoint.bodies[0]["stream"] is False
    assert "stream_options" not in endpoint.bodies[0]


@pytest.mark.parametrize("piece", [events(chunk(content="a" * 9999))[1], "data: " + "a" * 9999])
async def test_an_endless_stream_is_given_up(endpoint, monkeypatch, piece):
    monkeypatch.setattr(streams, "LARGEST_REPLY_MIB", 1)
    endpoint.play((200, repeat(piece.encode())))
    async with client(endpoint) as model:
        with pytest.raises(Failure, match="larger than the limit"):
            await model.answer(HELLO)


async def test_the_check_says_that_it_waits_and_the_line_is_kept_alive(
    endpoint, monkeypatch, capsys
):
    made, make = [], http._kept_alive
    monkeypatch.setattr(http, "_kept_alive", lambda address: made.append(make(address)) or made[0])
    monkeypatch.setattr(client_module, "QUIET_SECONDS", 0)
    endpoint.respond = lambda body: (
        made[0].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE) and whole()
    )
    async with client(endpoint, timeout=600) as model:
        await model.check()
    assert "Waiting up to 600 s" in capsys.readouterr().err
