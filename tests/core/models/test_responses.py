import json
from pathlib import Path

import pytest
from openai.types import responses as api
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from openai.types.responses.response_input_param import FunctionCallOutput
from pydantic import TypeAdapter

from redraft_core.base.errors import Failure, Rejected, UsageError
from redraft_core.chat.messages import Message
from redraft_core.chat.replies import ContextOverflow, Request, Usage
from redraft_core.models.client import ChatClient
from redraft_core.models.settings import Endpoint
from redraft_core.runner.batch import Batch
from redraft_tasks.settings import RunSettings
from running import run_with
from support import NumberTask

HELLO = Message("user", "Hello")
SUMMARY = [{"type": "summary_text", "text": "In short"}]
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": SUMMARY, "encrypted_content": "sealed"}
MARKUP = '<tool_call>{"name": "submit", "arguments": {"answer": "1"}}</tool_call>'
PARAMS = {
    "reasoning": api.ResponseReasoningItemParam,
    "function_call": api.ResponseFunctionToolCallParam,
    "function_call_output": FunctionCallOutput,
    "function": api.FunctionToolParam,
}


def said(text, **more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    fixed = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    return {**fixed, "content": content, **more}


def call(arguments='{"answer": "1 1"}', n=1):
    ids = {"id": f"fc_{n}", "call_id": f"call_{n}"}
    return {"type": "function_call", **ids, "name": "submit", "arguments": arguments}


def open_thought(text):
    content = [{"type": "reasoning_text", "text": text}]
    return {"type": "reasoning", "id": "rs_1", "summary": [], "content": content}


def response(*output, reasoning=0, **more):
    usage = {
        "input_tokens": 90,
        "input_tokens_details": {"cached_tokens": 40, "cache_write_tokens": 0},
        "output_tokens": 30,
        "output_tokens_details": {"reasoning_tokens": reasoning},
        "total_tokens": 120,
    }
    body = {"id": "resp_1", "object": "response", "created_at": 1, "model": "teacher-large"}
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "usage": usage}
    body |= {"status": "completed", "output": list(output), **more}
    api.Response.model_validate(body)
    return 200, body


def assert_valid(body):
    assert body.keys() <= ResponseCreateParamsStreaming.__annotations__.keys()
    for item in body["input"] + body.get("tools", []):
        plain = api.ResponseOutputMessageParam if "id" in item else api.EasyInputMessageParam
        checked = TypeAdapter(PARAMS.get(item.get("type"), plain)).validate_python(item)
        # Lists are checked as they are read, and unknown keys would be missing.
        assert json.loads(json.dumps(checked, default=list)) == item


def client(endpoint, **settings):
    given = {"model": "teacher-large", "base_url": endpoint.url, "api": "responses", **settings}
    return ChatClient(Endpoint(**given))


async def ask(endpoint, *messages, **settings):
    async with client(endpoint, **settings) as model:
        reply = await model.answer(Request(messages or [HELLO], [NumberTask.submit]))
    assert_valid(endpoint.bodies[-1])
    return reply


async def sent_back(endpoint, *output, **more):
    endpoint.play(response(*output, **more), response(said("OK")))
    reply = await ask(endpoint)
    await ask(endpoint, HELLO, reply.message, HELLO)
    return reply, endpoint.bodies[-1]["input"][1:-1]


async def test_a_request_is_stateless_and_its_tools_are_not_strict(endpoint):
    endpoint.respond = lambda body: response(said("so"))
    reply = await ask(endpoint, max_output_tokens=99)
    await ask(endpoint, extra_body={"store": True, "include": None})
    first, second = endpoint.bodies
    assert endpoint.paths == ["/v1/responses"] * 2
    assert (first["store"], first["include"]) == (False, ["reasoning.encrypted_content"])
    assert (first["max_output_tokens"], first["tools"][0]["strict"]) == (99, False)
    assert second["store"]
    assert "include" not in second
    assert reply.message == Message("assistant", "so")
    assert reply.usage == Usage(90, 30, cached=40)


async def test_items_go_back_in_order_and_a_summary_is_no_reasoning(endpoint):
    output = [THOUGHT, said("Look", phase="commentary"), THOUGHT | {"id": "rs_2"}, call()]
    reply, items = await sent_back(endpoint, *output[:3], call() | {"status": None})
    assert items == output
    assert reply.hides_reasoning
    assert reply.message.to_training().keys() == {"role", "content", "tool_calls"}
    assert reply.message.tool_calls[0].id == "call_1"


@pytest.mark.parametrize(
    ("output", "reasoning"),
    [([open_thought("why"), said("so")], "why"), ([said("so", phase="final_answer")], "")],
)
async def test_open_reasoning_and_a_phase_hide_nothing(endpoint, output, reasoning):
    reply, items = await sent_back(endpoint, *output)
    assert (reply.message.reasoning, reply.hides_reasoning, items) == (reasoning, False, output)


