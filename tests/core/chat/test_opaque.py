import json
from pathlib import Path

import msgspec
import pytest

from redraft_core.chat.messages import Message
from redraft_core.chat.replies import Request, Usage
from redraft_core.models.client import ChatClient
from redraft_core.runner.batch import Batch
from redraft_core.store.record import replay
from redraft_tasks.settings import RunSettings
from running import run_with
from support import NumberTask, completion

GEMINI = {"extra_content": {"google": {"thought_signature": "SEAL"}}}
SIGNED = {"type": "thinking", "thinking": "GIST", "signature": "SEAL"}
SUMMARISED = {"type": "reasoning.summary", "summary": "GIST"}
ENCRYPTED = {"type": "reasoning.encrypted", "data": "SEAL"}
ITEM = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEAL"}
OPEN = [{"type": "reasoning.text", "text": "why", "signature": None}]


async def there_and_back(endpoint, *args, **fields):
    endpoint.respond = lambda body: completion(*args, **fields)
    async with ChatClient(RunSettings(model="m", base_url=endpoint.url)) as model:
        reply = await model.answer(Request([Message("user", "Hello")], [NumberTask.submit]))
        await model.answer(Request([reply.message]))
    return reply, endpoint.bodies[-1]["messages"][0]


@pytest.mark.parametrize(
    ("of_message", "of_call"),
    [
        ({}, GEMINI),
        (GEMINI, {}),
        ({"reasoning": "GIST", "reasoning_details": [SUMMARISED, ENCRYPTED]}, {}),
        ({"reasoning": "GIST", "reasoning_details": [SUMMARISED]}, {}),
        ({"reasoning_content": "GIST", "thinking_blocks": [SIGNED]}, {}),
        ({"reasoning_content": "GIST", "reasoning_items": [ITEM]}, {}),
        (
            {"provider_specific_fields": {"thought_signatures": ["SEAL"]}},
            {"provider_specific_fields": {"thought_signature": "SEAL"}},
        ),
    ],
)
async def test_hidden_reasoning_survives_a_resume_and_is_never_trained_on(
    endpoint, of_message, of_call
):
    function = {"name": "submit", "arguments": '{"answer": "1 1"}'}

    def whole(number):
        calls = [{"id": str(number), "type": "function", "function": function, **of_call}]
        return {"role": "assistant", "content": "", "tool_calls": calls, **of_message}

    def own(body):
        return [each for each in body["messages"] if each["role"] == "assistant"]

    def respond(body):
        if own(body) != list(map(whole, range(len(own(body))))):
            return 400, "A signature is missing."
        return completion(**whole(len(own(body))))

    endpoint.respond = respond
    for rounds in (2, 3):
        settings = RunSettings(model="m", base_url=endpoint.url, rounds=rounds)
        batch = Batch({"numbers": [NumberTask()]}, settings, Path("run"))
        async with ChatClient(settings) as model:
            await run_with(batch, {"agent": model})
        assert batch.unfinished() == []
    assert len(own(endpoint.bodies[-1])) == 2
    trajectory, _ = replay(Path("run/cases/numbers/task/seed-0"))
    assert [call.reply.hides_reasoning for _, call in trajectory.calls] == [True] * 3
    trained_on = json.dumps([message.to_training() for message in trajectory.messages])
    assert "SEAL" not in trained_on
    assert "GIST" not in trained_on


@pytest.mark.parametrize("fields", [{"reasoning": "why"}, {}])
async def test_unsigned_text_is_the_reasoning(endpoint, fields):
    reply, sent = await there_and_back(endpoint, "so", reasoning_details=OPEN, **fields)
    assert reply.message.to_training()["reasoning_content"] == "why"
    assert not reply.hides_reasoning
    assert sent == {"role": "assistant", "content": "so", "reasoning_details": OPEN, **fields}


async def test_other_fields_are_no_sign_of_reasoning(endpoint):
    reply, _ = await there_and_back(endpoint, provider_specific_fields={"refusal": None})
    assert b"opaque" not in msgspec.json.encode(reply)
    reply, _ = await there_and_back(endpoint, provider_specific_fields={"citations": ["a"]})
    assert reply.message.opaque
    assert not reply.hides_reasoning


async def test_a_recovered_call_keeps_the_signature(endpoint):
    markup = '<tool_call>{"name": "submit", "arguments": {"answer": "1"}}</tool_call>'
    _, sent = await there_and_back(endpoint, markup, **GEMINI)
    assert sent["tool_calls"][0]["function"]["name"] == "submit"
    assert sent["extra_content"] == GEMINI["extra_content"]


@pytest.mark.parametrize(
    ("written", "total", "reasoning"), [(25, 35, 20), (5, 35, 20), (5, 35, None), (5, None, 20)]
)
async def test_reasoning_counts_as_output_however_it_is_reported(
    endpoint, written, total, reasoning
):
    usage = {"prompt_tokens": 10, "completion_tokens": written, "total_tokens": total}
    usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
    reply, _ = await there_and_back(endpoint, usage=usage)
    assert reply.usage == Usage(10, 25, reasoning=20)
    assert reply.hides_reasoning