@pytest.mark.parametrize("before", [[], [THOUGHT]])
async def test_a_broken_call_does_not_poison_later_requests(endpoint, before):
    reply, items = await sent_back(endpoint, *before, call('{"answer": "'), status="incomplete")
    assert reply.cut_off
    assert reply.message.tool_calls[0].arguments == '{"answer": "'
    assert (items[:-1], items[-1]["arguments"]) == (before, "{}")


async def test_reasoning_that_the_api_would_refuse_is_not_sent(endpoint):
    reply, items = await sent_back(endpoint, THOUGHT, status="incomplete")
    assert (items, reply.cut_off, reply.hides_reasoning) == ([], True, True)
    only_an_id = THOUGHT | {"encrypted_content": None}
    reply, items = await sent_back(endpoint, only_an_id, said("so", phase="commentary"), call())
    assert [(item["type"], item.get("id"), item.get("phase")) for item in items] == [
        ("message", None, "commentary"),
        ("function_call", None, None),
    ]
    assert reply.hides_reasoning


@pytest.mark.parametrize("output", [[open_thought(f"why {MARKUP}")], [THOUGHT, said(MARKUP)]])
async def test_a_recovered_call_goes_back_as_a_call(endpoint, output):
    reply, items = await sent_back(endpoint, *output)
    assert [item["type"] for item in items] == ["reasoning", "function_call"]
    assert items[1]["call_id"] == reply.message.tool_calls[0].id
    assert "<tool_call>" not in json.dumps(items)


async def test_a_refusal_is_a_reply_but_a_filter_or_a_failure_is_not(endpoint, monkeypatch):
    def failed(code, message="No"):
        return response(status="failed", error={"code": code, "message": message})

    monkeypatch.setenv("KEY", "sk-secret")
    endpoint.play(
        failed("server_error"),
        response(said("", content=[{"type": "refusal", "refusal": "I will not."}])),
        response(status="incomplete", incomplete_details={"reason": "content_filter"}),
        failed("invalid_prompt", "Not with sk-secret"),
        response(status="cancelled"),
    )
    assert (await ask(endpoint)).message.content == "I will not."
    with pytest.raises(Rejected, match="content filter"):
        await ask(endpoint)
    with pytest.raises(Rejected, match=r"invalid_prompt: Not with \[key\]"):
        await ask(endpoint, api_key_env="KEY")
    with pytest.raises(Failure, match="gave up on the reply: cancelled"):
        await ask(endpoint, retries=0)


async def test_an_overflow_drops_the_allowance_once(endpoint):
    endpoint.respond = lambda body: (400, "Your input exceeds the context window of this model.")
    with pytest.raises(ContextOverflow):
        await ask(endpoint, max_output_tokens=900)
    assert [body.get("max_output_tokens") for body in endpoint.bodies] == [900, None]


@pytest.mark.parametrize(
    ("chosen", "refusal", "told"),
    [
        ("chat", (400, "To use function tools, use /v1/responses"), "--api responses"),
        ("chat", (404, "This model is only supported in v1/responses"), "--api responses"),
        ("responses", (404, "Not Found"), "--api chat"),
    ],
)
async def test_the_check_names_the_other_api(endpoint, chosen, refusal, told):
    endpoint.play(refusal)
    async with client(endpoint, api=chosen) as model:
        with pytest.raises(UsageError, match=told):
            await model.check()


def test_an_address_can_name_the_api_and_state_on_the_server_is_refused():
    named = Endpoint(base_url="http://127.0.0.1:1/v1/responses/")
    assert (named.base_url, named.api) == ("http://127.0.0.1:1/v1", "responses")
    with pytest.raises(UsageError, match="repeat the history"):
        Endpoint.parse({"extra_body": {"previous_response_id": "resp_1"}})


async def test_a_resumed_case_sends_its_items_from_the_record(endpoint):
    def turn(n):
        return [THOUGHT | {"id": f"rs_{n}", "encrypted_content": f"sealed {n}"}, call(n=n)]

    def respond(body):
        done = sum(item.get("type") == "function_call_output" for item in body["input"])
        past = [item for item in body["input"] if "id" in item]
        if past != [item for n in range(done) for item in turn(n)]:
            return 400, "A function_call was provided without its required reasoning item."
        return response(*turn(done), reasoning=20)

    endpoint.respond = respond
    for rounds in (2, 3):
        batch = Batch({"numbers": [NumberTask()]}, RunSettings(rounds=rounds), Path("run"))
        async with client(endpoint) as model:
            await run_with(batch, {"agent": model})
        assert batch.unfinished() == []
    assert len(endpoint.bodies) == 3
    assert_valid(endpoint.bodies[-1])
    with pytest.raises(UsageError, match="api was 'chat', now 'responses'"):
        Batch({"numbers": [NumberTask()]}, RunSettings(rounds=3, api="responses"), Path("run"))
